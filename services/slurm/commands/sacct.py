"""`sacct`: jobs that have run, by default the caller's since midnight."""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Outcome
from tenure.services.slurm.job_ids import parse_job_ids
from tenure.services.slurm.listing.jobs import SlurmJob, parse_states, select_jobs, uid_of
from tenure.services.slurm.listing.tables import Heading, print_accounting_table, with_width
from tenure.services.slurm.messages import warn
from tenure.services.slurm.notation import format_elapsed, format_memory, format_time, parse_time
from tenure.services.slurm.options import CLUSTER, ONE_CLUSTER, FlagParser, Flags, flags, split_flag

OPTIONS = FlagParser(
    "sacct [FLAGS]",
    flags("j/jobs= u/user= uid= a/allusers name= A/account= accounts= r/partition="),
    flags("N/nodelist= s/state="),
    flags("S/starttime= E/endtime= X/allocations array L/allclusters v/verbose"),
    flags("o/format= fields= b/brief l/long e/helpformat n/noheader p/parsable P/parsable2"),
    flags("delimiter="),
    ONE_CLUSTER,
    flags("D/duplicates", ignored="it shows each job's last run. `tenure job` shows all"),
    flags("T/truncate", ignored="times are whole"),
    flags("units= noconvert", ignored="each size has the largest unit that divides it"),
    flags("q/qos= g/group= W/wckeys=", refused="jobs cannot be chosen by it", unless="normal"),
    flags("json yaml", refused="use `tenure jobs --all --json`"),
    lists="jobs format user",
    same="uid=user fields=format accounts=account",
)
FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES",
}
DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_TRES = "billing cpu gres/gpu mem node"
Value = Callable[[SlurmJob], object]


class _Field(NamedTuple):
    """A negative width is aligned left. `of_script` is for the row of the `.batch` step."""

    width: int
    of_job: Value
    of_script: Value | None = None


def _blank(_: SlurmJob) -> str:
    return ""


def _state(entry: SlurmJob) -> str:
    """A stopping run shows as RUNNING, as it may yet be requeued, unless it was cancelled."""
    job, state = entry.job, entry.state
    if state == "COMPLETING":
        state = "CANCELLED" if job.outcome == Outcome.CANCELLED else "RUNNING"
    uid = state == "CANCELLED" and job.cancelled_by and uid_of(job.cancelled_by)
    return f"{state} by {uid}" if uid else state


def _script_state(entry: SlurmJob) -> str:
    is_signalled = not entry.script_exit_code.endswith(":0") or entry.state == "TIMEOUT"
    return "CANCELLED" if is_signalled else _state(entry).split()[0]


def _limit(entry: SlurmJob, write: Callable[[float], object]) -> object:
    return "UNLIMITED" if entry.job.time_limit is None else write(entry.job.time_limit)


