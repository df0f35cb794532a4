"""Rules out whole shapes of job that fit nowhere, so that most steps need not sort the queue."""

from collections.abc import Callable

from tenure.projections.state.jobs import Job, Shape, roles_in
from tenure.projections.state.queue import Queue, QueuesByShape
from tenure.projections.state.slots import SlotIndex
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import might_fit
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot


class FeasibilityCache:
    """The shapes in a queue that might fit on the slots of one index or, with none, anywhere.

    It is false once no shape is left.
    """

    def __init__(
        self, plan: Plan, snapshot: PoolSnapshot, queue: Queue, index: SlotIndex | None = None
    ) -> None:
        self._plan, self._snapshot, self._queue, self._index = plan, snapshot, queue, index
        self._shapes: set[Shape] = set()
        self._failed_stays: dict[Shape, Millis] = {}  # the shortest that has found no room

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def refresh(self) -> QueuesByShape:
        """The queues of the shapes that might fit. Call it again after each decision."""
        found, index = self._queue.by_shape, self._index
        if index and not self._plan.capacity_changed:  # Only an arrival can start, then.
            shapes = {job.shape for job in self._plan.arrivals.values()}
            found = {shape: found[shape] for shape in shapes if shape in found}
        if index:
            whole = index.unreserved.total + index.with_reserved.total
            widest = NEVER if index.shared.total else whole
            found = {s: found[s] for s in found if s[0] <= widest and self._might_fit(index, s)}
        self._shapes, self._failed_stays = set(found), {}
        return found

    def fit(
        self, job: Job, find: Callable[[PoolSnapshot, Job], Placement | None]
    ) -> Placement | None:
        """Calls `find`, unless it has failed for a job of this shape that would stay no longer."""
        shape, stay = job.shape, self._snapshot.shortest_stay_of(job)
        if stay >= self._failed_stays.get(shape, NEVER):
            return None
        if (placement := find(self._snapshot, job)) is None:
            self._failed_stays[shape] = stay
            if shape in self._shapes and stay <= self._shortest_stay(shape):
                self._shapes.remove(shape)
        return placement

    def _might_fit(self, index: SlotIndex, shape: Shape) -> bool:
        longest = _longest_stay(self._snapshot, index, shape)
        return longest == NEVER or (longest > 0 and self._shortest_stay(shape) <= longest)

    def _shortest_stay(self, shape: Shape) -> Millis:
        shortest_run = self._snapshot.shortest_run
        return min([max(run, shortest_run) + grace for run, grace in self._queue.terms[shape]])


def _longest_stay(snapshot: PoolSnapshot, index: SlotIndex, shape: Shape) -> Millis:
    """An upper bound on how long such a job could stay. It is finite if it must be backfilled."""
    if not might_fit(snapshot.pool, index, shape):
        return 0
    pool, (width, needs), unreserved = snapshot.pool, shape, index.unreserved
    if needs.shares_gpus or roles_in(shape):
        return NEVER
    layout = layouts_of(pool, shape)[-1]
    if layout.members > 1:
        if unreserved.total >= width:
            return NEVER
    elif unreserved.hosts_from(width) and unreserved.total - width >= snapshot.headroom:
        return NEVER
    if not (hosts := index.with_reserved.hosts_from(layout.each)):
        return 0
    ends = [each.backfill_until for each in pool.reservation_statuses() if each.hosts & hosts]
    return max(ends) - snapshot.now
