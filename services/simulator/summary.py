"""A schedule's figures, as summary.json holds them. Times are seconds; a null has no basis."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenure.projections.flow import Stability
from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import HOUR, seconds
from tenure.services.simulator import waits as w
from tenure.services.simulator.baselines.estimates import EstimateError
from tenure.services.simulator.bills import Bill, bills
from tenure.services.simulator.capacity import PoolRecord, gpu_time_in, most_at_once, pools_of
from tenure.services.simulator.delivery import GpuTime, gpu_times, total
from tenure.services.simulator.lost_work import LostWork, lost_work
from tenure.services.simulator.period import Period, scored_period
from tenure.services.simulator.schedule import JobRecord, Refused, Schedule
from tenure.services.simulator.starvation import Judgement, judge_schedule
from tenure.services.simulator.timeline import Timeline, timeline


class BudgetScore(Frozen, frozen=True):
    name: str
    share: float
    owed_gpu_hours: float
    held_gpu_hours: float
    delivery: float | None
    daily_delivery: float | None
    wait: w.Spread


class PoolScore(Frozen, frozen=True):
    name: str
    gpus: int  # the most at once
    gpu_hours: float
    demand_over_capacity: float | None
    occupancy: float | None
    goodput: float | None
    unallocated_part: float | None
    delivery: float | None
    delivery_worst_budget: float | None
    daily_delivery: float | None
    daily_delivery_worst_budget: float | None
    budgets: list[BudgetScore]


class Capped(Frozen, frozen=True):
    """A budget's jobs that a cap held back at some time, and what held back the first."""

    budget: str
    jobs: int
    reason: str


class FaultScore(Frozen, frozen=True):
    """Faults of one host that overlap count as one, of the worst kind before it was empty."""

    degraded: int
    dead: int
    time_to_empty: w.Spread  # of the degraded, where `jobs` counts hosts
    runs_lost: int
    promises_ended: int
    out_of_service: float | None  # the part of all GPU time in the scored period, once empty


class Summary(Frozen, frozen=True):
    """Counts, `gpu_hours` and promises cover the whole trace; all else, the scored period."""

    label: str
    policy: str
    verdict: Stability
    gpus: int  # the most at once
    stop_delay: float
    restart_cost: float

    jobs: int
    finished: int
    withdrawn: int
    refused: list[Refused]
    stuck: list[str]
    why_stuck: str
    capped: list[Capped]
    fractions_rounded_up: int
    preemptions: int
    gpu_hours: LostWork

    promises: int
    promises_broken: int
    promises_withdrawn: int
    promises_ended: int
    promised_ahead: w.Spread

    scored: str
    scored_from: float
    scored_until: float
    demand_over_capacity: float | None
    occupancy: float | None
    goodput: float | None
    unallocated_part: float | None
    delivery: float | None
    delivery_worst_budget: float | None
    daily_delivery: float | None
    daily_delivery_worst_budget: float | None
    preemptions_per_job: float | None
    waiting_gangs_promised: float | None
    wait: w.Spread
    wait_debug: w.Spread
    wait_unallocated: w.Spread
    wait_by_width: dict[str, w.Spread]
    stretch: float | None
    stretch_by_width: dict[str, float | None]
    budgets: list[BudgetScore]
    starvation: Judgement
    timeline: Timeline
    pools: list[PoolScore]  # if several had GPUs
    tiers: list[Bill]
    boot_delay: float
    ignored: Sequence[str] = ()  # what the files ask for, and this policy knows nothing of
    faults: FaultScore | None = None
    estimates: EstimateError | None = None  # for a policy that is told durations


Figures = dict[str, Any]  # some of a summary's fields


