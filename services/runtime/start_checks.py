"""Keeps a home from starting an empty cluster, or another one, on the wrong back ends."""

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
from tenure.services.runtime.storage import Backends, load_backends
from tenure.streams.journal import is_barrier, read_step
from tenure.streams.log import Log
from tenure.streams.topics import Topic

logger = logging.getLogger(__name__)

_TO_MOVE = (
    "To move the cluster, use `tenure audit export` and `tenure audit import`. "
    "For a new one, set TENURE_HOME to another folder."
)


async def check_log(home: Home, backends: Backends, log: Log) -> None:
    if home.import_file.exists():
        raise BadInput(
            f"an import into {home.path} was cut off, so its journal is not whole. Run the same "
            f"`tenure audit import` again. To give the import up, remove {home.import_file}."
        )
    before = load_backends(home)
    if not before.cluster or (origin := await _origin(log)) == before.cluster:
        return
    found = "holds another cluster" if origin else "is empty"
    was, now = _log_name(before, home), _log_name(backends, home)
    if was == now:
        cause = f"{now} {found}, and is not the log that {home.path} last ran on. Restore that."
    else:
        cause = f"{home.path} keeps its cluster in {was}, and {now} {found}. Start it as before."
    raise BadInput(f"{cause} {_TO_MOVE}")


async def check_database(home: Home, backends: Backends, log: Log, database: Database) -> bool:
    """Another URL is welcome if the store came along, which the home's own token shows.

    Gives whether the log holds a cluster that neither the home nor the database has met.
    """
    before, position, origin = (
        load_backends(home),
        await read_position(database),
        await _origin(log),
    )
    moved = before.cluster and backends.database != before.database
    if moved and home.token_file.exists() and await saved_admin_token(home, database) is None:
        raise BadInput(
            f"this is not the database that {home.path} last ran on, and it lacks the cluster's "
            f"tokens, environments and output. Leave out --database to start as before. {_TO_MOVE}"
        )
    check_origin(database, position, origin)  # before this home's token is written there
    if before.cluster and not position.origin and not await Tokens(database).all():
        logger.warning(
            "the database is empty. Jobs and usage come back from the journal, but tokens, "
            "environments and output come back only from a backup"
        )
    return bool(origin) and not before.cluster and not position.origin


async def trim_store_to_journal(home: Home, log: Log, database: Database) -> Replica:
    """Trim the store to the journal, and give the replica that was folded for it."""
    replica = await Replica.restore(log, home.snapshots)
    await refuse_too_many_jobs(log, replica)
    try:
        await trim_store(database, log, replica)
    except DatabaseUnavailable as fault:  # Much can go on without it.
        logger.warning("%s", fault)
    return replica


async def check_config(home: Home, backends: Backends, log: Log, config: Config | None) -> None:
    """For a home that is new to a cluster, and most likely meant to start one of its own."""
    if config is None or not backends.kafka:
        return
    found = await Replica.restore(log, None)
    await found.catch_up(log)
    if config != found.cluster.config_state.applied:
        raise BadInput(
            f"{_log_name(backends, home)} holds a cluster already, whose budgets and policy "
            "are not --config's. For a new cluster, set TENURE_KAFKA_PREFIX. To join that one, "
            "give its --database."
        )


async def _origin(log: Log) -> str:
    async with aclosing(log.read(Topic.JOURNAL)) as batches:
        async for records in batches:
            for record in records:
                if not is_barrier(record):
                    return record.key.decode(errors="replace")
    return ""


def _log_name(backends: Backends, home: Home) -> str:
    if not backends.kafka:
        return f"the embedded log {home.log_file}"
    prefix = backends.kafka_variables.get("TENURE_KAFKA_PREFIX")
    return f"Kafka at {backends.kafka}" + (f" under the prefix {prefix!r}" if prefix else "")


# MERGED: Refuses a home with a part that a newer release wrote, before any service acts on the rest.


def refuse_newer_hosts(home: Home) -> None:
    """The log, the database and backends.json are checked as they are opened."""
    refuse_newer(home.agent_state)
    for folder in map(LocalAgentFolder, home.local_hosts.glob("*/")):
        folder.posting()
        refuse_newer(folder.state)


# MERGED: Refuses to start on a journal whose live jobs this machine has no memory for.
# MERGED:
# MERGED: Policy version 1 admitted any number of jobs. Only those that wait or run are in memory, but a
# MERGED: service that folds ten million of them is killed before anyone can cancel one.

BYTES_PER_JOB = 1300  # in the folds of the leader, the API and the processor together
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")  # a container's own


async def refuse_too_many_jobs(log: Log, replica: Replica) -> None:
    """Looks at the steps that the replica has yet to fold."""
    live, head, memory = len(replica.cluster.live), replica.head, _usable_memory()
    async with aclosing(log.read(Topic.JOURNAL, replica.offset + 1)) as batches:
        async for records in batches:
            for record in filterfalse(is_barrier, records):
                step, head = read_step(record, head), head.after(record)
                if step.policy_version > 1:
                    return
                live += _jobs_added_by(step)
                if live > MAX_LIVE_JOBS and live * BYTES_PER_JOB > memory:
                    raise TenureError(_refusal(step.number, live, memory))


def _jobs_added_by(step: Step) -> int:
    admitted = sum(each.request.size for each in step.decisions() if isinstance(each, Admit))
    return admitted - sum(isinstance(each, Finish) for each in step.decisions())


def _usable_memory() -> int:
    limits = [resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):  # It says "max" if there is none.
        limits.append(int(CGROUP_LIMIT.read_text()))
    return min([psutil.virtual_memory().total, *(each for each in limits if each > 0)])


def _refusal(step: int, live: int, memory: int) -> str:
    return (
        f"step {step} of the journal makes {live:,} jobs live at once. They need over "
        f"{live * BYTES_PER_JOB / 1e9:,.1f} GB of memory, and there is {memory / 1e9:,.1f} GB. "
        f"To go back to just before it, run `tenure audit export FILE --store --step {step - 1}`, "
        "move log.db* and tenure.db* out of the home, and run `tenure audit import FILE`. "
        "Runs that had started by then go on."
    )
