"""From a history's runs to its jobs: each run once, inside the period, and joined with its own."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from tenure.schemas.units import HOUR, NEVER, Millis
from tenure.services.importer.choices import Choices
from tenure.services.importer.history import STILL_RUNNING, History, PastRun

REQUEUED_WITHIN = HOUR  # An id that is submitted later than this after its end has been used anew.

REPEATED = "a repeat of another row"
OUTSIDE = "ran outside --since and --until"
BEGUN_BEFORE = "submitted before --since: taken to arrive then, with the work that was left"
REQUEUED = "ran more than once: the work of all runs counts"


def drop_repeats(history: History) -> None:
    """Dumps of adjoining months share jobs. This leaves a job's runs together and in order."""
    history.runs.sort(key=attrgetter("job"))
    groups = groupby(history.runs, attrgetter("job"))
    history.runs = [run for _, runs in groups for run in _distinct(history, list(runs))]


def _distinct(history: History, runs: list[PastRun]) -> Iterator[PastRun]:
    last, uses = None, 0
    for run in sorted(runs, key=lambda run: (run.user, run.start, -run.end, run.budget)):
        if last and run.user == last.user and run.start < last.end:
            history.skipped.add(REPEATED, f"job {run.job}")
            continue
        if not last or run.user != last.user or run.submit > last.end + REQUEUED_WITHIN:
            uses += 1
        last = run
        yield run if uses == 1 else replace(run, job=f"{run.job}#{uses}")


def cut_to_period(history: History, choices: Choices) -> None:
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


def jobs_of(history: History) -> list[PastRun]:
    """In order of submission, and in the same order however the rows were sorted."""
    groups = groupby(history.runs, attrgetter("job"))
    jobs = [_joined(history, list(runs)) for _, runs in groups]
    jobs.sort(key=lambda job: len(job.job))  # They are by name already, so now 9 is before 10.
    jobs.sort(key=attrgetter("submit"))
    return jobs


def _joined(history: History, runs: list[PastRun]) -> PastRun:
    first, last = runs[0], runs[-1]
    if first is last:
        return first
    history.adjusted.add(REQUEUED, f"job {first.job}")
    longest = max(runs, key=attrgetter("work"))  # Slurm gives a resized job a row for each size.
    return replace(first, end=last.end, work=sum(run.work for run in runs), gpus=longest.gpus)
