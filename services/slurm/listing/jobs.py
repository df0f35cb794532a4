"""Finds the jobs that ids and filters name, and describes each in Slurm's words."""

import pwd
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.config.cluster import is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.formats import NewerFormat
from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.http.jobs import JobSummary, WaitsFor
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.jobs import Awaited, JobState, Outcome
from tenure.schemas.notation import format_indices
from tenure.schemas.units import MiB
from tenure.services.client.client import Client
from tenure.services.slurm.components import Node, asked_nodes, by_component, held_nodes
from tenure.services.slurm.file_patterns import expand_path
from tenure.services.slurm.job_ids import (
    JobSelector,
    client_for,
    parse_indices,
    references_of,
    tenure_users,
)
from tenure.services.slurm.messages import warn
from tenure.services.slurm.notation import compress_hosts, format_tres, slurm_id
from tenure.services.slurm.options import Flags, split_flag
from tenure.services.slurm.plan import SlurmNotes, TaskLayout

# PREEMPTED is never shown, because tools wait for ever on a job that ends in that state.
STATE_CODES = {
    "COMPLETING": "CG",
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
}
_FAILURES = {
    Outcome.TIMED_OUT: "TIMEOUT",
    Outcome.LOST: "NODE_FAIL",
    Outcome.LAUNCH_FAILED: "NODE_FAIL",
}
_AFTER = {
    Awaited.OK: "afterok",
    Awaited.ANY: "afterany",
    Awaited.NOT_OK: "afternotok",
    Awaited.START: "after",
}
_WAITS = {
    WaitsFor.JOBS: "Dependency",
    WaitsFor.TIME: "BeginTime",
    WaitsFor.ARRAY_LIMIT: "JobArrayTaskLimit",
}
_SIGNAL_EXIT_CODES = range(129, 129 + 31)
MIN_JOB_AGE_SECONDS = 300  # squeue shows an ended job for this long.
MAX_SINGLE_REQUESTS = 20
_UNUSED_STATES = (
    "SUSPENDED S PREEMPTED PR BOOT_FAIL BF DEADLINE DL CONFIGURING CF RESIZING RS REQUEUED RQ "
    "REQUEUE_HOLD RH REQUEUE_FED RF REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST"
)


