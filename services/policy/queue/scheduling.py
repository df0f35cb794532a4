"""The steps of the cycle that start waiting jobs, from the debug lane down to unallocated work."""

from collections.abc import Iterator

from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.projections.state.queue import QueuesByShape, queues_of
from tenure.services.policy import reasons, tuning
from tenure.services.policy.placement import headroom
from tenure.services.policy.placement.search import Search, find_room
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.preemption.eligibility import equivalence_class, preemption_delay_left
from tenure.services.policy.preemption.reservations import place_or_reserve, preempt
from tenure.services.policy.queue import caps, debug_lane
from tenure.services.policy.queue.feasibility import FeasibilityCache
from tenure.services.policy.queue.order import Wanted, best_first


def start_debug_jobs(plan: Plan, view: PoolSnapshot) -> None:
    """Under a flood of barred jobs, only arrivals are sure of a look before the next review."""
    queue = view.pool.debug
    if not queue:
        return
    openings = FeasibilityCache(plan, view, queue)
    if not _start_in_lane(plan, view, openings, openings.survey, may_give_up=not plan.is_full_pass):
        arrivals = plan.arrivals.values()
        _start_in_lane(plan, view, openings, lambda: queues_of(arrivals, openings.survey()))


def _start_in_lane(
    plan: Plan,
    view: PoolSnapshot,
    openings: FeasibilityCache,
    wanted: Wanted,
    may_give_up: bool = False,
) -> bool:
    barred = 0
    for job in _candidates(plan, view, wanted):
        if debug_lane.why_blocked(view, job):
            if may_give_up and (barred := barred + 1) == tuning.BLOCKED_DEBUG_JOBS_SKIPPED:
                return False
        elif spot := openings.fit(job, lambda view, job: Candidates(view).find_in_lane(job)):
            place_or_reserve(plan, view, job, spot, reasons.IN_LANE)
        elif not openings:
            break
    return True


def start_by_standing(plan: Plan, view: PoolSnapshot) -> None:
    """Any job may take what is free or spare. It claims more on arrival, and at each review."""
    queue, is_full_pass = view.pool.budgeted, plan.is_full_pass or not view.is_busy()
    if not (queue and (is_full_pass or plan.capacity_changed or plan.arrivals)):
        return
    arrivals = plan.arrivals.values()
    eager = [job for job in arrivals if job.min_runtime and not preemption_delay_left(view, job)]
    openings = FeasibilityCache(plan, view, queue, view.pool.spare)
    claims, failed = Candidates(view), set()

    def wanted() -> QueuesByShape:
        return queues_of(eager, queue.by_shape) | openings.survey() if eager else openings.survey()

    for job in _candidates(plan, view, wanted, queue.by_shape if is_full_pass else None):
        if not view.account_of(job).due.rate:
            spot = Search(view, job).free()
        elif not (spot := openings.fit(job, find_room)):
            may_claim = (is_full_pass or job.id in plan.arrivals) and not preemption_delay_left(
                view, job
            )
            if may_claim and prefers_another_pool(plan, view, job, to_preempt=True):
                continue
            if may_claim and (kind := equivalence_class(view, job)) not in failed:
                spot = claims.find(job)
                if spot is None:
                    failed.add(kind)
        if spot:
            place_or_reserve(plan, view, job, spot, reasons.for_starting(view, job))
            claims = Candidates(view)
        elif not (is_full_pass or openings or eager):
            return


def refill_debug_lane(plan: Plan, view: PoolSnapshot) -> None:
    while view.room and not plan.is_full() and (victim := headroom.next_to_yield(view)):
        preempt(plan, victim, None, reasons.FOR_LANE_ROOM)


def fill_with_unallocated(plan: Plan, view: PoolSnapshot) -> None:
    pool = view.pool
    if not pool.unallocated or not (plan.capacity_changed or plan.arrivals):
        return
    openings = FeasibilityCache(plan, view, pool.unallocated, pool.free)
    for job in _candidates(plan, view, openings.survey):
        if spot := openings.fit(job, lambda view, job: Search(view, job).free()):
            place_or_reserve(plan, view, job, spot, reasons.UNALLOCATED)
        elif not openings:
            return


def wake_for_full_pass(plan: Plan, view: PoolSnapshot) -> None:
    """In a quiet pool, where each step is a review, the end of a protection is worth one."""
    pool = view.pool
    if pool.budgeted:
        plan.wake(plan.next_full_pass)
    if pool.budgeted and not view.is_busy():
        ends = (
            job.running.protected_until for runs in pool.running.values() for job in runs.values()
        )
        plan.wake(min((end for end in ends if end > plan.now), default=plan.next_full_pass))


def _candidates(
    plan: Plan, view: PoolSnapshot, wanted: Wanted, firsts_of: QueuesByShape | None = None
) -> Iterator[Job]:
    jobs = best_first(plan, view, wanted, firsts_of)
    if plan.cluster.caps.by_budget:
        jobs = (job for job in jobs if not caps.why_blocked(plan.cluster, job, plan.now))
    if len(plan.cluster.pools) > len(Unit):
        jobs = (job for job in jobs if not prefers_another_pool(plan, view, job))
    return jobs


# MERGED: A job that accepts several pools waits in each, and lets one go by where another is better.


def prefers_another_pool(
    plan: Plan, view: PoolSnapshot, job: Job, to_preempt: bool = False
) -> bool:
    """An earlier choice with room is better. To a preemption here, so is a later one."""
    if len(job.pools) == 1 or plan.is_last_round:
        return False
    pools = plan.cluster.choices_of(job)
    better = pools if to_preempt else pools[: pools.index(view.pool)]
    views = (PoolSnapshot(plan.cluster, pool, plan.now) for pool in better if pool is not view.pool)
    if not any(find_room(other, job) for other in views):
        return False
    plan.needs_another_round = True  # It may not be this job's turn there.
    return True
