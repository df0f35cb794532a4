"""A schedule's figures, as summary.json holds them. Times are seconds; a null has no basis."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenure.projections.flow import Stability
from tenure.projections.metrics import ratios
from tenure.projections.metrics.delivery import GpuTime, total
from tenure.projections.metrics.protection import protection_of
from tenure.projections.metrics.ratios import gpu_hours, part
from tenure.projections.metrics.waits import WIDTHS, spread, width_class
from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.jobs import Outcome
from tenure.schemas.report import Repairs, Spread
from tenure.schemas.units import seconds
from tenure.services.simulator import waits as w
from tenure.services.simulator.baselines.estimates import EstimateError
from tenure.services.simulator.bills import Bill, bills
from tenure.services.simulator.capacity import PoolRecord, gpu_time_in, most_at_once, pools_of
from tenure.services.simulator.delivery import gpu_times, useful_time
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
    wait: Spread


class PoolScore(Frozen, frozen=True):
    name: str
    gpus: int  # the most at once
    gpu_hours: float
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


class Capped(Frozen, frozen=True):
    """A budget's jobs that a cap held back at some time, and what held back the first."""

    budget: str
    jobs: int
    reason: str


class FaultScore(Frozen, frozen=True):
    """Faults of one host that overlap count as one, of the worst kind before it was empty."""

    degraded: int
    dead: int
    time_to_empty: Spread  # of the degraded, where `jobs` counts hosts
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
    promised_ahead: Spread

    scored: str
    scored_from: float
    scored_until: float
    availability: float | None
    demand_over_capacity: float | None
    occupancy: float | None
    goodput: float | None
    unallocated_part: float | None
    delivery: float | None
    delivery_worst_budget: float | None
    daily_delivery: float | None
    daily_delivery_worst_budget: float | None
    protection_declared_gpu_hours: float
    protection_used_gpu_hours: float
    repairs: Repairs
    preemptions_per_job: float | None
    waiting_gangs_promised: float | None
    wait: Spread
    wait_debug: Spread
    wait_unallocated: Spread
    wait_by_width: dict[str, Spread]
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
    healthy = [span for pool in pools for span in pool.healthy]
    out = offered - gpu_time_in(healthy, period.start, period.end)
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
        **_use(pools, list(times.values()), period),
        **_protection(jobs, period),
        repairs=_repairs(schedule, period),
        **_waits(_scored(jobs, period), _widest_host(cluster)),
        wait_unallocated=w.waits(unallocated),
        budgets=[
            _budget(name, share, times[name], _scored(by_budget[name], period))
            for name, share in shares.items()
        ],
        starvation=judgement,
        timeline=timeline(stints, healthy, period),
        pools=[_pool(pool, by_pool[pool.name], period) for pool in with_gpus if with_gpus[1:]],
        tiers=bills(cluster.config, schedule),
        boot_delay=seconds(schedule.costs.boot_delay),
        faults=_faults(schedule, part(out, offered)) if schedule.outages else None,
    )


def _mean_shares(pools: list[PoolRecord], period: Period) -> dict[str, float]:
    """Each pool's share counts by the GPU time that the pool had."""
    sizes = [gpu_time_in(pool.capacity, period.start, period.end) for pool in pools]
    sizes = sizes if any(sizes) else [1] * len(pools)
    parts = [(pool, size / sum(sizes)) for pool, size in zip(pools, sizes, strict=True)]
    return {name: sum(pool.shares[name] * size for pool, size in parts) for name in pools[0].shares}


def _pool(pool: PoolRecord, times: dict[str, GpuTime], period: Period) -> PoolScore:
    offered = gpu_time_in(pool.capacity, period.start, period.end)
    firsts = {stint.id: stint for stint in reversed(pool.stints)}
    scored = _grouped(_scored(list(firsts.values()), period), lambda job: job.row.budget)
    return PoolScore(
        name=pool.name,
        gpus=most_at_once(pool.capacity),
        gpu_hours=gpu_hours(offered),
        **_use([pool], list(times.values()), period),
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
        "promised_ahead": spread(seconds(each.start_by - each.made) for each in binding),
    }


def _faults(schedule: Schedule, out_of_service: float | None) -> FaultScore:
    outages = schedule.outages
    degraded = [outage for outage in outages if outage.kind is Condition.DEGRADED]
    return FaultScore(
        degraded=len(degraded),
        dead=len(outages) - len(degraded),
        time_to_empty=spread(
            math.inf if each.empty is None else seconds(each.empty - each.start)
            for each in degraded
        ),
        runs_lost=sum(run.outcome is Outcome.LOST for job in schedule.jobs for run in job.runs),
        promises_ended=sum(promise.faulted for job in schedule.jobs for promise in job.promises),
        out_of_service=out_of_service,
    )


def _use(pools: list[PoolRecord], times: list[GpuTime], period: Period) -> Figures:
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


def _protection(jobs: list[JobRecord], period: Period) -> Figures:
    ended = [
        protection_of(run.members, job.row.min_runtime, run.end - run.start)
        for job in jobs
        for run in job.runs
        if job.gpus and period.start <= run.end < period.end
    ]
    return {
        "protection_declared_gpu_hours": gpu_hours(sum(each.declared for each in ended)),
        "protection_used_gpu_hours": gpu_hours(sum(each.used for each in ended)),
    }


def _repairs(schedule: Schedule, period: Period) -> Repairs:
    """No simulated repair fails, so none takes a person."""
    returns = (outage.back for outage in schedule.outages if outage.back is not None)
    return Repairs(without_person=sum(period.start <= time < period.end for time in returns))


def _waits(scored: list[JobRecord], widest_host: int) -> Figures:
    by_width = _grouped(scored, lambda job: width_class(job.gpus))
    wide = (job for job in scored if job.gpus > widest_host or job.row.wishes.needs.hosts > 1)
    gangs = [job for job in wide if w.waited(job)]
    return {
        "preemptions_per_job": part(_preemptions(scored), len(scored), digits=3),
        "waiting_gangs_promised": part(sum(map(w.was_promised, gangs)), len(gangs)),
        "wait": w.waits(scored),
        "wait_debug": w.waits(filter(w.is_debug, scored)),
        "wait_by_width": {name: w.waits(by_width[name]) for name in WIDTHS},
        "stretch": w.stretch(scored),
        "stretch_by_width": {name: w.stretch(by_width[name]) for name in WIDTHS},
    }


def _scored(jobs: list[JobRecord], period: Period) -> list[JobRecord]:
    """The jobs whose waits count: budgeted, and submitted after the warm-up."""
    return [job for job in jobs if job.row.min_runtime and job.row.submit >= period.start]


def _budget(name: str, share: float, time: GpuTime, scored: list[JobRecord]) -> BudgetScore:
    return BudgetScore(
        name=name,
        share=share,
        owed_gpu_hours=gpu_hours(time.owed),
        held_gpu_hours=gpu_hours(time.held),
        delivery=ratios.delivery(time),
        daily_delivery=ratios.daily_delivery(time),
        wait=w.waits(scored),
    )


def _grouped(jobs: list[JobRecord], key: Callable[[JobRecord], str]) -> dict[str, list[JobRecord]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return groups


def _preemptions(jobs: list[JobRecord]) -> int:
    return sum(run.outcome is Outcome.PREEMPTED for job in jobs for run in job.runs)


def _least(figures: Iterable[float | None]) -> float | None:
    return min((figure for figure in figures if figure is not None), default=None)