class SlurmJob:
    """One job, the waiting tasks of an array, or the component `group` of a heterogeneous job."""

    def __init__(self, job: JobSummary, now: float, group: int | None = None) -> None:
        self.job, self.now, self.group = job, now, group
        self.raw_id = job.id if job.indices else slurm_id(job.id, job.array)

    def for_its_array(self) -> "SlurmJob":
        entry = SlurmJob(self.job, self.now, self.group)
        entry.raw_id = self.job.array or self.raw_id
        return entry

    def components(self) -> list["SlurmJob"]:
        if not (self.job.roles and self.notes and self.notes.later_layouts):
            return [self]
        return [SlurmJob(self.job, self.now, group) for group in range(len(self.notes.layouts))]

    @property
    def id(self) -> str:
        id = f"{self.job.array}_[{self.task}]" if self.job.indices else self.job.reference
        return id if self.group is None else f"{id}+{self.group}"

    @property
    def task(self) -> str:
        job = self.job
        if job.indices:
            return job.indices + (f"%{job.array_limit}" if job.array_limit else "")
        return "N/A" if job.array_index is None else str(job.array_index)

    @property
    def state(self) -> str:
        job = self.job
        match job.state:
            case JobState.QUEUED:
                return "PENDING"
            case JobState.RUNNING:
                return "RUNNING" if job.outcome in (None, Outcome.PREEMPTED) else "COMPLETING"
            case JobState.SUCCEEDED:
                return "COMPLETED"
            case JobState.CANCELLED if job.requeue or job.outcome is not Outcome.LOST:
                return "CANCELLED"
        if job.out_of_memory:
            return "OUT_OF_MEMORY"
        return _FAILURES.get(job.outcome or Outcome.FINISHED, "FAILED")

    @property
    def accounting_state(self) -> str:
        """A stopping run shows as RUNNING, as it may yet be requeued, unless it was cancelled."""
        if (state := self.state) != "COMPLETING":
            return state
        return "CANCELLED" if self.job.outcome == Outcome.CANCELLED else "RUNNING"

    @property
    def reason(self) -> str:
        """Slurm's one word for why the job waits or failed. `tenure why` says more."""
        job = self.job
        if job.state != JobState.QUEUED:
            return {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit"}.get(self.state, "None")
        if job.held:
            return "JobHeldUser" if job.held_by == job.user else "JobHeldAdmin"
        if job.waits_for:
            return _WAITS[job.waits_for]
        return "Resources" if job.start_by else "Priority"

    @property
    def dependency(self) -> str:
        awaited = self.job.after if self.job.waits_for is WaitsFor.JOBS else ()
        return ",".join(f"{_AFTER[a.awaited]}:{a.job}(unfulfilled)" for a in awaited) or "(null)"

    @property
    def partition(self) -> str:
        return self.job.pool if self.started else ",".join(self.job.pools)

    @cached_property
    def parts(self) -> list[Node]:
        """What it holds on each node, or until it starts what it asks for."""
        nodes = held_nodes(self.job) if self.started else asked_nodes(self.job)
        if self.notes:
            return by_component(self.notes, nodes)[self.group or 0]
        return [node._replace(cpus=node.cpus or 1) for node in nodes]

    @property
    def layout(self) -> TaskLayout:
        """A job from `tenure submit`, or another user's, counts as one task on each node."""
        return (
            self.notes.layouts[self.group or 0] if self.notes else TaskLayout((1,) * self.nodes, 1)
        )

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(node.host for node in self.parts) if self.started else ()

    @property
    def nodelist(self) -> str:
        return compress_hosts(self.hosts)

    @property
    def nodes(self) -> int:
        return len(self.parts)

    @property
    def cpus_per_node(self) -> int:
        return min((node.cpus for node in self.parts), default=0)

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.parts)

    @property
    def memory_per_node(self) -> MiB:
        return min((node.memory for node in self.parts), default=0)

    @property
    def memory(self) -> MiB:
        return sum(node.memory for node in self.parts)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.parts)

    @property
    def gres(self) -> str:
        """The GPUs on each node. Where nodes differ no number is right, and Slurm gives none."""
        job, counts = self.job, {node.gpus for node in self.parts}
        kind = ":".join(("gres:gpu", *job.needs.gpu_models[:1]))
        return f"{kind}:{max(counts)}" if self.gpus and len(counts) == 1 else "N/A"

    def tres(self, names: str) -> str:
        """The job's trackable resources. Each command lists the `names` in its own order."""
        amounts = {"cpu": self.cpus, "billing": self.cpus, "node": self.nodes}
        amounts |= {"mem": self.memory, "gres/gpu": self.gpus}
        return format_tres({name: amounts[name] for name in names.split()})

    @property
    def eligible(self) -> float:
        return max(self.job.submitted, self.job.begin or 0)

    @property
    def expected_start(self) -> float | None:
        job = self.job
        return (
            self.started or job.start_by or (job.begin if job.waits_for is WaitsFor.TIME else None)
        )

    @property
    def started(self) -> float | None:
        """A requeued job counts as not started."""
        return None if self.job.state == JobState.QUEUED else self.job.started

    @property
    def end(self) -> float | None:
        """When it ended, or else when its time limit is up."""
        job = self.job
        return job.ended or (self.started and job.time_limit and self.started + job.time_limit)

    @property
    def elapsed(self) -> int:
        return max(0, int((self.job.ended or self.now) - self.started)) if self.started else 0

    @property
    def waited(self) -> float:
        return (self.started or self.job.ended or self.now) - self.eligible

    @property
    def restarts(self) -> int:
        return self.job.run - bool(self.started)

    @property
    def exit_code(self) -> str:
        """`CODE:SIGNAL`. Both are 0 for a job that Tenure stopped."""
        return self.script_exit_code if self.job.outcome == Outcome.FINISHED else "0:0"

    @property
    def script_exit_code(self) -> str:
        return format_exit_code(self.job.exit_code or 0)

    @cached_property
    def notes(self) -> SlurmNotes | None:
        job = self.job
        try:
            return SlurmNotes.read(job.options.slurm, job.id) if job.options else None
        except NewerFormat as error:  # One job must not hide all the others.
            warn(str(error))
            return None

    @property
    def folder(self) -> str:
        return self.job.options.folder if self.job.options else ""

    @property
    def command(self) -> str:
        options = self.job.options
        return self.notes.command if self.notes else " ".join(options.command if options else ())

    def file(self, stream: str) -> str:
        """The path of the script's `input`, `output` or `errors`."""
        if not (self.notes and self.notes.is_batch):
            return ""
        job = self.job
        known = {"JOB_ID": self.raw_id, "JOB_NAME": job.name, "JOB_USER": job.user}
        known |= {"ARRAY_JOB_ID": job.array or job.id, "RESTART_COUNT": self.restarts}
        known |= {} if job.array_index is None else {"ARRAY_TASK_ID": job.array_index}
        variables = {f"SLURM_{name}": str(value) for name, value in known.items()}
        variables |= {"SLURMD_NODENAME": self.hosts[0]} if self.hosts else {}
        return str(Path(self.folder, expand_path(getattr(self.notes, stream), variables)))


