"""The debug lane: which jobs may use it, and the room that it keeps free for them."""

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import Mask, Slots, Tier
from tenure.schemas.config import Policy
from tenure.schemas.units import Millis, format_duration, plural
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
    if not view.account_of(job).share:
        return "its budget has no share"
    if held + job.width > tuning.LANE_GPUS_PER_USER:
        return f"{user} has {plural(held, 'GPU')} in it, of {tuning.LANE_GPUS_PER_USER} at most"
    if meter and meter.recent(view.now) >= allowance:
        period = format_duration(view.policy.window // 7)
        return f"{user} has had its {format_duration(allowance)} of GPU time in the last {period}"
    return None


def leaves_room(view: View, job: Job, slots: Slots, taken: Mask) -> bool:
    """Whether an ordinary job may take these slots of one host.

    A budgeted job may dip into the room, so long as unallocated runs can make it up again.
    """
    pool, room, taken = view.pool, view.room, taken & ~slots.claimed
    if not room:
        return True
    if not job.min_runtime:
        return _leaves(pool.free, slots, taken, room)
    return _leaves(pool.free, slots, taken, (room + 1) // 2) and _leaves(
        pool.spare, slots, taken, room
    )


def _leaves(tier: Tier, slots: Slots, taken: Mask, least: int) -> bool:
    """The least number must remain and, among them, a pair on one host."""
    here = tier.on(slots) & ~slots.claimed
    lost, pair = (here & taken).bit_count(), min(least, tuning.DEBUG_GPUS)
    if not lost:
        return True
    if tier.open.total - lost < least:
        return False
    breaks_pair = here.bit_count() >= pair > here.bit_count() - lost
    return not breaks_pair or tier.open.hosts_from(pair) != 1 << slots.number
