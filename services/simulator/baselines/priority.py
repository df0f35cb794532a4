"""Priority levels that users choose, and so inflate, with a cap on each budget's protected GPUs.

Jobs go by level and then by arrival, and one that does not fit is skipped. A run that starts within
its budget's share is never preempted, and may preempt the others up to its own level. Any other
may preempt lower levels only. Whoever waits an hour asks for the next level from then on.
"""

from collections import defaultdict

from tenure.schemas.units import HOUR
from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.task import Line, Task

UNALLOCATED, NORMAL, HIGH, URGENT = LEVELS = range(4)
TOLERATED_WAIT = HOUR


class Priority(Baseline):
    """A job's reach is how many levels, from the lowest up, it may preempt."""

    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queues: dict[int, dict[str, Line]] = defaultdict(dict)  # by width, then budget
        self._habits: dict[str, int] = defaultdict(lambda: NORMAL)  # each user's level
        self._levels: dict[Task, int] = {}
        self._sheltered: set[Task] = set()
        self._cap_left = dict(floor.quotas)
        self._exposed: list[dict[Task, None]] = [{} for _ in LEVELS]
        self.hosts_changed()

    def add(self, task: Task) -> None:
        row = task.job.row
        asked = self._habits[row.user] if row.min_runtime else UNALLOCATED
        level = self._levels.setdefault(task, asked)
        self._queues[task.width].setdefault(row.budget, Line()).add(task, -level)

    def remove(self, task: Task) -> None:
        lines, budget = self._queues[task.width], task.job.row.budget
        lines[budget].remove(task, -self._levels[task])
        if not lines[budget]:
            del lines[budget]

    def started(self, task: Task) -> None:
        row, level = task.job.row, self._levels[task]
        for room in self._within_reach.values():
            room.remove(task.place)
        if self._reach(task) > level:
            self._sheltered.add(task)
            self._cap_left[row.budget] -= task.width
        if level != UNALLOCATED and task.job.runs[0].start - row.submit >= TOLERATED_WAIT:
            self._habits[row.user] = max(self._habits[row.user], min(level + 1, URGENT))

    def expose(self, task: Task) -> bool:
        if task in self._sheltered:
            return False
        self._exposed[self._levels[task]][task] = None
        self._bring_within_reach(task)
        return True

    def stopped(self, task: Task) -> None:
        self._exposed[self._levels[task]].pop(task, None)
        for room in self._within_reach.values():
            room.add(task.place)
        if task in self._sheltered:
            self._sheltered.remove(task)
            self._cap_left[task.job.row.budget] += task.width

    def hosts_changed(self) -> None:
        self._within_reach = {reach: self.floor.free.copy() for reach in (NORMAL, HIGH, URGENT)}
        for runs in self._exposed:
            for task in runs:
                self._bring_within_reach(task)

    def decide(self) -> None:
        while able := [task for width in self._queues for task in self._able(width)]:
            task = min(able, key=lambda task: (-self._levels[task], task.id))
            if not self.try_start(task):
                levels = self._exposed[: self._reach(task)]
                newest_first = (run for runs in levels for run in reversed(runs))
                self.try_preempting(task, newest_first, self.floor.free.copy())

    def _able(self, width: int) -> list[Task]:
        """Each budget's first job of this width, if it could start now."""
        lines, floor = self._queues[width], self.floor
        if not (lines and floor.takeable.fits(width)):
            return []
        rooms = (floor.free, *self._within_reach.values(), floor.takeable)
        least = next(reach for reach, room in enumerate(rooms) if room.fits(width))
        return [line.tasks[0] for line in lines.values() if self._reach(line.tasks[0]) >= least]

    def _reach(self, task: Task) -> int:
        level = self._levels[task]
        return level and level + (task.width <= self._cap_left[task.job.row.budget])

    def _bring_within_reach(self, task: Task) -> None:
        for reach, room in self._within_reach.items():
            if reach > self._levels[task]:
                room.add(task.place)
