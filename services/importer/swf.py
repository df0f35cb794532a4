"""Reads the Standard Workload Format of the Parallel Workloads Archive into a history."""

import re
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.limits import MAX_GPUS_PER_HOST
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.units import SECOND
from tenure.services.importer.history import (
    NO_WORK,
    UNKNOWN_NAME,
    ImportedHistory,
    PastRun,
    UnreadableRow,
    clean_name,
    clean_path,
)
from tenure.services.importer.options import ImportOptions

BUDGET_FIELDS = ("group", "queue", "partition", "user")
PARTIAL_STATUSES = (2, 3, 4)  # Such a line is one run of a job that another line sums up.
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


def read_swf(path: Path, options: ImportOptions) -> ImportedHistory:
    history, header = ImportedHistory(), dict[str, int]()
    fields = options.budget_fields(BUDGET_FIELDS)
    for number, text in enumerate(map(str.strip, read_lines(path, lenient=True)), 1):
        if setting := _HEADER.match(text):
            name, value = setting.groups()
            header[name.lower()] = _header_value(name, value, f"{path}, line {number}")
        elif text and not text.startswith((";", "#")):
            try:
                _add_row(history, _parse_row(text), number, fields, header.get("unixstarttime", 0))
            except UnreadableRow as fault:
                history.skip_unreadable(number, fault)
    history.check_mostly_readable(path, REMEDY)
    history.end = max((run.end for run in history.runs), default=0)
    history.capacity = header.get("maxprocs") or _nodes_as_processors(history, header)
    per_host = (history.capacity or 0) // (header.get("maxnodes") or history.capacity or 1)
    history.host_gpus = min(max(per_host, 1), MAX_GPUS_PER_HOST)
    history.notes.append("This format has no GPUs, so each processor stands for one.")
    return history


def _header_value(name: str, value: str, where: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", value):
        raise BadInput(f"{where}: {name} is {value[:40]!r}. Write it as up to ten digits alone.")
    return int(value)


def _nodes_as_processors(history: ImportedHistory, header: dict[str, int]) -> int | None:
    """MaxNodes counts processors, unless a wider job shows that a node has several."""
    nodes = header.get("maxnodes")
    return nodes if nodes and all(run.gpus <= nodes for run in history.runs) else None


def _parse_row(text: str) -> SwfRow:
    cells = text.partition(";")[0].split()
    if len(cells) != len(SwfRow._fields):
        raise UnreadableRow(f"the line has {len(cells)} fields")
    try:
        row = SwfRow._make(map(float, cells))
    except ValueError:
        raise UnreadableRow("a field is not a number") from None
    sizes = (row.job, row.submit, row.wait, row.run_time, row.asked_time)
    if not all(abs(n) < LARGEST_NUMBER for n in (*sizes, row.processors, row.asked_processors)):
        raise UnreadableRow("a time or a width is out of range")
    names = (row.status, *(getattr(row, field) for field in BUDGET_FIELDS))
    if not all(abs(name) < LARGEST_ID for name in names):
        raise UnreadableRow("a status or an id is out of range")
    return row


def _add_row(
    history: ImportedHistory, row: SwfRow, number: int, fields: list[str], origin: int
) -> None:
    if reason := _reason_to_skip(row):
        history.skipped.add(reason, f"line {number}")
        return
    if row.wait < 0:
        history.adjusted.add(UNKNOWN_WAIT, f"line {number}")
    submit, work = round((origin + row.submit) * SECOND), round(row.run_time * SECOND)
    start = submit + round(row.wait * SECOND) if row.wait > 0 else submit
    budget = clean_path(*(_name_in(row, field) for field in fields))
    user = clean_name(_name_in(row, "user"))
    limit = round(row.asked_time * SECOND) if row.asked_time > 0 else None
    job, times = f"{row.job:.0f}", (submit, start, start + work, work)
    run = PastRun(job, *times, row.width, budget, user, limit, start_known=row.wait >= 0)
    history.runs.append(run)


def _reason_to_skip(row: SwfRow) -> str | None:
    if row.status in PARTIAL_STATUSES:
        return PART
    if row.submit < 0 or row.run_time < 0 or row.width <= 0:
        return UNKNOWN_WORK
    return None if row.run_time else NO_WORK


def _name_in(row: SwfRow, field: str) -> str:
    number = getattr(row, field)
    return f"{field}{number:.0f}" if number >= 0 else UNKNOWN_NAME
