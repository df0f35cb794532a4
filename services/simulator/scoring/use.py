"""How the GPUs were used in the scored period, and how long jobs waited, in seconds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenure.projections.accounting import ratios
from tenure.projections.accounting.gpu_time import (
    Demand,
    GpuTime,
    GpuTimeSlots,
    Grid,
    gpu_time_of,
    owed_for,
    owed_fractions,
    total,
)
from tenure.projections.accounting.ratios import gpu_hours, ratio
from tenure.projections.accounting.waits import DEBUG, NEVER_STARTED, classes_of, spread
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.reports import Spread
from tenure.schemas.units import HOUR, seconds
from tenure.services.simulator.schedule import ScheduledJob
from tenure.services.simulator.scoring.capacity import (
    GpuSpan,
    PoolRecord,
    ScoredPeriod,
    gpu_time_in,
    most_at_once,
    scored_jobs,
)


class BudgetScore(Frozen, frozen=True):
    name: str
    share: float
    owed_gpu_hours: float
    held_gpu_hours: float
    delivery: float | None
    daily_delivery: float | None
    wait: Spread


class UseScore(Frozen, frozen=True, kw_only=True):
    """The figures that both the whole cluster and each of its pools have."""

    availability: float | None
    demand_over_capacity: float | None
    occupancy: float | None
    goodput: float | None
    unallocated_part: float | None
    delivery: float | None
    delivery_worst_budget: float | None
    daily_delivery: float | None
    daily_delivery_worst_budget: float | None
    budgets: list[BudgetScore]


class PoolScore(UseScore, frozen=True):
    name: str
    gpus: int  # the most at once
    gpu_hours: float


def score_pool(pool: PoolRecord, times: dict[str, GpuTime], period: ScoredPeriod) -> PoolScore:
    offered = gpu_time_in(pool.capacity, period.start, period.end)
    first_segments = {segment.id: segment for segment in reversed(pool.segments)}
    scored = grouped(scored_jobs(list(first_segments.values()), period), lambda job: job.row.budget)
    return PoolScore(
        name=pool.name,
        gpus=most_at_once(pool.capacity),
        gpu_hours=gpu_hours(offered),
        **figures([pool], list(times.values()), period),
        budgets=[score_budget(b, share, times[b], scored[b]) for b, share in pool.shares.items()],
    )


def figures(pools: list[PoolRecord], times: list[GpuTime], period: ScoredPeriod) -> dict[str, Any]:
    """The fields of `UseScore` but `budgets`. `times` has each budget's GPU time."""
    owned = sum(gpu_time_in(pool.capacity, period.start, period.end) for pool in pools)
    healthy = sum(gpu_time_in(pool.healthy, period.start, period.end) for pool in pools)
    whole = total(times)
    return {
        "availability": ratios.availability(healthy, owned),
        "demand_over_capacity": ratio(whole.wanted, owned, digits=2),
        "occupancy": ratios.occupancy(whole, healthy),
        "goodput": ratio(sum(useful_time(pool.segments, period) for pool in pools), owned),
        "unallocated_part": ratios.unallocated_part(whole),
        "delivery": ratios.delivery(whole),
        "delivery_worst_budget": _least(map(ratios.delivery, times)),
        "daily_delivery": ratios.daily_delivery(whole),
        "daily_delivery_worst_budget": _least(map(ratios.daily_delivery, times)),
    }


def score_budget(name: str, share: float, time: GpuTime, scored: list[ScheduledJob]) -> BudgetScore:
    return BudgetScore(
        name=name,
        share=share,
        owed_gpu_hours=gpu_hours(time.owed),
        held_gpu_hours=gpu_hours(time.held),
        delivery=ratios.delivery(time),
        daily_delivery=ratios.daily_delivery(time),
        wait=first_waits(scored),
    )


def mean_shares(pools: list[PoolRecord], period: ScoredPeriod) -> dict[str, float]:
    """Each budget's share of all pools, weighted by the GPU time that each pool had."""
    sizes = [gpu_time_in(pool.capacity, period.start, period.end) for pool in pools]
    sizes = sizes if any(sizes) else [1] * len(pools)
    parts = [(pool, size / sum(sizes)) for pool, size in zip(pools, sizes, strict=True)]
    return {name: sum(pool.shares[name] * size for pool, size in parts) for name in pools[0].shares}


def _least(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


def gpu_times(pool: PoolRecord, period: ScoredPeriod) -> dict[str, GpuTime]:
    """Each budget's GPU time in a pool, by the same definitions as a live report."""
    healthy = GpuTimeSlots(Grid(period.start, period.end))
    for span in pool.healthy:
        healthy.add(*span)
    jobs = grouped(pool.segments, lambda job: job.row.budget)
    return {name: _gpu_time(jobs[name], share, healthy) for name, share in pool.shares.items()}


def useful_time(jobs: Iterable[ScheduledJob], period: ScoredPeriod) -> float:
    """The GPU time that was held, less restarts, stop delays and lost work."""
    runs = ((job, run) for job in jobs for run in job.runs)
    spans = (GpuSpan(run.works_from, run.works_until - run.lost, job.gpus) for job, run in runs)
    return gpu_time_in(spans, period.start, period.end)


def _gpu_time(jobs: list[ScheduledJob], share: float, healthy: GpuTimeSlots) -> GpuTime:
    grid = healthy.grid
    demand = asked, held, *unallocated = Demand.none(grid)
    for job in jobs:
        asks, holds = (asked, held) if job.row.min_runtime else unallocated
        asks.add(job.row.submit, grid.end if job.ended is None else job.ended, job.gpus)
        for run in job.runs:
            holds.add(run.start, run.end, job.gpus)
    parts = owed_fractions(
        asked, lambda start, _: share * healthy.slots[(start - grid.start) // HOUR]
    )
    return gpu_time_of(demand, owed_for(asked, parts))


def grouped(
    jobs: list[ScheduledJob], key: Callable[[ScheduledJob], str]
) -> dict[str, list[ScheduledJob]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return groups


def first_waits(jobs: Iterable[ScheduledJob]) -> Spread:
    """The waits from submission to the first start."""
    return spread(
        seconds(job.runs[0].start - job.row.submit) if job.runs else NEVER_STARTED for job in jobs
    )


def stretch(jobs: Sequence[ScheduledJob]) -> float | None:
    """Time from submission to the end, over the work: it counts waits after preemptions too."""
    jobs = [job for job in jobs if not job.is_held]
    spans = [job.ended - job.row.submit for job in jobs if job.ended is not None]
    work = sum(job.row.duration for job in jobs)
    return round(sum(spans) / work, 2) if work and len(spans) == len(jobs) else None


def is_debug(job: ScheduledJob) -> bool:
    return DEBUG in classes_of(job.gpus, job.row.min_runtime)


def waited(job: ScheduledJob) -> bool:
    return not job.runs or job.runs[0].start > job.row.submit
