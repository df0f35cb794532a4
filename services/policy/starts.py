"""The steps of the cycle that start waiting jobs, from the debug lane down to unallocated work."""

from collections.abc import Callable, Iterator

from tenure.projections.folds.jobs import Job, Shape
from tenure.projections.folds.pool import Unit
from tenure.projections.folds.queue import Lines, Queue
from tenure.projections.folds.slots import Kind
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import caps, lane, reasons
from tenure.services.policy.choices import prefers_another_pool
from tenure.services.policy.claims import Claims
from tenure.services.policy.moves import preempt, take
from tenure.services.policy.order import Wanted, best_first
from tenure.services.policy.placement import room
from tenure.services.policy.placement.reach import longest_stay
from tenure.services.policy.placement.search import Search, find_room
from tenure.services.policy.placement.terms import Spot
from tenure.services.policy.plan import Plan
from tenure.services.policy.rights import kind_of, patience_left
from tenure.services.policy.view import View


def start_debug_jobs(plan: Plan, view: View) -> None:
    if not view.pool.debug:
        return
    tried = _Tried(view)
    for job in _candidates(plan, view, view.pool.debug, lambda shape, lines: True):
        if lane.find_bar(view, job) is None and (spot := tried.fit(job, Claims(view).find_in_lane)):
            take(plan, view, job, spot, reasons.IN_LANE)


def start_by_standing(plan: Plan, view: View) -> None:
    """Any job may take what is free or spare. It claims more on arrival, and at each review."""
    if not view.pool.budgeted:
        return
    is_review = plan.is_review or not view.is_busy()
    if not (is_review or plan.is_stirred or plan.arrivals):
        return
    arrivals = _arrivals(plan)
    eager = {job.shape for job in arrivals if job.min_runtime and not patience_left(view, job)}
    fits = _shape_filter(plan, view, view.pool.spare, arrivals)
    tried, claims, failed = _Tried(view), Claims(view), set()

    def wanted(shape: Shape, lines: Lines) -> bool:
        return shape in eager or fits(shape, lines)

    for job in _candidates(plan, view, view.pool.budgeted, wanted, all_firsts=is_review):
        if not view.account_of(job).due.rate:
            spot = Search(view, job).free()
        elif not (spot := tried.fit(job, lambda job: find_room(view, job))):
            may_claim = (is_review or job.id in plan.arrivals) and not patience_left(view, job)
            if may_claim and prefers_another_pool(plan, view, job, to_preempt=True):
                continue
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
    if not pool.unallocated or not (plan.is_stirred or plan.arrivals):
        return
    tried, fits = _Tried(view), _shape_filter(plan, view, pool.free, _arrivals(plan))
    for job in _candidates(plan, view, pool.unallocated, fits):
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


def _candidates(
    plan: Plan, view: View, queue: Queue, wanted: Wanted, all_firsts: bool = False
) -> Iterator[Job]:
    jobs = best_first(plan, view, queue, wanted, all_firsts)
    if plan.cluster.quotas.caps:
        jobs = (job for job in jobs if not caps.find_bar(plan.cluster, job, plan.now))
    if len(plan.cluster.pools) > len(Unit):
        jobs = (job for job in jobs if not prefers_another_pool(plan, view, job))
    return jobs


class _Tried:
    """Where a job found no room, one of its shape that would stay as long finds none either."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._too_long: dict[Shape, Millis] = {}

    def fit(self, job: Job, find: Callable[[Job], Spot | None]) -> Spot | None:
        stay = self._view.stay_of(job)
        if stay >= self._too_long.get(job.shape, NEVER):
            return None
        if (spot := find(job)) is None:
            self._too_long[job.shape] = stay
        return spot


def _arrivals(plan: Plan) -> list[Job]:
    if not plan.arrivals:
        return []
    jobs = filter(None, map(plan.cluster.live.get, plan.arrivals))
    return [job for job in jobs if job.run is None and job.is_in_line]


def _shape_filter(plan: Plan, view: View, kind: Kind, arrivals: list[Job]) -> Wanted:
    """Most steps can start nothing, and this finds that out with no sorting."""
    arrived = {job.shape for job in arrivals}

    def fits(shape: Shape, lines: Lines) -> bool:
        if not (plan.is_stirred or shape in arrived):
            return False
        if shape[0] > kind.open.total + kind.lent.total and not kind.shared.total:
            return False
        longest = longest_stay(view, kind, shape)
        if longest == NEVER or longest < view.shortest_run:
            return longest == NEVER
        return any(view.stay_of(line.by_stay[0]) <= longest for line in lines.values())

    return fits
