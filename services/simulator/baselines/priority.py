"""Priority levels that users choose, and so inflate, with a cap on each budget's protected GPUs.

Jobs go by level and then by arrival, and one that does not fit is skipped. A run that starts within
its budget's share is never preempted, and may preempt the others up to its own level. Any other
may preempt lower levels only. Whoever waits an hour asks for the next level from then on.
"""

from collections import Counter, defaultdict
from heapq import heapify, heappop, heappush

from tenure.schemas.units import HOUR
from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.task import Line, Task

UNALLOCATED, NORMAL, HIGH, URGENT = LEVELS = range(4)
TOLERATED_WAIT = HOUR


class Priority(Baseline):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queues: dict[int, dict[str, Line]] = defaultdict(dict)  # by width, then budget
        self._habits: dict[str, int] = defaultdict(lambda: NORMAL)  # each user's level
        self._levels: dict[Task, int] = {}
        self._sheltered: set[Task] = set()
        self._sheltered_gpus: Counter[str] = Counter()
        self._exposed: list[dict[Task, None]] = [{} for _ in LEVELS]
        self._failed: set[tuple[int, int]] = set()  # widths and reaches that found no room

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
        if self._within_cap(task):
            self._sheltered.add(task)
            self._sheltered_gpus[row.budget] += task.width
        if level != UNALLOCATED and task.job.runs[0].start - row.submit >= TOLERATED_WAIT:
            self._habits[row.user] = max(self._habits[row.user], min(level + 1, URGENT))

    def expose(self, task: Task) -> bool:
        if task in self._sheltered:
            return False
        self._exposed[self._levels[task]][task] = None
        self._failed.clear()
        return True

    def stopped(self, task: Task) -> None:
        self._exposed[self._levels[task]].pop(task, None)
        self._failed.clear()
        if task in self._sheltered:
            self._sheltered.remove(task)
            self._sheltered_gpus[task.job.row.budget] -= task.width

    def hosts_changed(self) -> None:
        self._failed.clear()

    def decide(self) -> None:
        firsts = [
            self._turn(line)
            for width, lines in self._queues.items()
            if lines and self.floor.takeable.fits(width)
            for line in lines.values()
        ]
        heapify(firsts)
        while firsts:
            *_, line = heappop(firsts)
            if self._try(line.tasks[0]) and line:
                heappush(firsts, self._turn(line))

    def _turn(self, line: Line) -> tuple[int, int, Line]:
        return -self._levels[line.tasks[0]], line.tasks[0].id, line

    def _try(self, task: Task) -> bool:
        if self.try_start(task):
            return True
        reach = self._levels[task] + self._within_cap(task)  # It may preempt the levels below.
        if (task.width, reach) not in self._failed:
            newest_first = (run for runs in self._exposed[:reach] for run in reversed(runs))
            if self.try_preempting(task, newest_first):
                return True
            self._failed.add((task.width, reach))
        return False

    def _within_cap(self, task: Task) -> bool:
        row = task.job.row
        room = self.floor.quotas[row.budget] - self._sheltered_gpus[row.budget]
        return bool(row.min_runtime) and task.width <= room