def summarize(cluster: ClusterFile, schedule: Schedule, policy: str) -> Summary:
    jobs, period = schedule.jobs, scored_period(schedule.jobs)
    pools, judgement = pools_of(cluster, schedule), judge_schedule(schedule, cluster=cluster)
    stints = [stint for pool in pools for stint in pool.stints]
    capacity = [span for pool in pools for span in pool.capacity]
    offered = gpu_time_in(capacity, period.start, period.end)
    unallocated = (j for j in jobs if not j.row.min_runtime and j.row.submit >= period.start)
    by_budget = _grouped(jobs, lambda job: job.row.budget)
    by_pool = {pool.name: gpu_times(pool, period) for pool in pools}
    shares = _mean_shares(pools, period)
    times = {name: total(each[name] for each in by_pool.values()) for name in shares}
    with_gpus = [pool for pool in pools if most_at_once(pool.capacity)]
    return Summary(
        label=policy,
        policy=policy,
        verdict=judgement.verdict,
        gpus=most_at_once(capacity),
        stop_delay=seconds(schedule.costs.stop_delay),
        restart_cost=seconds(schedule.costs.restart_cost),
        scored=period.description,
        scored_from=seconds(period.start),
        scored_until=seconds(period.end),
        **_counts(schedule),
        gpu_hours=lost_work(stints),
        capped=[each for name in shares if (each := _capped(name, by_budget[name]))],
        **_promises(jobs),
        **_use(list(times.values()), offered),
        **_waits(_scored(jobs, period), _widest_host(cluster)),
        wait_unallocated=w.waits(unallocated),
        budgets=[
            _budget(name, share, times[name], _scored(by_budget[name], period))
            for name, share in shares.items()
        ],
        starvation=judgement,
        timeline=timeline(stints, capacity, period),
        pools=[_pool(pool, by_pool[pool.name], period) for pool in with_gpus if with_gpus[1:]],
        tiers=bills(cluster.config, schedule),
        boot_delay=seconds(schedule.costs.boot_delay),
        faults=_faults(cluster, schedule, period, offered) if schedule.outages else None,
    )


def _mean_shares(pools: list[PoolRecord], period: Period) -> dict[str, float]:
    """Each pool's share counts by the GPU time that the pool had."""
    sizes = [gpu_time_in(pool.capacity, period.start, period.end) for pool in pools]
    sizes = sizes if any(sizes) else [1] * len(pools)
    parts = [(pool, size / sum(sizes)) for pool, size in zip(pools, sizes, strict=True)]
    return {name: sum(pool.shares[name] * part for pool, part in parts) for name in pools[0].shares}


def _pool(pool: PoolRecord, times: dict[str, GpuTime], period: Period) -> PoolScore:
    offered = gpu_time_in(pool.capacity, period.start, period.end)
    firsts = {stint.id: stint for stint in reversed(pool.stints)}
    scored = _grouped(_scored(list(firsts.values()), period), lambda job: job.row.budget)
    return PoolScore(
        name=pool.name,
        gpus=most_at_once(pool.capacity),
        gpu_hours=round(offered / HOUR, 2),
        **_use(list(times.values()), offered),
        budgets=[_budget(name, pool.shares[name], times[name], scored[name]) for name in times],
    )


def _widest_host(cluster: ClusterFile) -> int:
    grown = (tier.host for pool in cluster.config.pools for tier in pool.tiers)
    return max((host.gpus for host in (*cluster.hosts, *grown)), default=0)


def _capped(budget: str, jobs: list[JobRecord]) -> Capped | None:
    reasons = [job.capped for job in jobs if job.capped]
    return Capped(budget, len(reasons), reasons[0]) if reasons else None


def _counts(schedule: Schedule) -> Figures:
    jobs = schedule.jobs
    return {
        "jobs": len(jobs) + len(schedule.refused),
        "finished": sum(job.ended is not None and bool(job.runs) for job in jobs),
        "withdrawn": sum(job.ended is not None and not job.runs for job in jobs),
        "refused": schedule.refused,
        "stuck": [job.row.name for job in schedule.stuck],
        "why_stuck": schedule.why_stuck,
        "fractions_rounded_up": sum(job.row.gpus < job.gpus == 1 for job in jobs),
        "preemptions": _preemptions(jobs),
    }


def _promises(jobs: list[JobRecord]) -> Figures:
    made = [promise for job in jobs for promise in job.promises]
    binding = [promise for promise in made if promise.binds]
    return {
        "promises": len(binding),
        "promises_broken": sum(w.broken_promises(job) for job in jobs if job.promises),
        "promises_withdrawn": sum(promise.withdrawn for promise in made),
        "promises_ended": sum(promise.faulted for promise in made),
        "promised_ahead": w.spread(seconds(each.start_by - each.made) for each in binding),
    }


