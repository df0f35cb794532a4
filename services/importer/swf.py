"""Reads the Standard Workload Format of the Parallel Workloads Archive into a history."""

import re
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.limits import MAX_GPUS_PER_HOST
from tenure.schemas.units import SECOND
from tenure.services.importer.dump_file import dump_lines
from tenure.services.importer.history import (
    NO_WORK,
    UNKNOWN,
    ImportedHistory,
    PastRun,
    UnreadableRow,
    as_name,
    as_path,
    check_mostly_readable,
    skip_unreadable,
)
from tenure.services.importer.options import ImportOptions

BUDGET_FIELDS = ("group", "queue", "partition", "user")
PARTS_OF_A_JOB = (2, 3, 4)  # statuses of lines that another line sums up
LARGEST_NUMBER = 3e9
LARGEST_ID = 2**53  # Past this, a float takes two ids for one.
REMEDY = "Each line of this format has 18 numbers, or starts with ';' as a comment."

PART = "a part of a job that another line sums up"
UNKNOWN_WORK = "no known submit time, run time or width"
UNKNOWN_WAIT = "no known wait: simulated, but not shown as it happened"

_HEADER = re.compile(
    r";\s*(maxprocs|maxnodes|unixstarttime)\s*:\s*([0-9]+(?:[.,_'eE\s][0-9]+)*)", re.IGNORECASE
)


class SwfRow(NamedTuple):
    """Times are in seconds, and -1 means unknown."""

    job: float
    submit: float
    wait: float
    run_time: float
    processors: float
    cpu_time: float
    memory: float
    asked_processors: float
    asked_time: float
    asked_memory: float
    status: float
    user: float
    group: float
    executable: float
    queue: float
    partition: float
    preceding_job: float
    think_time: float

    @property
    def width(self) -> int:
        return round(self.processors if self.processors > 0 else self.asked_processors)


def read_swf(path: Path, choices: ImportOptions) -> ImportedHistory:
    history, header = ImportedHistory(), dict[str, int]()
    fields = choices.budget_fields(BUDGET_FIELDS)
    for number, text in enumerate(map(str.strip, dump_lines(path)), 1):
        if setting := _HEADER.match(text):
            header[setting[1].lower()] = _setting(setting[1], setting[2], f"{path}, line {number}")
        elif text and not text.startswith((";", "#")):
            try:
                _take(history, _line(text), number, fields, header.get("unixstarttime", 0))
            except UnreadableRow as fault:
                skip_unreadable(history, number, fault)
    check_mostly_readable(history, path, REMEDY)
    history.end = max((run.end for run in history.runs), default=0)
    history.capacity = header.get("maxprocs") or _nodes_as_processors(history, header)
    per_host = (history.capacity or 0) // (header.get("maxnodes") or history.capacity or 1)
    history.host_gpus = min(max(per_host, 1), MAX_GPUS_PER_HOST)
    history.notes.append("This format knows no GPUs, so each processor stands for one.")
    return history


def _setting(name: str, value: str, where: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", value):
        raise BadInput(f"{where}: {name} is {value[:40]!r}. Write it as up to ten digits alone.")
    return int(value)


def _nodes_as_processors(history: ImportedHistory, header: dict[str, int]) -> int | None:
    """A wider job shows that a node has several, and then the header does not tell how many."""
    nodes = header.get("maxnodes")
    return nodes if nodes and all(run.gpus <= nodes for run in history.runs) else None


def _line(text: str) -> SwfRow:
    cells = text.partition(";")[0].split()
    if len(cells) != len(SwfRow._fields):
        raise UnreadableRow(f"the line has {len(cells)} fields")
    try:
        line = SwfRow._make(map(float, cells))
    except ValueError:
        raise UnreadableRow("a field is not a number") from None
    sizes = (line.job, line.submit, line.wait, line.run_time, line.asked_time)
    if not all(abs(n) < LARGEST_NUMBER for n in (*sizes, line.processors, line.asked_processors)):
        raise UnreadableRow("a time or a width is out of range")
    names = (line.status, *(getattr(line, field) for field in BUDGET_FIELDS))
    if not all(abs(name) < LARGEST_ID for name in names):
        raise UnreadableRow("a status or an id is out of range")
    return line


def _take(
    history: ImportedHistory, line: SwfRow, number: int, fields: list[str], origin: int
) -> None:
    if reason := _reason_to_skip(line):
        history.skipped.add(reason, f"line {number}")
        return
    if line.wait < 0:
        history.adjusted.add(UNKNOWN_WAIT, f"line {number}")
    submit, work = round((origin + line.submit) * SECOND), round(line.run_time * SECOND)
    start = submit + round(line.wait * SECOND) if line.wait > 0 else submit
    budget = as_path(*(_label(line, field) for field in fields))
    user = as_name(_label(line, "user"))
    limit = round(line.asked_time * SECOND) if line.asked_time > 0 else None
    job, times = f"{line.job:.0f}", (submit, start, start + work, work)
    run = PastRun(job, *times, line.width, budget, user, limit, start_known=line.wait >= 0)
    history.runs.append(run)


def _reason_to_skip(line: SwfRow) -> str | None:
    if line.status in PARTS_OF_A_JOB:
        return PART
    if line.submit < 0 or line.run_time < 0 or line.width <= 0:
        return UNKNOWN_WORK
    return None if line.run_time else NO_WORK


def _label(line: SwfRow, field: str) -> str:
    number = getattr(line, field)
    return f"{field}{number:.0f}" if number >= 0 else UNKNOWN
