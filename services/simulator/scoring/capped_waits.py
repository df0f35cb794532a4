"""Finds the jobs that a cap held back at some time, but whose long wait the cap does not explain.

Waits are examined in periods of `LONG_WAIT`, one of which starts every day.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tenure.schemas.config.cluster import Caps, Config, QueueOrder, is_within
from tenure.schemas.units import DAY, Millis
from tenure.services.simulator.schedule import Schedule, ScheduledJob
from tenure.services.simulator.scoring.capacity import ROUNDING, GpuSpan, gpu_time_in, peak_of

LONG_WAIT = 2 * DAY
FAIR_TURNS = 0.25  # A budget or user has its turns if it holds this much of another's, by weight.


class Wait(NamedTuple):
    """`order` is the job's place in the order of submission."""

    start: Millis
    order: int
    end: Millis
    job: ScheduledJob


class Held(NamedTuple):
    order: int
    job: ScheduledJob
    span: GpuSpan


class CappedWaits(NamedTuple):
    """`had_room` has the order of each job that waited long while its caps had room for it.

    In `passed_over` the room went to later jobs. It has only the first of jobs that are alike.
    """

    had_room: set[int]
    passed_over: list[Wait]


def examine_capped_waits(config: Config, schedule: Schedule) -> CappedWaits:
    found, waits = CappedWaits(set(), []), sorted(_long_waits(schedule))
    days = range(waits[0].start, max(wait.end for wait in waits), DAY) if waits else ()
    for start in days:
        alike: dict[object, list[Wait]] = {}
        for wait in waits:
            if wait.start <= start and start + LONG_WAIT <= wait.end:
                row = wait.job.row
                key = row.budget, row.user, wait.job.gpus, row.min_runtime, row.options.priority
                alike.setdefault(key, []).append(wait)
        if not alike:
            continue
        period = _Period(config, schedule, start)
        for each in alike.values():
            if period.left_room_for(each[0].job):
                found.had_room.update(wait.order for wait in each)
            elif period.passed_over(each[0]):
                found.had_room.add(each[0].order)
                found.passed_over.append(each[0])
    return found


def _long_waits(schedule: Schedule) -> Iterator[Wait]:
    last = max((job.runs[-1].end for job in schedule.jobs if job.runs), default=0)
    for order, job in enumerate(schedule.jobs):
        if job.capped and job.gpus:
            starts = (job.row.submit, *(run.end for run in job.runs))
            ends = (*(run.start for run in job.runs), last if job.ended is None else job.ended)
            for start, end in zip(starts, ends, strict=True):
                if end - start >= LONG_WAIT:
                    yield Wait(start, order, end, job)


class _Period:
    """What budgeted jobs held for `LONG_WAIT` from `start`. Caps do not count any others."""

    def __init__(self, config: Config, schedule: Schedule, start: Millis) -> None:
        self._config, self._start, self._end = config, start, start + LONG_WAIT
        self._weights = {budget.name: budget.weight for budget in config.budgets}
        self._held = [
            Held(order, job, GpuSpan(max(run.start, start), min(run.end, self._end), job.gpus))
            for order, job in enumerate(schedule.jobs)
            for run in job.runs
            if job.row.min_runtime and run.start < self._end and start < run.end
        ]
        # Turns even out only over the policy's window, so a shorter time would misjudge them.
        since = self._end - max(LONG_WAIT, config.policy.window)
        self._gpu_time = _gpu_time_by_owner(schedule, since, self._end)

    def left_room_for(self, job: ScheduledJob) -> bool:
        """Whether no cap was in its way. One period cannot show that of GPU-hours or money."""
        has_hours = any(caps.max_gpu_hours is not None for _, caps in self._caps_over(job))
        has_money = any(pool.spending_cap is not None for pool in self._config.pools)
        return not (has_hours or has_money) and self._fits(job, self._held)

    def passed_over(self, wait: Wait) -> bool:
        """Whether it fitted beside the jobs ahead, and later ones took enough for a run of it."""
        job, over = wait.job, self._caps_over(wait.job)
        ahead = [each for each in self._held if self._is_ahead(each, wait)]
        if not over or not self._fits(job, ahead):
            return False
        # The jobs outside a cap on GPU-hours use none of its hours, so they prove nothing.
        hours = [name for name, caps in over if caps.max_gpu_hours is not None]
        scope = hours[-1] if hours else over[0][0]
        passing = [
            each
            for each in self._held
            if is_within(each.job.row.budget, scope)
            and not (self._is_ahead(each, wait) or self._took_turns(job, each.job))
        ]
        taken = gpu_time_in((each.span for each in passing), self._start, self._end)
        return taken >= job.gpus * min(job.row.min_runtime, LONG_WAIT)

    def _caps_over(self, job: ScheduledJob) -> list[tuple[str, Caps]]:
        """The caps on GPUs and GPU-hours, outermost first."""
        return [
            (budget.name, caps)
            for budget in sorted(self._config.budgets, key=lambda budget: budget.name)
            if (caps := budget.caps)
            and (caps.max_gpus, caps.max_gpu_hours) != (None, None)
            and is_within(job.row.budget, budget.name)
        ]

    def _fits(self, job: ScheduledJob, beside: list[Held]) -> bool:
        return all(
            peak_of([each.span for each in beside if is_within(each.job.row.budget, name)])
            <= caps.max_gpus - job.gpus + ROUNDING
            for name, caps in self._caps_over(job)
            if caps.max_gpus is not None
        )

    def _is_ahead(self, held: Held, wait: Wait) -> bool:
        theirs, ours = held.job.row, wait.job.row
        if theirs.budget == ours.budget and theirs.options.priority > ours.options.priority:
            by_priority = self._config.orders()[ours.budget] is QueueOrder.PRIORITY
            if by_priority or theirs.user == ours.user:
                return True
        return (theirs.submit, held.order) < (wait.start, wait.order)

    def _took_turns(self, job: ScheduledJob, other: ScheduledJob) -> bool:
        """Whether its budget or user had its turns, at the level where the two jobs part."""
        ours, theirs = _path(job), _path(other)
        for depth in range(1, len(ours) + 1):
            if (us := ours[:depth]) != (them := theirs[:depth]):
                are_users = depth == len(ours)
                mine, its = (1 if are_users else self._weights["/".join(p)] for p in (us, them))
                return self._gpu_time[us] * its >= FAIR_TURNS * self._gpu_time[them] * mine
        return False


def _gpu_time_by_owner(schedule: Schedule, start: Millis, end: Millis) -> Counter[tuple[str, ...]]:
    """Of each budget, and of each user in one."""
    found = Counter[tuple[str, ...]]()
    for job in (job for job in schedule.jobs if job.row.min_runtime):
        spans = (GpuSpan(run.start, run.end, job.gpus) for run in job.runs)
        if gpu_time := round(gpu_time_in(spans, start, end)):
            path = _path(job)
            found.update({path[: n + 1]: gpu_time for n in range(len(path))})
    return found


def _path(job: ScheduledJob) -> tuple[str, ...]:
    return (*job.row.budget.split("/"), job.row.user)
