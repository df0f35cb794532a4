"""`sacct`: jobs that have run, by default the caller's since midnight."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Outcome
from tenure.services.slurm.listing.entry import Entry, uid_of
from tenure.services.slurm.listing.selection import select, states_in
from tenure.services.slurm.listing.sheet import Heading, print_sheet, sized
from tenure.services.slurm.names import names_in
from tenure.services.slurm.notation import length, moment, parse_moment, size
from tenure.services.slurm.options import CLUSTER, ONE_CLUSTER, Given, Options, flags, listed
from tenure.services.slurm.voice import Voice

OPTIONS = Options(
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
Value = Callable[[Entry], object]


class Field(NamedTuple):
    """A negative width is aligned left. `of_script` is for the row of the `.batch` step."""

    width: int
    of_job: Value
    of_script: Value | None = None


def _blank(_: Entry) -> str:
    return ""


def _state(entry: Entry) -> str:
    """Until a run is gone, it may yet be requeued, unless it was cancelled."""
    job, state = entry.job, entry.state
    if state == "COMPLETING":
        state = "CANCELLED" if job.outcome == Outcome.CANCELLED else "RUNNING"
    by = re.match(r"cancelled by (\S+)", job.reason)
    return f"{state} by {uid}" if state == "CANCELLED" and by and (uid := uid_of(by[1])) else state


def _script_state(entry: Entry) -> str:
    is_signalled = not entry.script_exit_code.endswith(":0") or entry.state == "TIMEOUT"
    return "CANCELLED" if is_signalled else _state(entry).split()[0]


def _limit(entry: Entry, write: Callable[[float], object]) -> object:
    return "UNLIMITED" if entry.job.time_limit is None else write(entry.job.time_limit)


FIELDS = {
    "JobID": Field(-12, lambda e: e.id, lambda e: f"{e.id}.batch"),
    "JobIDRaw": Field(-12, lambda e: e.raw_id, lambda e: f"{e.raw_id}.batch"),
    "JobName": Field(10, lambda e: e.job.name, lambda e: "batch"),
    "Comment": Field(14, lambda e: e.job.comment, _blank),
    "User": Field(9, lambda e: e.job.user, _blank),
    "UID": Field(6, lambda e: uid_of(e.job.user), _blank),
    "Account": Field(10, lambda e: e.job.budget),
    "Partition": Field(10, lambda e: e.partition, _blank),
    "QOS": Field(10, lambda e: "normal", _blank),
    "Cluster": Field(10, lambda e: CLUSTER),
    "Priority": Field(10, lambda e: e.job.priority, _blank),
    "WCKey": Field(10, lambda e: e.notes.wckey if e.notes else "", _blank),
    "WorkDir": Field(20, lambda e: e.folder, _blank),
    "State": Field(10, _state, _script_state),
    "Reason": Field(22, lambda e: "None" if e.started else e.reason, _blank),
    "ExitCode": Field(8, lambda e: e.exit_code, lambda e: e.script_exit_code),
    "Restarts": Field(8, lambda e: e.restarts, _blank),
    "Submit": Field(19, lambda e: moment(e.job.submitted)),
    "Eligible": Field(19, lambda e: moment(e.job.submitted)),
    "Start": Field(19, lambda e: moment(e.started or e.job.ended)),
    "End": Field(19, lambda e: moment(e.job.ended)),
    "Elapsed": Field(10, lambda e: length(e.elapsed)),
    "ElapsedRaw": Field(10, lambda e: e.elapsed),
    "Timelimit": Field(10, lambda e: _limit(e, length), _blank),
    "TimelimitRaw": Field(10, lambda e: _limit(e, lambda s: math.ceil(s / 60)), _blank),
    "CPUTime": Field(10, lambda e: length(e.elapsed * e.cpus)),
    "CPUTimeRAW": Field(10, lambda e: e.elapsed * e.cpus),
    "NodeList": Field(15, lambda e: e.nodelist or "None assigned", lambda e: e.hosts[0]),
    "NNodes": Field(8, lambda e: e.nodes, lambda e: 1),
    "AllocNodes": Field(10, lambda e: len(e.hosts), lambda e: 1),
    "NTasks": Field(8, _blank, lambda e: 1),
    "AllocCPUS": Field(10, lambda e: e.cpus, lambda e: e.cpus_per_node),
    "NCPUS": Field(10, lambda e: e.cpus, lambda e: e.cpus_per_node),
    "ReqCPUS": Field(8, lambda e: e.cpus, lambda e: e.cpus_per_node),
    "ReqMem": Field(10, lambda e: size(e.memory_per_node * e.nodes), _blank),
    "ReqTRES": Field(10, lambda e: e.tres(_TRES), _blank),
    "AllocTRES": Field(10, lambda e: e.tres(_TRES) if e.started else "", _blank),
}
# As in a Slurm that gathers none of them.
UNMEASURED = {
    **dict.fromkeys(("TotalCPU", "UserCPU", "SystemCPU"), Field(10, lambda e: length(0))),
    **dict.fromkeys(("MaxRSS", "AveRSS", "MaxVMSize", "AveVMSize", "AveCPU"), Field(10, _blank)),
    **dict.fromkeys(("MaxDiskRead", "MaxDiskWrite"), Field(12, _blank)),
}


def run(words: list[str], voice: Voice) -> None:
    given, others = OPTIONS.read(words, voice)
    if others:
        raise BadInput(f"Unknown arguments: {' '.join(others)}. Name jobs with -j.")
    if "helpformat" in given:
        print("\n".join(sorted(FIELDS | UNMEASURED)))
        return
    usual = [FORMATS[style] for style in FORMATS if style in given]
    asked = ",".join([*usual, *listed(given, "format")])
    items = (asked or os.environ.get("SACCT_FORMAT") or DEFAULT_FORMAT).split(",")
    headings, fields = zip(*(_column(item, voice) for item in items if item), strict=True)
    entries = _entries(given)
    if {"JobID", "JobIDRaw"}.intersection(heading.title for heading in headings) == {"JobIDRaw"}:
        entries = _with_whole_arrays(entries)
    print_sheet(headings, _rows(entries, fields, "allocations" not in given), given)


def _column(item: str, voice: Voice) -> tuple[Heading, Field]:
    start = item.partition("%")[0].strip().lower()
    every = FIELDS | UNMEASURED
    names = sorted(name for name in every if start and name.lower().startswith(start))
    if not names:
        raise BadInput(f'Invalid field requested: "{item}". `sacct --helpformat` lists them.')
    if names[0] in UNMEASURED:
        voice.warn(f"{names[0]} is not recorded here. See `tenure usage --job ID`.")
    return sized(Heading(names[0], every[names[0]].width), item), every[names[0]]


def _entries(given: Given) -> list[Entry]:
    now, names = time.time(), names_in(given.get("jobs", ""))
    since = given.get("starttime", "" if names else "today")
    start = parse_moment(since, now) if since else 0
    end = parse_moment(given["endtime"], now) if given.get("endtime", "now") != "now" else math.inf
    states = states_in(listed(given, "state"))
    if not (names or "user" in given or "allusers" in given):
        given = given | {"me": ""}
    return [
        entry
        for entry in select(given, names, start, fold="array" not in given)
        if entry.job.submitted <= end
        and (entry.job.ended or now) >= start
        and (not states or _state(entry).split()[0] in states)
    ]


def _with_whole_arrays(entries: list[Entry]) -> list[Entry]:
    """An array's first row gets the array's id, and the state of its task that is least done.

    Snakemake reads each task's state from the row with that id, which in Slurm is the last task's.
    """
    least: dict[int | None, Entry] = {}
    for entry in sorted(entries, key=lambda e: (e.job.ended is not None, e.state == "COMPLETED")):
        least.setdefault(entry.job.array, entry)
    return [least[e.job.id].for_its_array() if e.job.id in least else e for e in entries]


def _rows(entries: list[Entry], fields: tuple[Field, ...], steps: bool) -> Iterator[list[object]]:
    for entry in entries:
        yield [field.of_job(entry) for field in fields]
        if steps and entry.hosts and entry.notes and entry.notes.is_batch:
            yield [(field.of_script or field.of_job)(entry) for field in fields]
