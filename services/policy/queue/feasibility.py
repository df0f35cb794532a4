"""Which waiting jobs might find room. Most steps can start none, and need not sort the queue."""

from collections.abc import Callable

from tenure.projections.state.jobs import Job, Shape
from tenure.projections.state.queue import Queue, QueuesByShape
from tenure.projections.state.slots import SlotIndex
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import longest_stay
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot


class FeasibilityCache:
    """The shapes that might fit on slots of one kind or, with no kind, anywhere."""

    def __init__(
        self, plan: Plan, view: PoolSnapshot, queue: Queue, kind: SlotIndex | None = None
    ) -> None:
        self._plan, self._view, self._queue, self._kind = plan, view, queue, kind
        self._shapes: set[Shape] = set()
        self._too_long: dict[Shape, Millis] = {}

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def survey(self) -> QueuesByShape:
        """Call it again after each decision."""
        found, kind = self._queue.by_shape, self._kind
        if kind and not self._plan.capacity_changed:  # With no new room, only an arrival can start.
            shapes = {job.shape for job in self._plan.arrivals.values()}
            found = {shape: found[shape] for shape in shapes if shape in found}
        if kind:
            most = NEVER if kind.shared.total else kind.unreserved.total + kind.with_reserved.total
            found = {s: found[s] for s in found if s[0] <= most and self._might_fit(kind, s)}
        self._shapes, self._too_long = set(found), {}
        return found

    def fit(
        self, job: Job, find: Callable[[PoolSnapshot, Job], Placement | None]
    ) -> Placement | None:
        """Where a job found no room, one of its shape that would stay as long finds none either."""
        shape, stay = job.shape, self._view.shortest_stay_of(job)
        if stay >= self._too_long.get(shape, NEVER):
            return None
        if (spot := find(self._view, job)) is None:
            self._too_long[shape] = stay
            if shape in self._shapes and stay <= self._shortest_stay(shape):
                self._shapes.remove(shape)
        return spot

    def _might_fit(self, kind: SlotIndex, shape: Shape) -> bool:
        longest = longest_stay(self._view, kind, shape)
        return longest == NEVER or (longest > 0 and self._shortest_stay(shape) <= longest)

    def _shortest_stay(self, shape: Shape) -> Millis:
        shortest_run = self._view.shortest_run
        return min([max(run, shortest_run) + grace for run, grace in self._queue.terms[shape]])