def format_exit_code(code: int) -> str:
    return f"0:{code - 128}" if code in _SIGNAL_EXIT_CODES else f"{code}:0"


def uid_of(user: str) -> str:
    """Empty if this machine has no such account."""
    with suppress(KeyError, ValueError):
        return str(pwd.getpwnam(user).pw_uid)
    return ""


def parse_states(words: Sequence[str]) -> set[str]:
    by_word = {word: state for state, code in STATE_CODES.items() for word in (state, code)}
    for word in words:
        if word.upper() not in (*by_word, "ALL", *_UNUSED_STATES.split()):
            known = ", ".join(STATE_CODES)
            raise BadInput(f"Invalid job state specified: {word}. Use {known} or all.")
    named = {by_word.get(word.upper(), word.upper()) for word in words}
    return set(STATE_CODES) if "ALL" in named else named


def select_jobs(
    given: Flags, selectors: Sequence[JobSelector], since: float | None, fold: bool
) -> list[SlurmJob]:
    """The jobs that `selectors` name, or else all that are live or have ended `since`.

    With `fold`, an array's waiting tasks come as one entry.
    """
    client = client_for(*references_of(selectors))
    users = tenure_users(client, split_flag(given, "user"), me="me" in given)
    job_names = split_flag(given, "name")
    if selectors:
        jobs = list(_selected(client, selectors, fold))
    else:
        user, job_name = (each[0] if len(each) == 1 else None for each in (users, job_names))
        jobs = client.jobs(user=user, name=job_name, since=since, fold=fold, options=True)
    budgets, pools = split_flag(given, "account"), set(split_flag(given, "partition"))
    hosts, now = set(expand_hosts(given.get("nodelist", ""))), time.time()
    return [
        entry
        for job in jobs
        for entry in SlurmJob(job, now).components()
        if entry.job.user in (users or [entry.job.user])
        and entry.job.name in (job_names or [entry.job.name])
        and (not budgets or any(is_within(entry.job.budget, each) for each in budgets))
        and (not pools or pools.intersection(entry.partition.split(",")))
        and (not hosts or hosts.intersection(entry.hosts))
    ]


def _selected(client: Client, selectors: Sequence[JobSelector], fold: bool) -> Iterator[JobSummary]:
    if len(selectors) == len(selectors[0].tasks or ()) == 1:  # A task may ask this about itself.
        with suppress(NotFound):
            yield client.job(selectors[0].references()[0])
        return
    wanted: dict[int, frozenset[int] | None] = {}
    for id, tasks in selectors:
        earlier = wanted.get(id, frozenset())
        wanted[id] = None if tasks is None or earlier is None else earlier | tasks
    for job in _candidates(client, sorted(wanted), fold):
        tasks = wanted.get(job.array or job.id, frozenset())
        if tasks is None or job.array_index in tasks or (job.id != job.array and job.id in wanted):
            yield job
        elif job.indices and (some := sorted(tasks.intersection(parse_indices(job.indices)))):
            one = {"indices": None, "array_index": some[0]}
            yield replace(job, **(one if len(some) == 1 else {"indices": format_indices(some)}))


def _candidates(client: Client, ids: list[int], fold: bool) -> Iterator[JobSummary]:
    """A tool may poll thousands of its jobs, and one listing is faster than a request each."""
    if len(ids) > MAX_SINGLE_REQUESTS:
        with suppress(NotFound):
            since = client.job(ids[0]).submitted
            yield from client.jobs(since=since, fold=fold, options=True)
            return
    arrays = set()
    for id in ids:
        with suppress(NotFound):
            if (job := client.job(id)).indices:
                arrays.add(id)
                yield from client.jobs(all=True, array=id, fold=fold, options=True)
            elif job.array not in arrays:
                yield job
