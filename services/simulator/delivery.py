"""GPU time in the scored period: what each budget was owed, what it held, and what did work."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import astuple

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, HOUR
from tenure.services.simulator.capacity import PoolRecord
from tenure.services.simulator.period import Hourly, Period
from tenure.services.simulator.schedule import JobRecord


class GpuTime(Frozen, frozen=True):
    """One budget's totals, in GPU-milliseconds."""

    owed: float
    delivered: float  # the part of `owed` that arrived at some time in the period
    delivered_daily: float  # the part that arrived on the same day
    held: float  # by budgeted runs
    unallocated: float  # held by the others
    wanted: float  # by all its jobs, from their submission to their end
    useful: float  # held, less restarts, stop delays and lost work


def gpu_times(pool: PoolRecord, period: Period) -> dict[str, GpuTime]:
    """By budget."""
    capacity, jobs = Hourly(period), defaultdict(list)
    for span in pool.capacity:
        capacity.add(*span)
    for job in pool.stints:
        jobs[job.row.budget].append(job)
    return {
        name: _gpu_time(jobs[name], share, capacity, period) for name, share in pool.shares.items()
    }


def total(times: Iterable[GpuTime]) -> GpuTime:
    return GpuTime(*map(sum, zip(*map(astuple, times), strict=True)))


def _gpu_time(jobs: list[JobRecord], share: float, capacity: Hourly, period: Period) -> GpuTime:
    """A budget is owed, hour by hour, the lesser of its share and what its budgeted jobs ask."""
    asked, held, asked_free, held_free, useful = (Hourly(period) for _ in range(5))
    for job in jobs:
        asks, holds = (asked, held) if job.row.min_runtime else (asked_free, held_free)
        asks.add(job.row.submit, period.end if job.ended is None else job.ended, job.gpus)
        for run in job.runs:
            holds.add(run.start, run.end, job.gpus)
            if job.keeps_work_of(run):
                useful.add(run.works_from, run.works_until, job.gpus)
    owed = {hour: min(ask, share * capacity.hours[hour]) for hour, ask in asked.hours.items()}
    owed_daily, held_daily = _daily(owed.items()), _daily(held.hours.items())
    return GpuTime(
        owed=sum(owed.values()),
        delivered=min(sum(owed.values()), held.total()),
        delivered_daily=sum(min(due, held_daily[day]) for day, due in owed_daily.items()),
        held=held.total(),
        unallocated=held_free.total(),
        wanted=asked.total() + asked_free.total(),
        useful=useful.total(),
    )


def _daily(hours: Iterable[tuple[int, float]]) -> dict[int, float]:
    days: dict[int, float] = defaultdict(float)
    for hour, amount in hours:
        days[hour * HOUR // DAY] += amount
    return days
