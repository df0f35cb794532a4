"""The one thing that keeps a job waiting, in words and numbers."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from tenure.projections.folds.jobs import Job
from tenure.schemas.units import Millis, format_duration, plural
from tenure.services.policy import lane, shapes, tuning
from tenure.services.policy.prospects import Prospects, Way
from tenure.services.policy.reasons import format_wait, standing_of
from tenure.services.policy.rights import Rights
from tenure.services.policy.search import Spot
from tenure.services.policy.view import View

HOSTS_NAMED = 3

_id = attrgetter("id")


class Obstacle(NamedTuple):
    brief: str  # a clause
    detail: str = ""  # whole sentences


def find_obstacle(prospects: Prospects, job: Job) -> Obstacle:
    view = prospects.view
    if job.deferred_until is not None or job.held:
        return Obstacle(job.reason)
    if job.reservation is not None:
        return _reserved(view, job)
    way, spot, takeable = prospects.of(job)
    if way is Way.HOSTS_OUT:
        return _hosts_out(view)
    if way is Way.ROOM and spot:
        return _has_room(view, spot)
    if spot:
        obstacle = _may_claim(prospects, job, spot, may_promise=way is Way.CLAIM)
    elif way is Way.IDLE_ONLY:
        obstacle = _idle_only(view, job)
    else:
        obstacle = _no_right(view, job, takeable)
    if job.debug and (bar := lane.find_bar(view, job)):
        return Obstacle(
            f"the debug lane is shut to it, as {bar}; {obstacle.brief}", obstacle.detail
        )
    return obstacle


def _reserved(view: View, job: Job) -> Obstacle:
    brief = f"reserved on {_some([member.host for member in job.promise.members])}"
    holders = view.pool.outlook(job).holders
    last = max(holders, key=lambda holder: holder.running.protected_until, default=None)
    if last is None or last.running.protected_until <= view.now:
        return Obstacle(brief, "The runs in its way are leaving.")
    left = _until(view, last.running.protected_until)
    return Obstacle(brief, f"Job {last.id} is protected there for another {left}.")


def _hosts_out(view: View) -> Obstacle:
    out = [slots.host for slots in view.pool.numbered if slots.size and not slots.ready]
    if not out:
        return Obstacle(
            "no host or gang of hosts is large enough any more", "Cancel it, or add hosts."
        )
    ready = plural(view.pool.ledger.capacity, view.pool.unit)
    return Obstacle(
        f"it cannot run without {_some(out)}, which {'is' if len(out) == 1 else 'are'} not ready",
        f"The ready hosts have {ready}. It holds none of them meanwhile. See `tenure hosts`.",
    )


def _has_room(view: View, spot: Spot) -> Obstacle:
    where = _some([member.host for member in spot.members])
    if spot.is_free:
        return Obstacle(f"it can start now on {where}")
    return Obstacle(f"it can start on {where} within {_until(view, spot.ready)}")


def _may_claim(prospects: Prospects, job: Job, spot: Spot, may_promise: bool) -> Obstacle:
    view = prospects.view
    where = _some([member.host for member in spot.members])
    detail = f"It may preempt on {where}, which can be clear in {_until(view, spot.ready)}."
    if (claims_at := prospects.claims_at(job)) > view.now:
        wait = _until(view, claims_at)
        return Obstacle(f"{_lack(view, job)}, and it gives runs another {wait} to end", detail)
    if may_promise:
        return Obstacle(f"{_lack(view, job)}, and it is in line for a promise", detail)
    return Obstacle(f"{_lack(view, job)}, and no more promises can be made yet", detail)


def _idle_only(view: View, job: Job) -> Obstacle:
    cause = f"{job.budget} has no share" if job.min_runtime else "it is unallocated"
    return Obstacle(f"{cause}, so it takes only what is idle, and {_lack(view, job)}")


def _no_right(view: View, job: Job, takeable: int) -> Obstacle:
    pool, rights = view.pool, Rights(view, job)
    may_take = "may preempt too little" if takeable else "may preempt nothing"
    if takeable >= job.width:
        may_take = "what it may preempt is scattered"
        may_take += ", or promised to other jobs" if pool.reserved else ""
    own = rights.account.used.rate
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
    if job.debug and lane.find_bar(view, job) is None:
        detail += " The debug lane takes no protected run, and no gang."
    if stuck := min(filter(view.is_overdue, pool.stopping.values()), key=_id, default=None):
        detail += (
            f" Job {stuck.id} is past its grace, and is still on {_some(stuck.running.hosts)}."
        )
    if avoided := [slots.host for slots in pool.numbered if slots.avoided]:
        detail += f" Some GPUs of {_some(avoided)} are avoided: they are busy outside any run."
    standing = standing_of(view, rights.account)
    return Obstacle(f"{_lack(view, job)}; {standing}, and {may_take}", detail)


def _lack(view: View, job: Job) -> str:
    """The first filter that leaves too little: free, in one place, unreserved, outside the lane."""
    pool, width = view.pool, job.width
    free, unit = pool.free, pool.unit
    if not free.open.total + free.lent.total:
        return f"no {unit} is free"
    closing = (slots for slots in pool.numbered if not view.is_open(slots, job, view.now))
    least = min(width, max(pool.sizes, default=1))
    if hosts := [s.host for s in closing if s.ready and s.free.bit_count() >= least]:
        return f"it could not be gone from {_some(hosts)} before the maintenance there"
    if shapes.is_gang(pool, width):
        size = shapes.gang_sizes(pool, width)[0]
        empty = free.open.hosts_with(size).bit_count()
        return f"it needs {width // size} whole hosts, and {empty} can be had"
    if free.open.most() >= width:
        return f"the debug lane keeps {plural(view.room, unit)} free"
    if free.lent.most() >= width:
        return f"the free {unit}s are promised to another job before it could be gone"
    return f"no host has more than {plural(max(free.open.most(), free.lent.most()), unit)} free"


def _until(view: View, time: Millis) -> str:
    return format_wait(time - view.now)


def _some(hosts: Sequence[str]) -> str:
    if len(hosts) > HOSTS_NAMED:
        hosts = [*hosts[: HOSTS_NAMED - 1], f"{len(hosts) - HOSTS_NAMED + 1} more"]
    return f"{', '.join(hosts[:-1])} and {hosts[-1]}" if len(hosts) > 1 else hosts[0]