def _faults(cluster: ClusterFile, schedule: Schedule, period: Period, offered: float) -> FaultScore:
    gpus, outages = {host.name: host.gpus for host in cluster.hosts}, schedule.outages
    degraded = [outage for outage in outages if outage.kind is Condition.DEGRADED]
    out = sum(
        gpus[outage.host] * max(0, min(outage.back, period.end) - max(outage.empty, period.start))
        for outage in outages
        if outage.empty is not None and outage.back is not None
    )
    return FaultScore(
        degraded=len(degraded),
        dead=len(outages) - len(degraded),
        time_to_empty=w.spread(
            math.inf if each.empty is None else seconds(each.empty - each.start)
            for each in degraded
        ),
        runs_lost=sum(run.outcome is Outcome.LOST for job in schedule.jobs for run in job.runs),
        promises_ended=sum(promise.faulted for job in schedule.jobs for promise in job.promises),
        out_of_service=_part(out, offered),
    )


def _use(times: list[GpuTime], offered: float) -> Figures:
    owed, unallocated = sum(t.owed for t in times), sum(t.unallocated for t in times)
    occupied = sum(t.held for t in times) + unallocated
    return {
        "demand_over_capacity": _part(sum(t.wanted for t in times), offered, digits=2),
        "occupancy": _part(occupied, offered),
        "goodput": _part(sum(t.useful for t in times), offered),
        "unallocated_part": _part(unallocated, occupied),
        "delivery": _part(sum(t.delivered for t in times), owed),
        "delivery_worst_budget": _least(_part(t.delivered, t.owed) for t in times),
        "daily_delivery": _part(sum(t.delivered_daily for t in times), owed),
        "daily_delivery_worst_budget": _least(_part(t.delivered_daily, t.owed) for t in times),
    }


def _waits(scored: list[JobRecord], widest_host: int) -> Figures:
    by_width = _grouped(scored, w.width_class)
    wide = (job for job in scored if job.gpus > widest_host or job.row.wishes.needs.hosts > 1)
    gangs = [job for job in wide if w.waited(job)]
    return {
        "preemptions_per_job": _part(_preemptions(scored), len(scored), digits=3),
        "waiting_gangs_promised": _part(sum(map(w.was_promised, gangs)), len(gangs)),
        "wait": w.waits(scored),
        "wait_debug": w.waits(filter(w.is_debug, scored)),
        "wait_by_width": {name: w.waits(by_width[name]) for name in w.WIDTHS},
        "stretch": w.stretch(scored),
        "stretch_by_width": {name: w.stretch(by_width[name]) for name in w.WIDTHS},
    }


def _scored(jobs: list[JobRecord], period: Period) -> list[JobRecord]:
    """The jobs whose waits count: budgeted, and submitted after the warm-up."""
    return [job for job in jobs if job.row.min_runtime and job.row.submit >= period.start]


def _budget(name: str, share: float, time: GpuTime, scored: list[JobRecord]) -> BudgetScore:
    return BudgetScore(
        name=name,
        share=share,
        owed_gpu_hours=round(time.owed / HOUR, 2),
        held_gpu_hours=round(time.held / HOUR, 2),
        delivery=_part(time.delivered, time.owed),
        daily_delivery=_part(time.delivered_daily, time.owed),
        wait=w.waits(scored),
    )


def _grouped(jobs: list[JobRecord], key: Callable[[JobRecord], str]) -> dict[str, list[JobRecord]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return groups


def _preemptions(jobs: list[JobRecord]) -> int:
    return sum(run.outcome is Outcome.PREEMPTED for job in jobs for run in job.runs)


def _part(amount: float, whole: float, digits: int = 4) -> float | None:
    return round(amount / whole, digits) if whole else None


def _least(figures: Iterable[float | None]) -> float | None:
    return min((figure for figure in figures if figure is not None), default=None)
