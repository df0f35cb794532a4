"""A schedule's figures, as summary.json holds them.

Times are in seconds, and a figure is null if there is nothing to measure it on. A helper that
returns a dict returns fields of `Summary`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tenure.projections.accounting.flow_balance import Stability
from tenure.projections.accounting.gpu_time import protection_of, total
from tenure.projections.accounting.ratios import gpu_hours, ratio
from tenure.projections.accounting.waits import WIDTHS, spread, width_class
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.reports import Repairs, Spread
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import seconds
from tenure.services.simulator.baselines.simulation import EstimateError
from tenure.services.simulator.schedule import RefusedJob, Schedule, ScheduledJob
from tenure.services.simulator.scoring import costs, use
from tenure.services.simulator.scoring.capacity import (
    ScoredPeriod,
    Timeline,
    gpu_time_in,
    most_at_once,
    pools_of,
    scored_jobs,
    scored_period,
    timeline,
)
from tenure.services.simulator.scoring.costs import FaultScore, LostWork, TierBill
from tenure.services.simulator.scoring.starvation import Judgement, judge_schedule
from tenure.services.simulator.scoring.use import PoolScore, UseScore
from tenure.services.simulator.trace import KeepsWork


class CappedJobs(Frozen, frozen=True):
    """How many of a budget's jobs a cap ever held back, and the reason for the first."""

    budget: str
    jobs: int
    reason: str


class Summary(UseScore, frozen=True):
    """Counts, `gpu_hours` and promises cover the whole trace, and the rest the scored period."""

    label: str
    policy: str
    verdict: Stability
    gpus: int  # the most at once
    stop_delay: float
    restart_cost: float
    dump_time: float
    restore_time: float

    jobs: int
    finished: int
    withdrawn: int
    refused: list[RefusedJob]
    held: list[str]  # for losing their work time after time
    stuck: list[str]
    why_stuck: str
    capped: list[CappedJobs]
    fractions_rounded_up: int
    keeps_work: dict[KeepsWork, int]  # how many of the admitted jobs do so in each way
    preemptions: int
    suspensions: int  # the preemptions that ended in a dump
    gpu_hours: LostWork

    promises: int
    promises_broken: int
    promises_withdrawn: int
    promises_ended: int
    promised_ahead: Spread

    scored: str
    scored_from: float
    scored_until: float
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
    starvation: Judgement
    timeline: Timeline
    pools: list[PoolScore]  # if several had GPUs
    tiers: list[TierBill]
    boot_delay: float
    ignored: Sequence[str] = ()  # settings in the input that this policy cannot honour
    faults: FaultScore | None = None
    estimates: EstimateError | None = None  # for a policy that is told durations


def summarize(cluster: ClusterFile, schedule: Schedule, policy: str) -> Summary:
    jobs, period = schedule.jobs, scored_period(schedule.jobs)
    pools, judgement = pools_of(cluster, schedule), judge_schedule(schedule, cluster=cluster)
    segments = [segment for pool in pools for segment in pool.segments]
    capacity = [span for pool in pools for span in pool.capacity]
    offered = gpu_time_in(capacity, period.start, period.end)
    healthy = [span for pool in pools for span in pool.healthy]
    out = offered - gpu_time_in(healthy, period.start, period.end)
    unallocated = (j for j in jobs if not j.row.min_runtime and j.row.submit >= period.start)
    by_budget = use.grouped(jobs, lambda job: job.row.budget)
    by_pool = {pool.name: use.gpu_times(pool, period) for pool in pools}
    shares = use.mean_shares(pools, period)
    times = {name: total(each[name] for each in by_pool.values()) for name in shares}
    with_gpus = [pool for pool in pools if most_at_once(pool.capacity)]
    shown_pools = with_gpus if len(with_gpus) > 1 else []
    return Summary(
        label=policy,
        policy=policy,
        verdict=judgement.verdict,
        gpus=most_at_once(capacity),
        stop_delay=seconds(schedule.costs.stop_delay),
        restart_cost=seconds(schedule.costs.restart_cost),
        dump_time=seconds(schedule.costs.dump_time),
        restore_time=seconds(schedule.costs.restore_time),
        scored=period.description,
        scored_from=seconds(period.start),
        scored_until=seconds(period.end),
        **_counts(schedule),
        gpu_hours=costs.lost_work(segments),
        capped=[each for name in shares if (each := _capped(name, by_budget[name]))],
        **_promise_figures(jobs),
        **use.figures(pools, list(times.values()), period),
        **_protection(jobs, period),
        repairs=costs.count_repairs(schedule, period),
        **_waits(scored_jobs(jobs, period), _widest_host(cluster)),
        wait_unallocated=use.first_waits(unallocated),
        budgets=[
            use.score_budget(name, share, times[name], scored_jobs(by_budget[name], period))
            for name, share in shares.items()
        ],
        starvation=judgement,
        timeline=timeline(segments, healthy, period),
        pools=[use.score_pool(pool, by_pool[pool.name], period) for pool in shown_pools],
        tiers=costs.tier_bills(cluster.config, schedule),
        boot_delay=seconds(schedule.costs.boot_delay),
        faults=costs.score_faults(schedule, ratio(out, offered)) if schedule.outages else None,
    )


