"""The debug lane: which jobs may use it, and how much of it a user or a budget may have."""

from collections.abc import Callable

from tenure.projections.fair_share.ledger import UserKey
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import ROOT, Policy
from tenure.schemas.units import DAY, WHOLE, Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.pool_snapshot import PoolSnapshot


def is_debug_job(policy: Policy, gpus: int, min_runtime: Millis) -> bool:
    short = 0 < min_runtime <= policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    return policy.debug_lane and short and 0 < gpus <= tuning.DEBUG_GPUS


def why_blocked(view: PoolSnapshot, job: Job) -> str | None:
    """Why a debug job may not use the lane now. It then waits like any other."""
    if not view.account_of(job).due.rate:
        return "its budget has no share"
    return _user_bar(view, job) or _budget_bar(view, job)


def _user_bar(view: PoolSnapshot, job: Job) -> str | None:
    user = job.request.user
    held, used = _lane_use(view, (ROOT, user), lambda other: other.request.user == user)
    if held + job.size > tuning.LANE_GPUS_PER_USER:
        return f"{user} has {plural(held, 'GPU')} in it, of {tuning.LANE_GPUS_PER_USER} at most"
    return _time_bar(view, user, used, view.policy.scaled(tuning.LANE_GPU_TIME_PER_USER))


def _budget_bar(view: PoolSnapshot, job: Job) -> str | None:
    """Else a team could live in the lane, a user at a time."""
    account = view.account_of(job)
    if view.standing(account) < 1:
        return None
    held, used = _lane_use(view, (job.budget, ""), lambda other: other.budget == job.budget)
    most = max(2 * tuning.LANE_GPUS_PER_USER, int(account.gpus_due))
    if held + job.size > most:
        return f"{job.budget} is over its share, and has {plural(held, 'GPU')} in it"
    part = round(tuning.LANE_PART_OF_BUDGET * account.gpus_due * DAY)
    allowance = view.policy.scaled(max(part, tuning.LANE_GPU_TIME_PER_USER))
    return _time_bar(view, f"{job.budget}, which is over its share,", used, allowance)


def _lane_use(
    view: PoolSnapshot, key: UserKey, is_theirs: Callable[[Job], bool]
) -> tuple[float, float]:
    """The GPUs that someone has or is promised in the lane, and their GPU time in the last day."""
    meter, reserved = view.pool.ledger.lane.get(key), view.pool.reserved.values()
    coming = sum(job.size for job in reserved if job.debug and is_theirs(job))
    return (meter.rate / WHOLE + coming, meter.recent(view.now) / WHOLE) if meter else (coming, 0)


def _time_bar(view: PoolSnapshot, who: str, used: float, allowance: int) -> str | None:
    if used < allowance:
        return None
    period = format_duration(view.policy.scaled(DAY))
    return f"{who} has had {format_duration(allowance)} of GPU time in it in the last {period}"
