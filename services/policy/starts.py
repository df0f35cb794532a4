"""The steps of the cycle that start waiting jobs, from the debug lane down to unallocated work."""

from collections.abc import Iterator

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.pool import Unit
from tenure.projections.folds.queue import Shelves, shelves_of
from tenure.services.policy import caps, lane, reasons, tuning
from tenure.services.policy.choices import prefers_another_pool
from tenure.services.policy.claims import Claims
from tenure.services.policy.moves import preempt, take
from tenure.services.policy.openings import Openings
from tenure.services.policy.order import Wanted, best_first
from tenure.services.policy.placement import room
from tenure.services.policy.placement.search import Search, find_room
from tenure.services.policy.plan import Plan
from tenure.services.policy.rights import kind_of, patience_left
from tenure.services.policy.view import View


def start_debug_jobs(plan: Plan, view: View) -> None:
    """Under a flood of barred jobs, only arrivals are sure of a look before the next review."""
    queue = view.pool.debug
    if not queue:
        return
    openings = Openings(plan, view, queue)
    if not _start_in_lane(plan, view, openings, openings.survey, may_give_up=not plan.is_review):
        arrivals = plan.arrivals.values()
        _start_in_lane(plan, view, openings, lambda: shelves_of(arrivals, openings.survey()))


def _start_in_lane(
    plan: Plan, view: View, openings: Openings, wanted: Wanted, may_give_up: bool = False
) -> bool:
    barred = 0
    for job in _candidates(plan, view, wanted):
        if lane.find_bar(view, job):
            if may_give_up and (barred := barred + 1) == tuning.BARRED_JOBS_PASSED:
                return False
        elif spot := openings.fit(job, lambda view, job: Claims(view).find_in_lane(job)):
            take(plan, view, job, spot, reasons.IN_LANE)
        elif not openings:
            break
    return True


def start_by_standing(plan: Plan, view: View) -> None:
    """Any job may take what is free or spare. It claims more on arrival, and at each review."""
    queue, is_review = view.pool.budgeted, plan.is_review or not view.is_busy()
    if not (queue and (is_review or plan.is_stirred or plan.arrivals)):
        return
    arrivals = plan.arrivals.values()
    eager = [job for job in arrivals if job.min_runtime and not patience_left(view, job)]
    openings = Openings(plan, view, queue, view.pool.spare)
    claims, failed = Claims(view), set()

    def wanted() -> Shelves:
        return shelves_of(eager, queue.by_shape) | openings.survey() if eager else openings.survey()

    for job in _candidates(plan, view, wanted, queue.by_shape if is_review else None):
        if not view.account_of(job).due.rate:
            spot = Search(view, job).free()
        elif not (spot := openings.fit(job, find_room)):
            may_claim = (is_review or job.id in plan.arrivals) and not patience_left(view, job)
            if may_claim and prefers_another_pool(plan, view, job, to_preempt=True):
                continue
            if may_claim and (kind := kind_of(view, job)) not in failed:
                spot = claims.find(job)
                if spot is None:
                    failed.add(kind)
        if spot:
            take(plan, view, job, spot, reasons.for_starting(view, job))
            claims = Claims(view)
        elif not (is_review or openings or eager):
            return


def refill_debug_lane(plan: Plan, view: View) -> None:
    while view.room and not plan.is_full() and (victim := room.next_to_yield(view)):
        preempt(plan, victim, None, reasons.FOR_LANE_ROOM)


def fill_with_unallocated(plan: Plan, view: View) -> None:
    pool = view.pool
    if not pool.unallocated or not (plan.is_stirred or plan.arrivals):
        return
    openings = Openings(plan, view, pool.unallocated, pool.free)
    for job in _candidates(plan, view, openings.survey):
        if spot := openings.fit(job, lambda view, job: Search(view, job).free()):
            take(plan, view, job, spot, reasons.UNALLOCATED)
        elif not openings:
            return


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
    plan: Plan, view: View, wanted: Wanted, firsts_of: Shelves | None = None
) -> Iterator[Job]:
    jobs = best_first(plan, view, wanted, firsts_of)
    if plan.cluster.caps.by_budget:
        jobs = (job for job in jobs if not caps.find_bar(plan.cluster, job, plan.now))
    if len(plan.cluster.pools) > len(Unit):
        jobs = (job for job in jobs if not prefers_another_pool(plan, view, job))
    return jobs
