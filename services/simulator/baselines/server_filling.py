"""ServerFilling: take the shortest jobs that together fill the cluster, and place the widest first.

Its textbook form preempts at any moment. Here protected runs stay, and the jobs fill the rest.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.task import Line, Task

WIDTH = attrgetter("width")


class ServerFilling(Baseline):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queue, self._exposed = Line(), Line()
        self._exposed_by_width: dict[int, Line] = defaultdict(Line)

    def add(self, task: Task) -> None:
        self._queue.add(task, task.needs)

    def remove(self, task: Task) -> None:
        self._queue.remove(task, task.needs)

    def expose(self, task: Task) -> bool:
        self._exposed.add(task, task.ends)
        self._exposed_by_width[task.width].add(task, task.ends)
        return True

    def stopped(self, task: Task) -> None:
        if task.exposed:
            self._exposed.remove(task, task.ends)
            self._exposed_by_width[task.width].remove(task, task.ends)

    def decide(self) -> None:
        if not self._queue:
            return
        waiting, last_end = self._filling()
        for task in sorted(waiting, key=WIDTH, reverse=True):
            if not (self.try_start(task) or self._try_displacing(task, last_end)):
                return

    def _filling(self) -> tuple[list[Task], Millis]:
        """Those of the shortest jobs that wait, and when the longest of them all would end."""
        now, gpus, runs = self.floor.now, self.floor.takeable.total, self._exposed
        held, waiting = [0, *accumulate(map(WIDTH, runs))], []
        for task in self._queue:
            if held[runs.count_up_to(now + task.needs)] >= gpus:
                break
            waiting.append(task)
            gpus -= task.width
        count = bisect_left(held, gpus)  # of the runs among them
        if not waiting or count > len(runs.tasks):
            return waiting, NEVER
        return waiting, max(now + waiting[-1].needs, runs.tasks[count - 1].ends if count else now)

    def _try_displacing(self, task: Task, last_end: Millis) -> bool:
        if not self.floor.takeable.fits(task.width):
            return False
        return self.try_preempting(task, self._behind(task, last_end), self.floor.free.copy())

    def _behind(self, task: Task, last_end: Millis) -> Iterator[Task]:
        """The runs that are not among the shortest, and then those to be placed after this job."""
        yield from self._exposed.beyond(last_end)
        for width, runs in sorted(self._exposed_by_width.items()):
            if width <= task.width:
                first = runs.count_up_to(self.floor.now + task.needs) if width == task.width else 0
                yield from reversed(runs.tasks[first : runs.count_up_to(last_end)])
