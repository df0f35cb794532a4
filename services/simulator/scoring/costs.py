"""What a schedule cost: work lost to preemptions, time lost to faults, and money for tiers."""

import math

from tenure.projections.accounting.ratios import gpu_hours
from tenure.projections.accounting.waits import spread
from tenure.schemas.config.cluster import Config
from tenure.schemas.config.pools import Tier
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Condition
from tenure.schemas.http.reports import Repairs, Spread
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import HOUR, seconds
from tenure.services.simulator.schedule import Schedule, ScheduledJob
from tenure.services.simulator.scoring.capacity import GpuSpan, ScoredPeriod, most_at_once


class LostWork(Frozen, frozen=True):
    """Two counts of jobs, and then GPU-hours over the whole trace."""

    jobs_without_checkpoints: int
    jobs_cut_short: int
    held: float
    at_risk: (
        float  # the work of runs that were preempted or lost: a checkpoint or a dump must keep it
    )
    lost: float  # the part of that which nothing kept
    overhead: float  # stop delays and dumps, and the restarts and restores that were not lost


class FaultScore(Frozen, frozen=True):
    """Overlapping faults of a host count as one, of the worst kind before it was empty."""

    degraded: int
    dead: int
    time_to_empty: Spread  # of degraded hosts, which its `jobs` counts
    runs_lost: int
    promises_ended: int
    out_of_service: float | None  # the part of all GPU time in the scored period, once empty


class TierBill(Frozen, frozen=True):
    """A host is paid for from its grow to its shrink, as it is for the spending cap."""

    pool: str
    tier: str
    hosts: int  # that joined
    most_hosts: int
    never_joined: int
    reclaimed: int
    runs_reclaimed: int
    runs_lost: int  # of those, the ones that had not left when the notice ended
    host_hours: float
    cost: float


def lost_work(jobs: list[ScheduledJob]) -> LostWork:
    runs = [(job, run) for job in jobs for run in job.runs]
    cut_short = [(job, run) for job, run in runs if run.outcome is not Outcome.FINISHED]
    held = sum(job.gpus * (run.end - run.start) for job, run in runs)
    return LostWork(
        jobs_without_checkpoints=len(
            {job.id for job in jobs if not job.row.keeps_work.has_checkpoints}
        ),
        jobs_cut_short=len({job.id for job, _ in cut_short}),
        held=gpu_hours(held),
        at_risk=gpu_hours(sum(job.gpus * (run.work_kept + run.lost) for job, run in cut_short)),
        lost=gpu_hours(sum(job.gpus * run.lost for job, run in cut_short)),
        overhead=gpu_hours(held - sum(job.gpus * (run.work_kept + run.lost) for job, run in runs)),
    )


def score_faults(schedule: Schedule, out_of_service: float | None) -> FaultScore:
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


def count_repairs(schedule: Schedule, period: ScoredPeriod) -> Repairs:
    """No simulated repair fails, so none needs a person."""
    returns = (outage.back for outage in schedule.outages if outage.back is not None)
    return Repairs(without_person=sum(period.start <= time < period.end for time in returns))


def tier_bills(config: Config, schedule: Schedule) -> list[TierBill]:
    return [_bill(pool.name, tier, schedule) for pool in config.pools for tier in pool.tiers]


def _bill(pool: str, tier: Tier, schedule: Schedule) -> TierBill:
    rentals = [each for each in schedule.rentals if (each.pool, each.tier) == (pool, tier)]
    joined = [GpuSpan(each.joined, each.until, 1) for each in rentals if each.joined is not None]
    reclaimed = {each.host for each in rentals if each.reclaimed}
    runs = (run for job in schedule.jobs for run in job.runs if run.reclaimed)
    cut_short = [run for run in runs if any(member.host in reclaimed for member in run.members)]
    hours = sum(each.until - each.asked for each in rentals) / HOUR
    return TierBill(
        pool=pool,
        tier=tier.name,
        hosts=len(joined),
        most_hosts=most_at_once(joined),
        never_joined=len(rentals) - len(joined),
        reclaimed=len(reclaimed),
        runs_reclaimed=len(cut_short),
        runs_lost=sum(run.outcome is Outcome.LOST for run in cut_short),
        host_hours=round(hours, 2),
        cost=round(hours * tier.price, 2),
    )
