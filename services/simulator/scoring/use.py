"""What became of the GPUs in the scored period: of all, of one pool, and for one budget."""

from collections.abc import Iterable
from typing import Any

from tenure.projections.metrics import ratios
from tenure.projections.metrics.delivery import GpuTime, total
from tenure.projections.metrics.ratios import gpu_hours, part
from tenure.schemas.frozen import Frozen
from tenure.schemas.report import Spread
from tenure.services.simulator.schedule import JobRecord
from tenure.services.simulator.scoring import waits as w
from tenure.services.simulator.scoring.capacity import PoolRecord, gpu_time_in, most_at_once
from tenure.services.simulator.scoring.delivery import useful_time
from tenure.services.simulator.scoring.period import Period, scored_jobs


class BudgetScore(Frozen, frozen=True):
    name: str
    share: float
    owed_gpu_hours: float
    held_gpu_hours: float
    delivery: float | None
    daily_delivery: float | None
    wait: Spread


class Use(Frozen, frozen=True, kw_only=True):
    """The figures that a whole cluster has, and each of its pools."""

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


class PoolScore(Use, frozen=True):
    name: str
    gpus: int  # the most at once
    gpu_hours: float


def score_pool(pool: PoolRecord, times: dict[str, GpuTime], period: Period) -> PoolScore:
    offered = gpu_time_in(pool.capacity, period.start, period.end)
    firsts = {stint.id: stint for stint in reversed(pool.stints)}
    scored = w.grouped(scored_jobs(list(firsts.values()), period), lambda job: job.row.budget)
    return PoolScore(
        name=pool.name,
        gpus=most_at_once(pool.capacity),
        gpu_hours=gpu_hours(offered),
        **use_figures([pool], list(times.values()), period),
        budgets=[
            score_budget(name, pool.shares[name], times[name], scored[name]) for name in times
        ],
    )


def use_figures(pools: list[PoolRecord], times: list[GpuTime], period: Period) -> dict[str, Any]:
    """`times` has each budget's."""
    owned = sum(gpu_time_in(pool.capacity, period.start, period.end) for pool in pools)
    healthy = sum(gpu_time_in(pool.healthy, period.start, period.end) for pool in pools)
    whole = total(times)
    return {
        "availability": ratios.availability(healthy, owned),
        "demand_over_capacity": part(whole.wanted, owned, digits=2),
        "occupancy": ratios.occupancy(whole, healthy),
        "goodput": part(sum(useful_time(pool.stints, period) for pool in pools), owned),
        "unallocated_part": ratios.unallocated_part(whole),
        "delivery": ratios.delivery(whole),
        "delivery_worst_budget": _least(map(ratios.delivery, times)),
        "daily_delivery": ratios.daily_delivery(whole),
        "daily_delivery_worst_budget": _least(map(ratios.daily_delivery, times)),
    }


def score_budget(name: str, share: float, time: GpuTime, scored: list[JobRecord]) -> BudgetScore:
    return BudgetScore(
        name=name,
        share=share,
        owed_gpu_hours=gpu_hours(time.owed),
        held_gpu_hours=gpu_hours(time.held),
        delivery=ratios.delivery(time),
        daily_delivery=ratios.daily_delivery(time),
        wait=w.waits(scored),
    )


def mean_shares(pools: list[PoolRecord], period: Period) -> dict[str, float]:
    """Each pool's share counts by the GPU time that the pool had."""
    sizes = [gpu_time_in(pool.capacity, period.start, period.end) for pool in pools]
    sizes = sizes if any(sizes) else [1] * len(pools)
    parts = [(pool, size / sum(sizes)) for pool, size in zip(pools, sizes, strict=True)]
    return {name: sum(pool.shares[name] * size for pool, size in parts) for name in pools[0].shares}


def _least(figures: Iterable[float | None]) -> float | None:
    return min((figure for figure in figures if figure is not None), default=None)
