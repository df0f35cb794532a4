"""The checks that storage must pass before any service starts on it.

A wrong flag could otherwise start an empty cluster over a home's real one, or join another cluster.
These also refuse a half-finished import, a newer release's files, and a journal too big for memory.
"""

import logging
import resource
from contextlib import aclosing, suppress
from itertools import filterfalse
from pathlib import Path

import psutil

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database, DatabaseUnavailable
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.sql.store.backup import trim_store
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.config.cluster import Config
from tenure.schemas.decisions import Admit, Finish
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.limits import MAX_LIVE_JOBS
from tenure.schemas.steps import Step
from tenure.services.agent.state_folder import refuse_newer
from tenure.services.client.home import Home
from tenure.services.provider.local import LocalAgentFolder
from tenure.services.runtime.bootstrap import saved_admin_token
from tenure.services.runtime.storage import Backends, Storage, load_backends
from tenure.streams.journal import is_barrier, read_origin, read_step
from tenure.streams.log import Log
from tenure.streams.topics import Topic

logger = logging.getLogger(__name__)

_HOW_TO_MOVE = (
    "To move the cluster, use `tenure audit export` and `tenure audit import`. "
    "For a new one, set TENURE_HOME to another folder."
)
BYTES_PER_JOB = 1300  # for the leader's, the API's and the processor's copies together
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")  # In a container, this is its limit.


def refuse_newer_hosts(home: Home) -> None:
    """Refuse agents' folders that a newer release wrote. Other files are checked when opened."""
    refuse_newer(home.agent_state)
    for folder in map(LocalAgentFolder, home.local_hosts.glob("*/")):
        folder.posting()
        refuse_newer(folder.state)


async def check_log(storage: Storage, log: Log) -> None:
    """Refuse a log that does not hold the home's cluster in full."""
    home = storage.home
    if home.import_file.exists():
        raise BadInput(
            f"an import into {home.path} was interrupted, so its journal is partial. Run the same "
            f"`tenure audit import` again. To abandon the import, remove {home.import_file}."
        )
    saved = load_backends(home)
    if not saved.cluster or (origin := await read_origin(log)) == saved.cluster:
        return
    found = "holds another cluster" if origin else "is empty"
    was, now = _log_name(saved, home), _log_name(storage.backends, home)
    if was == now:
        cause = f"{now} {found}, and is not the log that {home.path} last ran on. Restore that."
    else:
        cause = f"{home.path} keeps its cluster in {was}, and {now} {found}. Start it as before."
    raise BadInput(f"{cause} {_HOW_TO_MOVE}")


async def check_database(storage: Storage, log: Log, database: Database) -> bool:
    """Refuse a database that is another cluster's, or that lacks this cluster's store.

    Return whether the log holds a cluster that is new to both the home and the database.
    """
    home, saved = storage.home, load_backends(storage.home)
    position, origin = await read_position(database), await read_origin(log)
    # A new URL is accepted if the store was copied there. Finding the home's token shows that.
    moved = saved.cluster and storage.backends.database != saved.database
    if moved and home.token_file.exists() and await saved_admin_token(home, database) is None:
        raise BadInput(
            f"this is not the database that {home.path} last ran on, and it lacks the cluster's "
            "tokens, environments and output. Leave out --database to start as before. "
            + _HOW_TO_MOVE
        )
    check_origin(database, position, origin)  # Check before this home's token is written there.
    if saved.cluster and not position.origin and not await Tokens(database).all():
        logger.warning(
            "the database is empty. Jobs and usage come back from the journal, but tokens, "
            "environments and output come back only from a backup"
        )
    return bool(origin) and not saved.cluster and not position.origin


async def check_config(storage: Storage, log: Log, config: Config | None) -> None:
    """Refuse to join a cluster with another configuration: a new home likely meant to start one."""
    if config is None or not storage.backends.kafka:
        return
    found = await Replica.restore(log, None)
    await found.catch_up(log)
    if config != found.cluster.config_state.applied:
        raise BadInput(
            f"{_log_name(storage.backends, storage.home)} holds a cluster already, and its "
            "budgets and policy differ from --config. For a new cluster, set TENURE_KAFKA_PREFIX. "
            "To join that one, give its --database."
        )


async def trim_store_to_journal(home: Home, log: Log, database: Database) -> Replica:
    """Drop the store's rows for jobs that the journal lacks. Return the replica used for that."""
    replica = await Replica.restore(log, home.snapshots)
    await _refuse_too_many_jobs(log, replica)
    try:
        await trim_store(database, log, replica)
    except DatabaseUnavailable as fault:  # Scheduling can go on without the database.
        logger.warning("%s", fault)
    return replica


def _log_name(backends: Backends, home: Home) -> str:
    if not backends.kafka:
        return f"the embedded log {home.log_file}"
    prefix = backends.kafka_variables.get("TENURE_KAFKA_PREFIX")
    return f"Kafka at {backends.kafka}" + (f" under the prefix {prefix!r}" if prefix else "")


async def _refuse_too_many_jobs(log: Log, replica: Replica) -> None:
    """Refuse a journal whose steps after the replica's make more jobs live than memory can hold.

    Policy version 1 admitted any number of jobs. A service that loads ten million of them is killed
    before anyone can cancel one.
    """
    live, head, memory = len(replica.cluster.live), replica.head, _usable_memory()
    async with aclosing(log.read(Topic.JOURNAL, replica.offset + 1)) as batches:
        async for records in batches:
            for record in filterfalse(is_barrier, records):
                step, head = read_step(record, head), head.after(record)
                if step.policy_version > 1:
                    return
                live += _jobs_added_by(step)
                if live > MAX_LIVE_JOBS and live * BYTES_PER_JOB > memory:
                    raise TenureError(_too_many_jobs_message(step.number, live, memory))


def _jobs_added_by(step: Step) -> int:
    admitted = sum(each.request.size for each in step.decisions() if isinstance(each, Admit))
    return admitted - sum(isinstance(each, Finish) for each in step.decisions())


def _usable_memory() -> int:
    limits = [resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):  # The file says "max" if there is no limit.
        limits.append(int(CGROUP_LIMIT.read_text()))
    return min([psutil.virtual_memory().total, *(each for each in limits if each > 0)])


def _too_many_jobs_message(step: int, live: int, memory: int) -> str:
    return (
        f"step {step} of the journal makes {live:,} jobs live at once. They need over "
        f"{live * BYTES_PER_JOB / 1e9:,.1f} GB of memory, and there is {memory / 1e9:,.1f} GB. "
        f"To go back to just before it, run `tenure audit export FILE --store --step {step - 1}`, "
        "move log.db* and tenure.db* out of the home, and run `tenure audit import FILE`. "
        "Runs that had started by then go on."
    )
