"""A schedule's GPU time in the scored period, as the definitions in `metrics` take it."""

from collections import defaultdict
from collections.abc import Iterable

from tenure.projections.metrics.delivery import Demand, GpuTime, owed_for, owed_parts, settle
from tenure.projections.metrics.tally import Grid, Tally
from tenure.schemas.units import HOUR
from tenure.services.simulator.schedule import JobRecord
from tenure.services.simulator.scoring.capacity import PoolRecord, Span, gpu_time_in
from tenure.services.simulator.scoring.period import Period


def gpu_times(pool: PoolRecord, period: Period) -> dict[str, GpuTime]:
    """By budget."""
    healthy, jobs = Tally(Grid(period.start, period.end)), defaultdict(list)
    for span in pool.healthy:
        healthy.add(*span)
    for job in pool.stints:
        jobs[job.row.budget].append(job)
    return {name: _gpu_time(jobs[name], share, healthy) for name, share in pool.shares.items()}


def useful_time(jobs: Iterable[JobRecord], period: Period) -> float:
    """What was held, less restarts, stop delays and lost work."""
    runs = ((job, run) for job in jobs for run in job.runs if job.keeps_work_of(run))
    spans = (Span(run.works_from, run.works_until, job.gpus) for job, run in runs)
    return gpu_time_in(spans, period.start, period.end)


def _gpu_time(jobs: list[JobRecord], share: float, healthy: Tally) -> GpuTime:
    grid = healthy.grid
    demand = asked, held, asked_free, held_free = Demand.none(grid)
    for job in jobs:
        asks, holds = (asked, held) if job.row.min_runtime else (asked_free, held_free)
        asks.add(job.row.submit, grid.end if job.ended is None else job.ended, job.gpus)
        for run in job.runs:
            holds.add(run.start, run.end, job.gpus)
    parts = owed_parts(asked, lambda start, _: share * healthy.slots[(start - grid.start) // HOUR])
    return settle(demand, owed_for(asked, parts))
