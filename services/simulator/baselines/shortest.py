"""Two policies that favour the shortest estimated remaining time, and preempt for it.

Their textbook forms preempt at any moment and for free. These wait for a run's protection to end.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain
from operator import attrgetter

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.task import Line, Task

BY_NEED, WIDTH = attrgetter("needs", "id"), attrgetter("width")


class _ShortestFirst(Baseline):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self.exposed = Line()

    def expose(self, task: Task) -> bool:
        self.exposed.add(task, task.ends)
        return True

    def stopped(self, task: Task) -> None:
        if task.exposed:
            self.exposed.remove(task, task.ends)

    def longer_than(self, time: Millis) -> list[Task]:
        """The exposed runs with more than this left, the longest first."""
        return self.exposed.tasks[self.exposed.count_up_to(self.floor.now + time) :][::-1]


class Srpt(_ShortestFirst):
    """Greedy: go from the shortest job to the longest, run each that fits, and skip the rest."""

    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queues: dict[int, Line] = defaultdict(Line)  # by width

    def add(self, task: Task) -> None:
        self._queues[task.width].add(task, task.needs)

    def remove(self, task: Task) -> None:
        self._queues[task.width].remove(task, task.needs)

    def decide(self) -> None:
        fits = self.floor.takeable.fits
        firsts = [line.tasks[0] for width, line in self._queues.items() if line and fits(width)]
        while firsts:
            firsts.remove(task := min(firsts, key=BY_NEED))
            # If the shortest job of a width finds no room, neither will a longer one.
            if self.try_start(task) or self._try_displacing(task):
                firsts += self._queues[task.width].tasks[:1]

    def _try_displacing(self, task: Task) -> bool:
        longer = self.longer_than(task.needs)
        return bool(longer) and self.try_preempting(task, longer)


class ServerFilling(_ShortestFirst):
    """Take the shortest jobs that together would fill the cluster, and place the widest first."""

    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queue, self._running = Line(), Line()

    def add(self, task: Task) -> None:
        self._queue.add(task, task.needs)

    def remove(self, task: Task) -> None:
        self._queue.remove(task, task.needs)

    def started(self, task: Task) -> None:
        self._running.add(task, task.ends)

    def stopped(self, task: Task) -> None:
        super().stopped(task)
        self._running.remove(task, task.ends)

    def decide(self) -> None:
        if not self._queue:
            return
        chosen, longest = self._filling()
        for task in sorted(chosen, key=WIDTH, reverse=True):
            if not self.floor.takeable.fits(task.width):
                return
            candidates = chain(self.longer_than(longest), self._placed_after(task, longest))
            if not (self.try_start(task) or self.try_preempting(task, candidates)):
                return

    def _filling(self) -> tuple[list[Task], Millis]:
        """The waiting jobs among those shortest, and the most time that any of them all needs."""
        now, running, queue = self.floor.now, self._running, self._queue.tasks
        held = [0, *accumulate(map(WIDTH, running))]
        # Each job has a GPU or more, so no later one can be among them.
        asked = [0, *accumulate(map(WIDTH, queue[: self.floor.capacity]))]
        count = bisect_left(
            range(len(asked) - 1),
            self.floor.capacity,
            key=lambda n: asked[n] + held[running.count_up_to(now + queue[n].needs)],
        )
        last_run = bisect_left(held, self.floor.capacity - asked[count]) - 1
        if not count or last_run >= len(running.tasks):
            return queue[:count], NEVER
        run_needs = running.tasks[last_run].ends - now if last_run >= 0 else 0
        return queue[:count], max(queue[count - 1].needs, run_needs)

    def _placed_after(self, task: Task, longest: Millis) -> Iterator[Task]:
        """The exposed runs among those shortest that come after this job, the last first."""
        now = self.floor.now
        runs = self.exposed.tasks[: self.exposed.count_up_to(now + longest)]
        after = (r for r in runs if (r.width, now - r.ends) < (task.width, -task.needs))
        yield from sorted(after, key=lambda run: (run.width, -run.ends))
