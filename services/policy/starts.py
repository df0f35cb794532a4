"""The steps of the cycle that start waiting jobs, from the debug lane down to unallocated work."""

from collections.abc import Callable

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.queue import Lines
from tenure.projections.folds.slots import Tier
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import lane, reasons, room
from tenure.services.policy.claims import Claims
from tenure.services.policy.moves import preempt, take
from tenure.services.policy.order import best_first
from tenure.services.policy.plan import Plan
from tenure.services.policy.reach import longest_stay
from tenure.services.policy.rights import kind_of, patience_left
from tenure.services.policy.search import Search, Spot
from tenure.services.policy.view import View


def start_debug_jobs(plan: Plan, view: View) -> None:
    if not view.pool.debug:
        return
    tried = _Tried(view)
    for job in best_first(plan, view, view.pool.debug, lambda width, lines: True):
        if lane.find_bar(view, job) is None and (spot := tried.fit(job, Claims(view).find_in_lane)):
            take(plan, view, job, spot, reasons.IN_LANE)


def start_by_standing(plan: Plan, view: View) -> None:
    """Any job may take what is free or spare. It claims more on arrival, and at each review."""
    if not view.pool.budgeted:
        return
    is_review = plan.is_review or not view.is_busy()
    arrivals = _arrivals(plan, view)
    eager = {job.width for job in arrivals if job.min_runtime and not patience_left(view, job)}
    fits = _width_filter(plan, view, view.pool.spare)
    tried, claims, failed = _Tried(view), Claims(view), set()

    def wanted(width: int, lines: Lines) -> bool:
        return width in eager or fits(width, lines)

    for job in best_first(plan, view, view.pool.budgeted, wanted, all_firsts=is_review):
        if not view.account_of(job).due.rate:
            spot = Search(view, job).free()
        elif not (spot := tried.fit(job, lambda job: find_room(view, job))):
            may_claim = (is_review or job.id in plan.arrivals) and not patience_left(view, job)
            if may_claim and (kind := kind_of(view, job)) not in failed:
                spot = claims.find(job)
                if spot is None:
                    failed.add(kind)
        if spot:
            take(plan, view, job, spot, reasons.for_starting(view, job))
            tried, claims = _Tried(view), Claims(view)


def refill_debug_lane(plan: Plan, view: View) -> None:
    while view.room and not plan.is_full() and (victim := room.next_to_yield(view)):
        preempt(plan, victim, None, reasons.FOR_LANE_ROOM)


def fill_with_unallocated(plan: Plan, view: View) -> None:
    pool = view.pool
    if not pool.unallocated:
        return
    tried, fits = _Tried(view), _width_filter(plan, view, pool.free)
    for job in best_first(plan, view, pool.unallocated, fits):
        if spot := tried.fit(job, lambda job: Search(view, job).free()):
            take(plan, view, job, spot, reasons.UNALLOCATED)


def wake_for_review(plan: Plan, view: View) -> None:
    """In a quiet pool, where each step is a review, the end of a protection is worth one."""
    pool = view.pool
    if pool.budgeted:
        plan.wake(plan.next_review)
    if pool.budgeted and not view.is_busy():
        ends = (
            job.running.protected_until for runs in pool.running.values() for job in runs.values()
        )
        plan.wake(min((end for end in ends if end > plan.now), default=plan.next_review))


def find_room(view: View, job: Job) -> Spot | None:
    search = Search(view, job)
    return search.free() or search.spare()


class _Tried:
    """Where a job found no room, one as wide that would stay as long finds none either."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._too_long: dict[int, Millis] = {}

    def fit(self, job: Job, find: Callable[[Job], Spot | None]) -> Spot | None:
        stay = self._view.stay_of(job)
        if stay >= self._too_long.get(job.width, NEVER):
            return None
        if (spot := find(job)) is None:
            self._too_long[job.width] = stay
        return spot


def _arrivals(plan: Plan, view: View) -> list[Job]:
    jobs = filter(None, map(plan.cluster.live.get, plan.arrivals))
    return [job for job in jobs if job.run is None and job.reservation is None]


def _width_filter(plan: Plan, view: View, tier: Tier) -> Callable[[int, Lines], bool]:
    """Most steps can start nothing, and this finds that out with no sorting."""
    arrived = {job.width for job in _arrivals(plan, view)}

    def fits(width: int, lines: Lines) -> bool:
        if not (plan.is_stirred or width in arrived):
            return False
        longest = longest_stay(view, tier, width)
        heads = (line.by_stay[0] for line in lines.values())
        return longest >= view.shortest_run and any(view.stay_of(job) <= longest for job in heads)

    return fits
