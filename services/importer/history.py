"""The history that every source is read into, and how its runs become the jobs of a trace.

A row that is left out or changed is always counted with its reason, so that the user is told.
"""

import unicodedata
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
from tenure.schemas.jobs import JobRequest
from tenure.schemas.options.option import EMPTY_REQUEST
from tenure.schemas.units import HOUR, NEVER, Millis
from tenure.services.importer.options import ImportOptions

MAX_NAME_LENGTH = 64
UNKNOWN_NAME = "unknown"
MAX_UNREADABLE_FRACTION = 0.05  # If more rows than this are bad, the file has the wrong format.
REQUEUED_WITHIN = HOUR  # An id that is submitted later than this after its end is a new job.

# Why a row is skipped.
NEVER_STARTED = "never started, so the work is unknown"
NO_WORK = "ran for no time"
UNREADABLE = "could not be read"
REPEATED = "a repeat of another row"
OUTSIDE = "ran outside --since and --until"
# Why a job is adjusted.
STILL_RUNNING = "unfinished at the end: the work until then counts"
BEGUN_BEFORE = "submitted before --since: taken to arrive then, with the work that was left"
REQUEUED = "ran more than once: the work of all runs counts"


class UnreadableRow(Exception):
    """Says what is wrong with one row of a dump. The row is skipped, and the import goes on."""


class PastRun(Frozen, frozen=True):
    """A run as it happened, or all of a job's runs merged into one. A dump holds millions."""

    job: str
    submit: Millis
    start: Millis
    end: Millis
    work: Millis  # without any time that it was suspended or queued again
    gpus: float  # what it was charged for
    budget: str
    user: str
    min_runtime: Millis | None = None  # or its time limit, if the source has no minimum runtimes
    options: JobRequest = EMPTY_REQUEST  # as in `TraceJob`
    gpus_used: int = 0  # in whole or in part, if the source tells
    start_known: bool = True


class CountedReason(Frozen, frozen=True):
    count: int
    reason: str
    first: str


@dataclass
class ReasonCounts:
    """How many rows each reason applied to, and where the first of them is."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, where: str, count: int = 1) -> None:
        self.counts[reason] += count
        self.firsts.setdefault(reason, where)

    def most_common(self) -> list[CountedReason]:
        return [CountedReason(n, why, self.firsts[why]) for why, n in self.counts.most_common()]


@dataclass
class ImportedHistory:
    runs: list[PastRun] = field(default_factory=list)
    end: Millis = 0  # the last moment that the source knows of
    skipped: ReasonCounts = field(default_factory=ReasonCounts)
    adjusted: ReasonCounts = field(default_factory=ReasonCounts)
    notes: list[str] = field(default_factory=list)
    host_gpus: int | None = None  # the GPUs of one host, if the source tells
    capacity: int | None = None  # the GPUs of the whole cluster, if the source tells
    cluster: ClusterFile | None = None  # Only Tenure's own journal has one.

    def skip_unreadable(self, line: int, fault: UnreadableRow) -> None:
        self.skipped.add(UNREADABLE, f"line {line}: {fault}")

    def check_mostly_readable(self, path: Path, remedy: str) -> None:
        unreadable = self.skipped.counts[UNREADABLE]
        rows = len(self.runs) + self.skipped.counts.total()
        if unreadable > MAX_UNREADABLE_FRACTION * rows:
            raise BadInput(
                f"{path}, {self.skipped.firsts[UNREADABLE]}. "
                f"In all, {unreadable:,} of {rows:,} rows cannot be read. {remedy}"
            )


@lru_cache(maxsize=1 << 16)  # The cache lets a million rows share one string.
def clean_name(text: str) -> str:
    """A name for a user or one level of a budget, which no spreadsheet takes for a formula."""
    text = unicodedata.normalize("NFC", text.strip())  # An accent can be stored in two ways.
    name = "".join(each if each.isprintable() and each != "/" else "_" for each in text)
    name = name[:MAX_NAME_LENGTH].strip() or UNKNOWN_NAME
    return f"_{name}" if name[0] in "=+-@" else name


@lru_cache(maxsize=1 << 16)
def clean_path(*texts: str) -> str:
    return "/".join(map(clean_name, texts))


def drop_duplicates(history: ImportedHistory) -> None:
    """Drop repeated rows, as dumps of adjoining months have, and sort the runs by job and start."""
    history.runs.sort(key=attrgetter("job"))
    groups = groupby(history.runs, attrgetter("job"))
    history.runs = [run for _, runs in groups for run in _distinct(history, list(runs))]


def _distinct(history: ImportedHistory, runs: list[PastRun]) -> Iterator[PastRun]:
    """The different runs under one id. If the id was given again, the later jobs are `ID#2`..."""
    last, uses = None, 0
    for run in sorted(runs, key=lambda run: (run.user, run.start, -run.end, run.budget)):
        if last and run.user == last.user and run.start < last.end:
            history.skipped.add(REPEATED, f"job {run.job}")
            continue
        if not last or run.user != last.user or run.submit > last.end + REQUEUED_WITHIN:
            uses += 1
        last = run
        yield run if uses == 1 else replace(run, job=f"{run.job}#{uses}")


def cut_to_period(history: ImportedHistory, options: ImportOptions) -> None:
    """Keep what ran between --since and --until. It works in place, as a copy might not fit."""
    since = -NEVER if options.since is None else options.since
    history.end = history.end if options.until is None else min(history.end, options.until)
    kept = 0
    for run in history.runs:
        if run.end <= since or run.start > history.end or run.start == options.until:
            history.skipped.add(OUTSIDE, f"job {run.job}")
            continue
        if run.submit < since and not (kept and history.runs[kept - 1].job == run.job):
            history.adjusted.add(BEGUN_BEFORE, f"job {run.job}")
        if run.end > history.end:
            history.adjusted.add(STILL_RUNNING, f"job {run.job}")
        history.runs[kept], kept = _clipped(run, since, history.end), kept + 1
    del history.runs[kept:]


def _clipped(run: PastRun, since: Millis, until: Millis) -> PastRun:
    if since <= run.submit and run.end <= until:
        return run
    start, end = max(run.start, since), min(run.end, until)
    work = run.work * (end - start) // max(1, run.end - run.start)
    return replace(run, submit=max(run.submit, since), start=start, end=end, work=work)


def merge_runs(history: ImportedHistory) -> list[PastRun]:
    """One entry for each job, in order of submission. The order of the rows makes no difference."""
    groups = groupby(history.runs, attrgetter("job"))
    jobs = [_merged(history, list(runs)) for _, runs in groups]
    # They are sorted by name already, so a stable sort by length puts job 9 before job 10.
    jobs.sort(key=lambda job: len(job.job))
    jobs.sort(key=attrgetter("submit"))
    return jobs


def _merged(history: ImportedHistory, runs: list[PastRun]) -> PastRun:
    first, last = runs[0], runs[-1]
    if first is last:
        return first
    history.adjusted.add(REQUEUED, f"job {first.job}")
    longest = max(runs, key=attrgetter("work"))  # Slurm gives a resized job a row for each size.
    return replace(first, end=last.end, work=sum(run.work for run in runs), gpus=longest.gpus)
