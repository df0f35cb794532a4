"""The steps of the cycle that start waiting jobs: debug jobs, budgeted jobs, then unallocated ones.

Each walks its queue in order, and tries the cheapest way first: free slots, then spare ones, then
those of budgeted runs.
"""

from collections.abc import Callable, Iterator

from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.projections.state.queue import QueuesByShape, queues_of
from tenure.schemas import causes as c
from tenure.services.policy import caps, tuning
from tenure.services.policy.placement import headroom
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search, find_room
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.preemption.eligibility import (
    equivalence_class,
    outranks,
    preemption_delay_left,
)
from tenure.services.policy.preemption.reservations import place_or_reserve, preempt
from tenure.services.policy.queue import debug_lane
from tenure.services.policy.queue.feasibility import FeasibilityCache
from tenure.services.policy.queue.order import best_first


def start_debug_jobs(plan: Plan, snapshot: PoolSnapshot) -> None:
    """If very many are over the lane's limits, only new arrivals are tried until a full pass."""
    if not (queue := snapshot.pool.debug):
        return
    feasible = FeasibilityCache(plan, snapshot, queue)
    most_skipped = None if plan.is_full_pass else tuning.BLOCKED_DEBUG_JOBS_SKIPPED

    def of_arrivals() -> QueuesByShape:
        return queues_of(plan.arrivals.values(), feasible.refresh())

    if not _start_in_debug_lane(plan, snapshot, feasible, feasible.refresh, most_skipped):
        _start_in_debug_lane(plan, snapshot, feasible, of_arrivals, None)


def start_by_standing(plan: Plan, snapshot: PoolSnapshot) -> None:
    """Any job may take free or spare slots. It tries to preempt on arrival and in a full pass."""
    queue, is_full_pass = snapshot.pool.budgeted, plan.is_full_pass or not snapshot.is_busy()
    if not (queue and (is_full_pass or plan.capacity_changed or plan.arrivals)):
        return
    arrivals = (job for job in plan.arrivals.values() if job.min_runtime)
    preemptors = [job for job in arrivals if not preemption_delay_left(snapshot, job)]
    feasible = FeasibilityCache(plan, snapshot, queue, snapshot.pool.spare)
    candidates, failed = Candidates(snapshot), set[object]()

    def worth_trying() -> QueuesByShape:
        return queues_of(preemptors, queue.by_shape) | feasible.refresh()

    def by_preempting(job: Job, find: Callable[[Job], Placement | None]) -> Placement | None:
        if (key := equivalence_class(snapshot, job)) in failed:
            return None
        own = snapshot.pool.running.get(job.budget, {}).values()
        if not (placement := find(job)) and not any(outranks(run, job) for run in own):
            failed.add(key)
        return placement

    def placement_for(job: Job) -> Placement | None:
        is_capped = bool(caps.gpus_lacking(plan.cluster, job))
        if not snapshot.may_preempt(job):
            return None if is_capped else Search(snapshot, job).free()
        if not is_capped and (room := feasible.fit(job, find_room)):
            return room
        if not (is_full_pass or job.id in plan.arrivals) or preemption_delay_left(snapshot, job):
            return None
        if _prefers_another_pool(plan, snapshot, job, to_preempting=True):
            return None
        return by_preempting(job, candidates.find_under_caps if is_capped else candidates.find)

    for job in _in_order(plan, snapshot, worth_trying, queue.by_shape if is_full_pass else None):
        if placement := placement_for(job):
            why = c.NextByFairShare(snapshot.shown_standing(snapshot.account_of(job)))
            place_or_reserve(plan, snapshot, job, placement, why)
            candidates = Candidates(snapshot)
        elif not (is_full_pass or feasible or preemptors):
            return


def restore_debug_headroom(plan: Plan, snapshot: PoolSnapshot) -> None:
    while snapshot.headroom and not plan.is_full() and (victim := headroom.next_victim(snapshot)):
        preempt(plan, victim, c.DebugLaneFull())


def fill_with_unallocated(plan: Plan, snapshot: PoolSnapshot) -> None:
    pool = snapshot.pool
    if not pool.unallocated or not (plan.capacity_changed or plan.arrivals):
        return
    feasible = FeasibilityCache(plan, snapshot, pool.unallocated, pool.free)
    for job in _in_order(plan, snapshot, feasible.refresh):
        if placement := feasible.fit(job, find_room):
            place_or_reserve(plan, snapshot, job, placement, c.FillsIdleCapacity())
        elif not feasible:
            return


def preempt_runs_past_their_cap(plan: Plan) -> None:
    for run, use in caps.runs_past_their_cap(plan):
        preempt(plan, run, use)


def wake_for_full_pass(plan: Plan, snapshot: PoolSnapshot) -> None:
    """In a quiet pool every step is a full pass, and one is made whenever a protection ends."""
    pool = snapshot.pool
    if pool.budgeted:
        plan.wake(plan.next_full_pass)
    if pool.budgeted and not snapshot.is_busy():
        runs = (job.running for jobs in pool.running.values() for job in jobs.values())
        ends = (run.protected_until for run in runs if run.protected_until > plan.now)
        plan.wake(min(ends, default=plan.next_full_pass))


def _start_in_debug_lane(
    plan: Plan,
    snapshot: PoolSnapshot,
    feasible: FeasibilityCache,
    worth_trying: Callable[[], QueuesByShape],
    most_skipped: int | None,
) -> bool:
    """Returns false if it gave up, after skipping that many jobs."""
    skipped = 0
    for job in _in_order(plan, snapshot, worth_trying):
        if debug_lane.why_blocked(snapshot, job):
            placement, is_blocked = None, True
        elif is_blocked := bool(caps.gpus_lacking(plan.cluster, job)):
            placement = _find_in_debug_lane(snapshot, job)  # Its failure says nothing of others.
        else:
            placement = feasible.fit(job, _find_in_debug_lane)
        if placement:
            place_or_reserve(plan, snapshot, job, placement, c.InDebugLane())
        elif is_blocked and (skipped := skipped + 1) == most_skipped:
            return False
        elif not feasible:
            break
    return True


def _find_in_debug_lane(snapshot: PoolSnapshot, job: Job) -> Placement | None:
    return Candidates(snapshot).find_in_debug_lane(job)


def _in_order(
    plan: Plan,
    snapshot: PoolSnapshot,
    worth_trying: Callable[[], QueuesByShape],
    heads_of: QueuesByShape | None = None,
) -> Iterator[Job]:
    """As `best_first`, without the jobs that are out of GPU-hours or that prefer another pool."""
    jobs = best_first(plan, snapshot, worth_trying, heads_of)
    if plan.cluster.caps.meters:
        jobs = (job for job in jobs if not caps.why_out_of_hours(plan.cluster, job, plan.now))
    if len(plan.cluster.pools) > len(Unit):
        jobs = (job for job in jobs if not _prefers_another_pool(plan, snapshot, job))
    return jobs


def _prefers_another_pool(
    plan: Plan, snapshot: PoolSnapshot, job: Job, to_preempting: bool = False
) -> bool:
    """A job that accepts several pools waits in each, and skips this one if a better has room.

    An earlier choice is always better. A later choice is better than preempting here.
    """
    if len(job.pools) == 1 or plan.is_last_round:
        return False
    pools = plan.cluster.choices_of(job)
    better = pools if to_preempting else pools[: pools.index(snapshot.pool)]
    if not any(find_room(plan.snapshot_of(p), job) for p in better if p is not snapshot.pool):
        return False
    plan.needs_another_round = True  # Another job may be ahead of it there, so it may be back.
    return True
