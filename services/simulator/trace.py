"""Reads trace.csv: the jobs that a simulation submits."""

import math
import sys
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobRequest
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.units import LONGEST_DURATION, SECOND, WHOLE, Millis, parts_of
from tenure.schemas.wording import natural_key
from tenure.services.simulator.wishes import ALIASES, COLUMNS, NO_WISHES, Wishes, read_wishes

REQUIRED_COLUMNS = ("job", "submit", "budget", "user", "gpus", "duration", "min_runtime")
OPTIONAL_COLUMNS = ("patience", *COLUMNS)
MAX_SECONDS = 1e11  # the year 5138; a Unix time in milliseconds is larger
MAX_GPUS = 1e9


class TraceJob(Frozen, frozen=True):
    """One row. `duration` is the work, which the scheduler is never told."""

    name: str
    submit: Millis
    budget: str
    user: str
    gpus: float
    duration: Millis
    min_runtime: Millis
    patience: Millis | None = None
    checkpoints: bool = True  # Without them, a run that is cut short loses its work.
    wishes: Wishes = NO_WISHES

    def find_fault(self) -> str | None:
        """Why no request can say what the row does."""
        if self.gpus > 1 and self.gpus % 1:
            return f"{self.gpus:g} GPUs is over one and not whole. Ask for {math.ceil(self.gpus)}."
        if self.gpus % 1 and self.wishes.needs.gpu_part < WHOLE:
            return "gpus is a fraction, and gpu_part is given too. Give one of them."
        return None

    def request(self) -> JobRequest:
        wishes, terms = self.wishes, (math.ceil(self.gpus), self.budget, self.min_runtime)
        needs = replace(wishes.needs, gpu_part=parts_of(self.gpus)) if self.gpus % 1 else None
        return JobRequest(
            self.user,
            None,
            *terms,
            priority=wishes.priority,
            needs=needs or wishes.needs,
            pools=wishes.pools,
        )


def read_trace(path: Path | str) -> list[TraceJob]:
    """The jobs in order of submission."""
    table = TableFile(Path(path), REQUIRED_COLUMNS, OPTIONAL_COLUMNS, ALIASES)
    jobs, lines = [], dict[str, int]()
    known = {("",) * len(COLUMNS): NO_WISHES}  # Many rows wish for the same.
    for cells in table:
        if (wished := tuple(cells[-len(COLUMNS) :])) not in known:
            known[wished] = read_wishes(table, wished)
        job = _job(table, cells[: -len(COLUMNS)], known[wished])
        if lines.setdefault(job.name, table.line) != table.line:
            raise table.fault(
                f"job {job.name[:40]!r} is also on line {lines[job.name]}. "
                "Give each job its own name."
            )
        jobs.append(job)
    if not jobs:
        raise BadInput(f"{path} has a header and no jobs. Add a row for each job.")
    # In a sorted file the rows' order settles ties. In any other it means nothing.
    if any(earlier.submit > later.submit for earlier, later in pairwise(jobs)):
        jobs.sort(key=lambda job: (job.submit, natural_key(job.name), job.name))
    if jobs[-1].submit - jobs[0].submit > LONGEST_DURATION:
        raise BadInput(
            f"{path}, line {lines[jobs[-1].name]}: submit is over 100 years after that on "
            f"line {lines[jobs[0].name]}. Give all times in seconds from the same moment."
        )
    return jobs


def _job(table: TableFile, cells: list[str], wishes: Wishes) -> TraceJob:
    name, submit, budget, user, gpus, duration, min_runtime, patience = cells
    submitted = read_time(table, "submit", submit)
    patient = patience.strip().lower() in ("", "inf")
    return TraceJob(
        name=name or table.text("job", name),
        submit=submitted,
        budget=sys.intern(table.text("budget", budget)),
        user=sys.intern(table.text("user", user)),
        gpus=table.number("gpus", gpus, 0, MAX_GPUS, "GPUs"),
        duration=read_duration(table, "duration", duration),
        min_runtime=read_duration(table, "min_runtime", min_runtime),
        patience=None if patient else read_duration(table, "patience", patience),
        wishes=wishes,
    )


def read_time(table: TableFile, column: str, cell: str) -> Millis:
    return round(table.number(column, cell, -MAX_SECONDS, MAX_SECONDS, "seconds") * SECOND)


def read_duration(table: TableFile, column: str, cell: str) -> Millis:
    seconds = table.number(column, cell, 0, LONGEST_DURATION / SECOND, "seconds")
    # Zero has a meaning of its own, so nothing else may round to it.
    return max(1, round(seconds * SECOND)) if seconds else 0
