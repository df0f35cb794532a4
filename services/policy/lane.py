"""The debug lane: which jobs may use it, and how much of it one user may have."""

from tenure.projections.folds.jobs import Job
from tenure.schemas.config import Policy
from tenure.schemas.units import DAY, Millis, format_duration, plural
from tenure.services.policy import tuning
from tenure.services.policy.view import View


def is_debug_job(policy: Policy, gpus: int, min_runtime: Millis) -> bool:
    short = 0 < min_runtime <= policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    return policy.debug_lane and short and 0 < gpus <= tuning.DEBUG_GPUS


def find_bar(view: View, job: Job) -> str | None:
    """Why a debug job may not use the lane now. It then waits like any other."""
    user, pool = job.request.user, view.pool
    meter = pool.ledger.lane.get(user)
    coming = (other for other in pool.reserved.values() if other.debug)
    held = (meter.rate if meter else 0) + sum(o.width for o in coming if o.request.user == user)
    allowance = view.policy.scaled(tuning.LANE_GPU_TIME_PER_USER)
    if not view.account_of(job).due.rate:
        return "its budget has no share"
    if held + job.width > tuning.LANE_GPUS_PER_USER:
        return f"{user} has {plural(held, 'GPU')} in it, of {tuning.LANE_GPUS_PER_USER} at most"
    if meter and meter.recent(view.now) >= allowance:
        period = format_duration(view.policy.scaled(DAY))
        return f"{user} has had their {format_duration(allowance)} of GPU time in the last {period}"
    return None
