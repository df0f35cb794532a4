"""The debug lane starts small, short jobs at once. These are the limits on who may use it."""

from collections.abc import Callable

from tenure.projections.fair_share.ledger import UserKey
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import ROOT, Policy
from tenure.schemas.units import DAY, WHOLE, Millis, Parts, amount_of, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.pool_snapshot import PoolSnapshot


def is_debug_job(policy: Policy, gpus: int, min_runtime: Millis) -> bool:
    short = 0 < min_runtime <= policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    return policy.debug_lane and short and 0 < gpus <= tuning.DEBUG_GPUS


def why_blocked(snapshot: PoolSnapshot, job: Job) -> str | None:
    """Why a debug job may not use the lane now. It then waits like any other job."""
    if not snapshot.account_of(job).due.rate:
        return "its budget has no share"
    return _over_user_limit(snapshot, job) or _over_budget_limit(snapshot, job)


def _over_user_limit(snapshot: PoolSnapshot, job: Job) -> str | None:
    user, most = job.request.user, tuning.LANE_GPUS_PER_USER
    held, used = _lane_use(snapshot, (ROOT, user), lambda other: other.request.user == user)
    if held + job.parts > most * WHOLE:
        return f"{user} has {plural(amount_of(held), 'GPU')} in it, of {most} at most"
    return _over_time(snapshot, user, used, snapshot.policy.scaled(tuning.LANE_GPU_TIME_PER_USER))


def _over_budget_limit(snapshot: PoolSnapshot, job: Job) -> str | None:
    """Without this, a team that is over its share could do all its work in the lane."""
    account = snapshot.account_of(job)
    if snapshot.standing(account) < 1:
        return None
    held, used = _lane_use(snapshot, (job.budget, ""), lambda other: other.budget == job.budget)
    if held + job.parts > max(2 * tuning.LANE_GPUS_PER_USER, int(account.gpus_due)) * WHOLE:
        return f"{job.budget} is over its share, and has {plural(amount_of(held), 'GPU')} in it"
    part = round(tuning.LANE_PART_OF_BUDGET * account.gpus_due * DAY)
    allowance = snapshot.policy.scaled(max(part, tuning.LANE_GPU_TIME_PER_USER))
    return _over_time(snapshot, f"{job.budget}, which is over its share,", used, allowance)


def _lane_use(
    snapshot: PoolSnapshot, key: UserKey, is_theirs: Callable[[Job], bool]
) -> tuple[Parts, Millis]:
    """What someone holds or has reserved in the lane, and their GPU time there in the last day."""
    meter, jobs = snapshot.pool.ledger.debug_lane.get(key), snapshot.pool.reserved.values()
    reserved = sum(job.parts for job in jobs if job.debug and is_theirs(job))
    return (meter.rate + reserved, meter.recent(snapshot.now) // WHOLE) if meter else (reserved, 0)


def _over_time(snapshot: PoolSnapshot, who: str, used: Millis, allowance: Millis) -> str | None:
    if used < allowance:
        return None
    period = format_duration(snapshot.policy.scaled(DAY))
    return f"{who} has had {format_duration(allowance)} of GPU time in it in the last {period}"