def _counts(schedule: Schedule) -> dict[str, Any]:
    jobs = schedule.jobs
    return {
        "jobs": len(jobs) + len(schedule.refused),
        "finished": sum(
            job.ended is not None and bool(job.runs) and not job.is_held for job in jobs
        ),
        "withdrawn": sum(job.ended is not None and not job.runs for job in jobs),
        "refused": schedule.refused,
        "held": [job.row.name for job in jobs if job.is_held],
        "stuck": [job.row.name for job in schedule.stuck],
        "why_stuck": schedule.why_stuck,
        "fractions_rounded_up": sum(job.row.gpus < job.gpus == 1 for job in jobs),
        "keeps_work": dict.fromkeys(KeepsWork, 0) | Counter(job.row.keeps_work for job in jobs),
        "preemptions": _preemptions(jobs),
        "suspensions": sum(run.is_suspended for job in jobs for run in job.runs),
    }


def _capped(budget: str, jobs: list[ScheduledJob]) -> CappedJobs | None:
    reasons = [job.capped for job in jobs if job.capped]
    return CappedJobs(budget, len(reasons), reasons[0]) if reasons else None


def _protection(jobs: list[ScheduledJob], period: ScoredPeriod) -> dict[str, Any]:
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


def _waits(scored: list[ScheduledJob], widest_host: int) -> dict[str, Any]:
    by_width = use.grouped(scored, lambda job: width_class(job.gpus))
    wide = (job for job in scored if job.gpus > widest_host or job.row.options.needs.hosts > 1)
    gangs = [job for job in wide if use.waited(job)]
    return {
        "preemptions_per_job": ratio(_preemptions(scored), len(scored), digits=3),
        "waiting_gangs_promised": ratio(sum(map(_was_promised, gangs)), len(gangs)),
        "wait": use.first_waits(scored),
        "wait_debug": use.first_waits(filter(use.is_debug, scored)),
        "wait_by_width": {name: use.first_waits(by_width[name]) for name in WIDTHS},
        "stretch": use.stretch(scored),
        "stretch_by_width": {name: use.stretch(by_width[name]) for name in WIDTHS},
    }


def _widest_host(cluster: ClusterFile) -> int:
    grown = (tier.host for pool in cluster.config.pools for tier in pool.tiers)
    return max((host.gpus for host in (*cluster.hosts, *grown)), default=0)


def _preemptions(jobs: list[ScheduledJob]) -> int:
    return sum(run.outcome is Outcome.PREEMPTED for job in jobs for run in job.runs)


def _promise_figures(jobs: list[ScheduledJob]) -> dict[str, Any]:
    made = [promise for job in jobs for promise in job.promises]
    binding = [promise for promise in made if promise.is_binding]
    return {
        "promises": len(binding),
        "promises_broken": sum(_broken_promises(job) for job in jobs if job.promises),
        "promises_withdrawn": sum(promise.withdrawn for promise in made),
        "promises_ended": sum(promise.faulted for promise in made),
        "promised_ahead": spread(seconds(each.start_by - each.made) for each in binding),
    }


def _was_promised(job: ScheduledJob) -> bool:
    """Whether it had a promise before its first start."""
    first_start = job.runs[0].start if job.runs else math.inf
    return any(promise.made < first_start and not promise.withdrawn for promise in job.promises)


def _broken_promises(job: ScheduledJob) -> int:
    return sum(
        not any(promise.made <= run.start <= promise.start_by for run in job.runs)
        for promise in job.promises
        if promise.is_binding
    )
