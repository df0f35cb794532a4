"""Fixed partitions: each budget may hold its share of the GPUs, and lends none of it.

Within a budget it is first in, first out. A job wider than its partition could never run, so it
starts once its budget holds nothing else.
"""

from collections import Counter, defaultdict

from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.task import Line, Task


class Quota(Baseline):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queues: dict[str, Line] = defaultdict(Line)
        self._held: Counter[str] = Counter()

    def add(self, task: Task) -> None:
        self._queues[task.job.row.budget].add(task)

    def remove(self, task: Task) -> None:
        self._queues[task.job.row.budget].remove(task)

    def started(self, task: Task) -> None:
        self._held[task.job.row.budget] += task.width

    def stopped(self, task: Task) -> None:
        self._held[task.job.row.budget] -= task.width

    def decide(self) -> None:
        while allowed := [q.tasks[0] for b, q in self._queues.items() if q and self._allows(b, q)]:
            self.try_start(min(allowed, key=lambda task: task.id))

    def _allows(self, budget: str, queue: Line) -> bool:
        held, width = self._held[budget], queue.tasks[0].width
        within = not held or held + width <= self.floor.quotas[budget]
        return within and self.floor.free.fits(width)
