"""The one thing that keeps a job waiting, in words and numbers."""

from operator import attrgetter
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.autoscaling.purchases import describe_growth
from tenure.services.policy.explain.dry_run import DryRun, Feasibility
from tenure.services.policy.explain.shortfall import shortfall
from tenure.services.policy.placement.layouts import find_misfit, suited_hosts
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Eligibility
from tenure.services.policy.queue import caps, debug_lane, dependencies
from tenure.services.policy.reasons import format_wait, some, standing_of

_id = attrgetter("id")


class PendingReason(NamedTuple):
    brief: str  # a clause
    detail: str = ""  # whole sentences


def pending_reason(prospects: DryRun, job: Job) -> PendingReason:
    view = prospects.view
    if job.deferred_until is not None or job.held:
        return PendingReason(job.reason)
    if job.gated:
        return PendingReason(dependencies.describe_wait(view.cluster, job))
    if job.reservation is not None:
        return _reserved(view, job)
    way = prospects.of(job).way
    if way is Feasibility.CAPPED:
        return PendingReason(caps.why_blocked(view.cluster, job, view.now) or "")
    brief, detail = _in_line(prospects, job)
    growth = "" if way is Feasibility.ROOM else describe_growth(view, job)
    return PendingReason(brief, f"{growth} {detail}".strip())


def _in_line(prospects: DryRun, job: Job) -> PendingReason:
    view, (way, spot, takeable) = prospects.view, prospects.of(job)
    if way is Feasibility.HOSTS_OUT:
        return _hosts_out(view, job)
    if way is Feasibility.ROOM and spot:
        return _has_room(view, spot)
    if spot:
        obstacle = _may_claim(prospects, job, spot, may_promise=way is Feasibility.CLAIM)
    elif way is Feasibility.IDLE_ONLY:
        obstacle = _idle_only(view, job)
    else:
        obstacle = _no_right(view, job, takeable)
    if job.debug and (bar := debug_lane.why_blocked(view, job)):
        return PendingReason(
            f"the debug lane is shut to it, as {bar}; {obstacle.brief}", obstacle.detail
        )
    return obstacle


def _reserved(view: PoolSnapshot, job: Job) -> PendingReason:
    brief = f"reserved on {some([member.host for member in job.reserved.members])}"
    holders = view.pool.reservation_status(job).victims
    last = max(holders, key=lambda holder: holder.running.protected_until, default=None)
    if last is None or last.running.protected_until <= view.now:
        return PendingReason(brief, "The runs in its way are leaving.")
    left = _until(view, last.running.protected_until)
    return PendingReason(brief, f"Job {last.id} is protected there for another {left}.")


def _hosts_out(view: PoolSnapshot, job: Job) -> PendingReason:
    pool = view.pool
    if misfit := find_misfit(pool, job.shape):
        return PendingReason("the hosts no longer suit it", f"Now {misfit}")
    if not (out := [slots.host for slots in suited_hosts(pool, job) if not slots.ready]):
        return PendingReason(f"pool {pool.name} has too few hosts for it so far")
    ready = plural(pool.ledger.capacity, pool.unit)
    return PendingReason(
        f"it cannot run without {some(out)}, which {'is' if len(out) == 1 else 'are'} not ready",
        f"The ready hosts have {ready}. It holds none of them meanwhile. See `tenure hosts`.",
    )


def _has_room(view: PoolSnapshot, spot: Placement) -> PendingReason:
    where = some([member.host for member in spot.members])
    if spot.is_free:
        return PendingReason(f"it can start now on {where}")
    return PendingReason(f"it can start on {where} within {_until(view, spot.ready)}")


def _may_claim(prospects: DryRun, job: Job, spot: Placement, may_promise: bool) -> PendingReason:
    view = prospects.view
    where = some([member.host for member in spot.members])
    detail = f"It may preempt on {where}, which can be clear in {_until(view, spot.ready)}."
    if (claims_at := prospects.claims_at(job)) > view.now:
        wait = _until(view, claims_at)
        return PendingReason(
            f"{shortfall(view, job)}, and it gives runs another {wait} to end", detail
        )
    if may_promise:
        return PendingReason(f"{shortfall(view, job)}, and it is in line for a promise", detail)
    return PendingReason(f"{shortfall(view, job)}, and no more promises can be made yet", detail)


def _idle_only(view: PoolSnapshot, job: Job) -> PendingReason:
    cause = f"{job.budget} has no share" if job.min_runtime else "it is unallocated"
    return PendingReason(f"{cause}, so it takes only what is idle, and {shortfall(view, job)}")


def _no_right(view: PoolSnapshot, job: Job, takeable: float) -> PendingReason:
    pool, rights = view.pool, Eligibility(view, job)
    may_take = "may preempt too little" if takeable else "may preempt nothing"
    if takeable >= job.size:
        may_take = "what it may preempt is scattered"
        may_take += ", or promised to other jobs" if pool.reserved else ""
    own = rights.account.held
    detail = (
        f"It may take from a budget that stands {rights.margin * 100:.0f} points worse than its "
        "own would with it running."
    )
    if takeable:
        detail += f" That gives it {plural(takeable, pool.unit)}."
    if own:
        long_wait = format_duration(view.policy.scaled(tuning.LONG_WAIT))
        detail += (
            f" Its own holds {plural(own, pool.unit)}: once it has waited {long_wait}, it may "
            "take from runs there that have lasted as long."
        )
    if job.debug and debug_lane.why_blocked(view, job) is None:
        detail += " The debug lane takes no protected run, and no gang."
    if stuck := min(filter(view.is_overdue, pool.stopping.values()), key=_id, default=None):
        detail += f" Job {stuck.id} is past its grace, and is still on {some(stuck.running.hosts)}."
    if avoided := [slots.host for slots in suited_hosts(pool, job) if slots.avoided]:
        detail += f" Some GPUs of {some(avoided)} are avoided: they are busy outside any run."
    standing = standing_of(view, rights.account)
    return PendingReason(f"{shortfall(view, job)}; {standing}, and {may_take}", detail)


def _until(view: PoolSnapshot, time: Millis) -> str:
    return format_wait(time - view.now)
