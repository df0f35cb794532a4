"""What every source is read into: the runs that took place, and a count of what was left out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import HOUR, NEVER, Millis
from tenure.services.importer.options import ImportOptions
from tenure.services.simulator.wishes import NO_WISHES, Wishes

NEVER_STARTED = "never started, so the work is unknown"
NO_WORK = "ran for no time"
STILL_RUNNING = "unfinished at the end: the work until then counts"


class PastRun(Frozen, frozen=True):
    """A run as it happened, or all of a job's runs as one. A dump holds millions of them.

    `work` leaves out any time that it was suspended or queued again. `min_runtime` is its own or,
    from a scheduler that has no such thing, the most that it could have been: its time limit.
    `gpus` is what it was charged for.
    """

    job: str
    submit: Millis
    start: Millis
    end: Millis
    work: Millis
    gpus: float
    budget: str
    user: str
    min_runtime: Millis | None = None
    wishes: Wishes = NO_WISHES
    gpus_used: int = 0  # in whole or in part, where the source tells
    start_known: bool = True


@dataclass
class ReasonCounts:
    """Counts by reason, with where the first of each is."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, where: str, count: int = 1) -> None:
        self.counts[reason] += count
        self.firsts.setdefault(reason, where)


@dataclass
class ImportedHistory:
    """`end` is the last moment that the source knows of. The rest is what it tells of the hosts."""

    runs: list[PastRun] = field(default_factory=list)
    end: Millis = 0
    skipped: ReasonCounts = field(default_factory=ReasonCounts)
    adjusted: ReasonCounts = field(default_factory=ReasonCounts)
    notes: list[str] = field(default_factory=list)
    host_gpus: int | None = None
    capacity: int | None = None
    cluster: ClusterFile | None = None  # Only Tenure's own journal has one.


# MERGED: Makes names of users and budgets from whatever another scheduler recorded.

LONGEST_NAME = 64
UNKNOWN = "unknown"


@lru_cache(maxsize=1 << 16)  # so that a million rows share one string
def as_name(text: str) -> str:
    """One level of a path, which a spreadsheet will not take for a formula."""
    name = "".join(each if each.isprintable() and each != "/" else "_" for each in text.strip())
    name = name[:LONGEST_NAME].strip() or UNKNOWN
    return f"_{name}" if name[0] in "=+-@" else name


@lru_cache(maxsize=1 << 16)
def as_path(*texts: str) -> str:
    return "/".join(map(as_name, texts))


# MERGED: From a history's runs to its jobs: each run once, inside the period, and joined with its own.

REQUEUED_WITHIN = HOUR  # An id that is submitted later than this after its end has been used anew.

REPEATED = "a repeat of another row"
OUTSIDE = "ran outside --since and --until"
BEGUN_BEFORE = "submitted before --since: taken to arrive then, with the work that was left"
REQUEUED = "ran more than once: the work of all runs counts"


def drop_repeats(history: ImportedHistory) -> None:
    """Dumps of adjoining months share jobs. This leaves a job's runs together and in order."""
    history.runs.sort(key=attrgetter("job"))
    groups = groupby(history.runs, attrgetter("job"))
    history.runs = [run for _, runs in groups for run in _distinct(history, list(runs))]


def _distinct(history: ImportedHistory, runs: list[PastRun]) -> Iterator[PastRun]:
    last, uses = None, 0
    for run in sorted(runs, key=lambda run: (run.user, run.start, -run.end, run.budget)):
        if last and run.user == last.user and run.start < last.end:
            history.skipped.add(REPEATED, f"job {run.job}")
            continue
        if not last or run.user != last.user or run.submit > last.end + REQUEUED_WITHIN:
            uses += 1
        last = run
        yield run if uses == 1 else replace(run, job=f"{run.job}#{uses}")


def cut_to_period(history: ImportedHistory, choices: ImportOptions) -> None:
    since = -NEVER if choices.since is None else choices.since
    history.end = history.end if choices.until is None else min(history.end, choices.until)
    kept = 0
    for run in history.runs:  # in place, since a second copy of each might not fit
        if run.end <= since or run.start > history.end or run.start == choices.until:
            history.skipped.add(OUTSIDE, f"job {run.job}")
            continue
        if run.submit < since and not (kept and history.runs[kept - 1].job == run.job):
            history.adjusted.add(BEGUN_BEFORE, f"job {run.job}")
        if run.end > history.end:
            history.adjusted.add(STILL_RUNNING, f"job {run.job}")
        history.runs[kept], kept = _within(run, since, history.end), kept + 1
    del history.runs[kept:]


def _within(run: PastRun, since: Millis, until: Millis) -> PastRun:
    if since <= run.submit and run.end <= until:
        return run
    start, end = max(run.start, since), min(run.end, until)
    work = run.work * (end - start) // max(1, run.end - run.start)
    return replace(run, submit=max(run.submit, since), start=start, end=end, work=work)


def jobs_of(history: ImportedHistory) -> list[PastRun]:
    """In order of submission, and in the same order however the rows were sorted."""
    groups = groupby(history.runs, attrgetter("job"))
    jobs = [_joined(history, list(runs)) for _, runs in groups]
    jobs.sort(key=lambda job: len(job.job))  # They are by name already, so now 9 is before 10.
    jobs.sort(key=attrgetter("submit"))
    return jobs


def _joined(history: ImportedHistory, runs: list[PastRun]) -> PastRun:
    first, last = runs[0], runs[-1]
    if first is last:
        return first
    history.adjusted.add(REQUEUED, f"job {first.job}")
    longest = max(runs, key=attrgetter("work"))  # Slurm gives a resized job a row for each size.
    return replace(first, end=last.end, work=sum(run.work for run in runs), gpus=longest.gpus)


UNREADABLE = "could not be read"


MOST_UNREADABLE = 0.05  # Past this part of the rows, it is the file's form that is at fault.


class UnreadableRow(Exception):
    """What is wrong with one row."""


def skip_unreadable(history: ImportedHistory, line: int, fault: UnreadableRow) -> None:
    history.skipped.add(UNREADABLE, f"line {line}: {fault}")


def check_mostly_readable(history: ImportedHistory, path: Path, remedy: str) -> None:
    unreadable = history.skipped.counts[UNREADABLE]
    rows = len(history.runs) + history.skipped.counts.total()
    if unreadable > MOST_UNREADABLE * rows:
        raise BadInput(
            f"{path}, {history.skipped.firsts[UNREADABLE]}. "
            f"In all, {unreadable:,} of {rows:,} rows cannot be read. {remedy}"
        )
