"""Reads trace.csv: the jobs that a simulation submits.

Besides its fixed columns, a trace may have one for each job option that declares a `column`.
"""

import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobRequest
from tenure.schemas.needs import need_faults
from tenure.schemas.options.declarations import OPTIONS
from tenure.schemas.options.kinds import Amount, ListOf, ValueKind, WholeNumber
from tenure.schemas.options.option import EMPTY_REQUEST
from tenure.schemas.system.column_names import ColumnNames
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.units import LONGEST_DURATION, SECOND, WHOLE, Millis, parts_of
from tenure.schemas.wording import alike_but_for_case, natural_key

OPTION_COLUMNS = {option.column: option for option in OPTIONS.values() if option.column}
REQUIRED_COLUMNS = ("job", "submit", "budget", "user", "gpus", "duration", "min_runtime")
OPTIONAL_COLUMNS = ("patience", "keeps_work", *OPTION_COLUMNS)
NUMBER_COLUMNS = (
    *("submit", "gpus", "duration", "min_runtime", "patience", "keeps_work"),
    *(name for name, each in OPTION_COLUMNS.items() if isinstance(each.kind, Amount | WholeNumber)),
)
ALIASES = {"pool": "pools", "gpu_models": "gpu_model"}  # as the flag and the keyword are spelled
MAX_SECONDS = 1e11  # This is the year 5138, so a Unix time in milliseconds is refused.
MAX_GPUS = 1e9
# A spreadsheet's serial dates count days, and these are the years 2000 to 2063.
SERIAL_DATES = range(36_526 * SECOND, 59_900 * SECOND)
LONGEST_SERIAL_SPAN = 3653 * SECOND  # ten years
MAX_WHOLE_NUMBER = 2**53  # Another scheduler's priorities may be larger than the API takes.


class KeepsWork(StrEnum):
    """What keeps the work of a run that is cut short."""

    SIGNAL = "signal"  # The program saves when it is told to stop.
    PERIODICALLY = "periodically"  # It saves each time that it has worked for `save_every`.
    SUSPENDED = "suspended"  # It saves nothing, but a run on one host may be dumped.
    NEVER = "never"
    UNDECLARED = "undeclared"  # It saves on the signal, and its owner hides that.

    @property
    def has_checkpoints(self) -> bool:
        return self not in (KeepsWork.SUSPENDED, KeepsWork.NEVER)

    @property
    def saves_on_signal(self) -> bool:
        return self in (KeepsWork.SIGNAL, KeepsWork.UNDECLARED)


class TraceJob(Frozen, frozen=True):
    """One row. `duration` is the work, which the scheduler is never told."""

    name: str
    submit: Millis
    budget: str
    user: str
    gpus: float
    duration: Millis
    min_runtime: Millis
    patience: Millis | None = None  # It is withdrawn if it has not started after this long.
    keeps_work: KeepsWork = KeepsWork.SIGNAL
    save_every: Millis = 0
    options: JobRequest = EMPTY_REQUEST  # Only the fields of the options' columns are set.

    def find_fault(self) -> str | None:
        """Why this row cannot be turned into a request, if it cannot."""
        if self.gpus > 1 and self.gpus % 1:
            return f"{self.gpus:g} GPUs is over one and not whole. Ask for {math.ceil(self.gpus)}."
        if self.gpus % 1 and self.options.needs.gpu_part < WHOLE:
            return "gpus is a fraction, and gpu_part is given too. Give one of them."
        if self.options.roles and self.gpus != (total := sum(r.gpus for r in self.options.roles)):
            return f"gpus is {self.gpus:g}, and its roles have {total} in all. Write {total}."
        return None

    def request(self) -> JobRequest:
        needs = self.options.needs
        return replace(
            self.options,
            user=self.user,
            gpus=math.ceil(self.gpus),
            budget=self.budget,
            min_runtime=self.min_runtime,
            needs=replace(needs, gpu_part=parts_of(self.gpus)) if self.gpus % 1 else needs,
        )


def read_trace(path: Path | str, names: ColumnNames | None = None) -> list[TraceJob]:
    """The jobs in order of submission."""
    table = TableFile(
        Path(path), REQUIRED_COLUMNS, OPTIONAL_COLUMNS, ALIASES, numbers=NUMBER_COLUMNS, names=names
    )
    jobs, lines, has_dates = [], dict[str, int](), set[bool]()
    known: dict[tuple[str, ...], JobRequest] = {}  # Many rows have the same options.
    for cells in table:
        if (options := tuple(cells[-len(OPTION_COLUMNS) :])) not in known:
            known[options] = _read_options(table, options)
        job = _read_job(table, cells[: -len(OPTION_COLUMNS)], known[options])
        if lines.setdefault(job.name, table.line) != table.line:
            raise table.fault(
                f"job {job.name[:40]!r} is also on line {lines[job.name]}. "
                "Give each job its own name."
            )
        has_dates.add(":" in cells[REQUIRED_COLUMNS.index("submit")])
        if len(has_dates) > 1:
            raise table.fault("submit has both dates and seconds. Write all in the same way.")
        jobs.append(job)
    if not jobs:
        raise BadInput(f"{path} has a header and no jobs. Add a row for each job.")
    # In a sorted file the order of the rows breaks ties. In any other it means nothing.
    if any(earlier.submit > later.submit for earlier, later in pairwise(jobs)):
        jobs.sort(key=lambda job: (job.submit, natural_key(job.name), job.name))
    if jobs[-1].submit - jobs[0].submit > LONGEST_DURATION:
        raise BadInput(
            f"{path}, line {lines[jobs[-1].name]}: submit is over 100 years after that on "
            f"line {lines[jobs[0].name]}. Give all times in seconds from the same moment."
        )
    _warn_of_doubts(table, jobs)
    return jobs