FIELDS = {
    "JobID": _Field(-12, lambda e: e.id, lambda e: f"{e.id}.batch"),
    "JobIDRaw": _Field(-12, lambda e: e.raw_id, lambda e: f"{e.raw_id}.batch"),
    "JobName": _Field(10, lambda e: e.job.name, lambda e: "batch"),
    "Comment": _Field(14, lambda e: e.job.comment, _blank),
    "User": _Field(9, lambda e: e.job.user, _blank),
    "UID": _Field(6, lambda e: uid_of(e.job.user), _blank),
    "Account": _Field(10, lambda e: e.job.budget),
    "Partition": _Field(10, lambda e: e.partition, _blank),
    "QOS": _Field(10, lambda e: "normal", _blank),
    "Cluster": _Field(10, lambda e: CLUSTER),
    "Priority": _Field(10, lambda e: e.job.priority, _blank),
    "WCKey": _Field(10, lambda e: e.notes.wckey if e.notes else "", _blank),
    "WorkDir": _Field(20, lambda e: e.folder, _blank),
    "State": _Field(10, _state, _script_state),
    "Reason": _Field(22, lambda e: "None" if e.started else e.reason, _blank),
    "ExitCode": _Field(8, lambda e: e.exit_code, lambda e: e.script_exit_code),
    "Restarts": _Field(8, lambda e: e.restarts, _blank),
    "Submit": _Field(19, lambda e: format_time(e.job.submitted)),
    "Eligible": _Field(19, lambda e: format_time(e.eligible)),
    "Start": _Field(19, lambda e: format_time(e.started or e.job.ended)),
    "End": _Field(19, lambda e: format_time(e.job.ended)),
    "Elapsed": _Field(10, lambda e: format_elapsed(e.elapsed)),
    "ElapsedRaw": _Field(10, lambda e: e.elapsed),
    "Timelimit": _Field(10, lambda e: _limit(e, format_elapsed), _blank),
    "TimelimitRaw": _Field(10, lambda e: _limit(e, lambda s: math.ceil(s / 60)), _blank),
    "CPUTime": _Field(10, lambda e: format_elapsed(e.elapsed * e.cpus)),
    "CPUTimeRAW": _Field(10, lambda e: e.elapsed * e.cpus),
    "NodeList": _Field(15, lambda e: e.nodelist or "None assigned", lambda e: e.hosts[0]),
    "NNodes": _Field(8, lambda e: e.nodes, lambda e: 1),
    "AllocNodes": _Field(10, lambda e: len(e.hosts), lambda e: 1),
    "NTasks": _Field(8, _blank, lambda e: 1),
    "AllocCPUS": _Field(10, lambda e: e.cpus, lambda e: e.cpus_per_node),
    "NCPUS": _Field(10, lambda e: e.cpus, lambda e: e.cpus_per_node),
    "ReqCPUS": _Field(8, lambda e: e.cpus, lambda e: e.cpus_per_node),
    "ReqMem": _Field(10, lambda e: format_memory(e.memory_per_node * e.nodes), _blank),
    "ReqTRES": _Field(10, lambda e: e.tres(_TRES), _blank),
    "AllocTRES": _Field(10, lambda e: e.tres(_TRES) if e.started else "", _blank),
}
# These show what they would in a Slurm that has no accounting plugin.
UNMEASURED = {
    **dict.fromkeys(("TotalCPU", "UserCPU", "SystemCPU"), _Field(10, lambda e: format_elapsed(0))),
    **dict.fromkeys(("MaxRSS", "AveRSS", "MaxVMSize", "AveVMSize", "AveCPU"), _Field(10, _blank)),
    **dict.fromkeys(("MaxDiskRead", "MaxDiskWrite"), _Field(12, _blank)),
}


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    if others:
        raise BadInput(f"Unknown arguments: {' '.join(others)}. Name jobs with -j.")
    if "helpformat" in given:
        print("\n".join(sorted(FIELDS | UNMEASURED)))
        return
    usual = [FORMATS[style] for style in FORMATS if style in given]
    asked = ",".join([*usual, *split_flag(given, "format")])
    items = (asked or os.environ.get("SACCT_FORMAT") or DEFAULT_FORMAT).split(",")
    headings, fields = zip(*(_column(item) for item in items if item), strict=True)
    entries = _entries(given)
    if {"JobID", "JobIDRaw"}.intersection(heading.title for heading in headings) == {"JobIDRaw"}:
        entries = _with_whole_arrays(entries)
    rows = []
    for entry in entries:
        rows.append([field.of_job(entry) for field in fields])
        if "allocations" not in given and entry.hosts and entry.notes and entry.notes.is_batch:
            rows.append([(field.of_script or field.of_job)(entry) for field in fields])
    print_accounting_table(headings, rows, given)


def _column(item: str) -> tuple[Heading, _Field]:
    start = item.partition("%")[0].strip().lower()
    every = FIELDS | UNMEASURED
    names = sorted(name for name in every if start and name.lower().startswith(start))
    if not names:
        raise BadInput(f'Invalid field requested: "{item}". `sacct --helpformat` lists them.')
    if names[0] in UNMEASURED:
        warn(f"{names[0]} is not recorded here. See `tenure usage --job ID`.")
    return with_width(Heading(names[0], every[names[0]].width), item), every[names[0]]


def _entries(given: Flags) -> list[SlurmJob]:
    now, names = time.time(), parse_job_ids(given.get("jobs", ""))
    since = given.get("starttime", "" if names else "today")
    start = parse_time(since, now) if since else 0
    end = parse_time(given["endtime"], now) if given.get("endtime", "now") != "now" else math.inf
    states = parse_states(split_flag(given, "state"))
    if not (names or "user" in given or "allusers" in given):
        given = given | {"me": ""}
    return [
        entry
        for entry in select_jobs(given, names, start, fold="array" not in given)
        if entry.job.submitted <= end
        and (entry.job.ended or now) >= start
        and (not states or _state(entry).split()[0] in states)
    ]


def _with_whole_arrays(entries: list[SlurmJob]) -> list[SlurmJob]:
    """Give an array's first row the array's id, and the state of its least finished task.

    Snakemake reads each task's state from the row with that id, which in Slurm is the last task's.
    """
    least: dict[int | None, SlurmJob] = {}
    for entry in sorted(entries, key=lambda e: (e.job.ended is not None, e.state == "COMPLETED")):
        least.setdefault(entry.job.array, entry)
    return [least[e.job.id].for_its_array() if e.job.id in least else e for e in entries]