def _warn_of_doubts(table: TableFile, jobs: list[TraceJob]) -> None:
    for what, names in ("budgets", {j.budget for j in jobs}), ("users", {j.user for j in jobs}):
        if alike := alike_but_for_case(names):
            table.warn(f"the {what} {alike} differ only by case, and are kept apart.")
    first, last = jobs[0].submit, jobs[-1].submit
    is_like_days = first in SERIAL_DATES and 0 < last - first < LONGEST_SERIAL_SPAN
    if is_like_days and any(job.submit % SECOND for job in jobs):
        table.warn(
            "submit is read as seconds, but looks like a spreadsheet's serial dates. If it is, "
            "have the spreadsheet show it as 2026-03-01 14:30:00, and save the file again."
        )


def _read_submit(table: TableFile, cell: str) -> Millis:
    """A date with no zone is in UTC, so that a trace gives the same result on every machine."""
    if ":" not in cell:
        return read_time(table, "submit", cell)
    with suppress(ValueError):
        time = datetime.fromisoformat(cell.strip().replace("/", "-"))
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * SECOND)
    raise table.fault(f"submit is {cell[:40]!r}. Write seconds, or a time as 2026-03-01 14:30:00.")


def read_time(table: TableFile, column: str, cell: str) -> Millis:
    return round(table.number(column, cell, -MAX_SECONDS, MAX_SECONDS, "seconds") * SECOND)


def read_duration(table: TableFile, column: str, cell: str) -> Millis:
    seconds = table.number(column, cell, 0, LONGEST_DURATION / SECOND, "seconds")
    # Zero has a meaning of its own, so nothing else may round to it.
    return max(1, round(seconds * SECOND)) if seconds else 0


def time_cell(time: Millis) -> str:
    """A time or a duration as these files hold it: seconds, with no needless decimals."""
    return f"{time / SECOND:.3f}".rstrip("0") if time % SECOND else str(time // SECOND)


def options_in_columns(request: JobRequest) -> JobRequest:
    """What `TraceJob.options` would hold of this request."""
    options = EMPTY_REQUEST
    for option in OPTION_COLUMNS.values():
        if (stored := option.stored_in(request)) != option.stored_in(options):
            options = option.store(options, stored)
    return options


def option_cells(options: JobRequest) -> dict[str, str]:
    """By column, the cells that give these options. Those that would be empty are left out."""
    return {
        column: _as_cell(option.kind, value)
        for column, option in OPTION_COLUMNS.items()
        if (value := option.value_in(options)) != option.default
    }


def _read_job(table: TableFile, cells: list[str], options: JobRequest) -> TraceJob:
    name, submit, budget, user, gpus, duration, min_runtime, patience, keeps = cells
    submitted = _read_submit(table, submit)
    waits_for_ever = patience.strip().lower() in ("", "inf")
    keeps_work, save_every = _read_keeps_work(table, keeps.strip())
    return TraceJob(
        name=name or table.text("job", name),
        submit=submitted,
        budget=sys.intern(table.text("budget", budget)),
        user=sys.intern(table.text("user", user)),
        gpus=table.number("gpus", gpus, 0, MAX_GPUS, "GPUs"),
        duration=read_duration(table, "duration", duration),
        min_runtime=read_duration(table, "min_runtime", min_runtime),
        patience=None if waits_for_ever else read_duration(table, "patience", patience),
        keeps_work=keeps_work,
        save_every=save_every,
        options=options,
    )


def _read_keeps_work(table: TableFile, cell: str) -> tuple[KeepsWork, Millis]:
    if not cell:
        return KeepsWork.SIGNAL, 0
    words = [each for each in KeepsWork if each is not KeepsWork.PERIODICALLY]
    if cell.lower() in words:
        return KeepsWork(cell.lower()), 0
    if cell[0].isdigit() and (interval := read_duration(table, "keeps_work", cell)):
        return KeepsWork.PERIODICALLY, interval
    raise table.fault(
        f"keeps_work is {cell[:40]!r}. Write one of {', '.join(words)}, or the seconds of work "
        "between two checkpoints."
    )


def _read_options(table: TableFile, cells: Sequence[str]) -> JobRequest:
    """A cell that is wrong by itself is an error. If cells disagree, the core refuses that job."""
    options = EMPTY_REQUEST
    for (column, option), cell in zip(OPTION_COLUMNS.items(), cells, strict=True):
        if cell.strip():
            stored = _read_cell(table, column, option.kind, cell.strip())
            alone = option.store(EMPTY_REQUEST, stored).needs
            if fault := next(need_faults(alone, gpus=alone.hosts or 1), None):
                raise table.fault(f"in {column}, {fault}")
            options = option.store(options, stored)
    return options


def _read_cell(table: TableFile, column: str, kind: ValueKind, cell: str) -> object:
    """The table reads the numbers, since it knows whether the file has decimal commas."""
    if isinstance(kind, WholeNumber):
        return table.whole_number(column, cell, -MAX_WHOLE_NUMBER, MAX_WHOLE_NUMBER)
    if isinstance(kind, Amount):
        cell = repr(table.number(column, cell, kind.least, kind.most))
    try:
        if not isinstance(kind, ListOf):
            return kind.to_stored(kind.from_text(cell))
        # A comma or a bar has a meaning of its own inside a device or a selector.
        items = filter(None, map(str.strip, re.split("[,;|]" if kind.commas else ";", cell)))
        return kind.to_stored(tuple(map(kind.item.from_text, items)))
    except BadInput as error:
        raise table.fault(f"in {column}, {error}") from None


def _as_cell(kind: ValueKind, value: Any) -> str:
    if isinstance(kind, ListOf):
        return ";".join(map(kind.item.to_text, value))
    return kind.to_text(value)
