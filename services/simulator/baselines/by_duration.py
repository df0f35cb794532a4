"""Greedy SRPT: from the least estimated time left to the most, run each job that fits.

Its textbook form preempts at any moment. This one waits for a run's protection to end.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.gpu_set import GpuSet
from tenure.services.simulator.baselines.interface import (
    Baseline,
    BaselineCluster,
    BaselineJob,
    SortedJobs,
)

BY_NEED = attrgetter("needs", "id")


class FailedSearch(NamedTuple):
    """The GPUs that are free, or held by an exposed run that is to end after this time."""

    after: Millis
    room: GpuSet


class Srpt(Baseline):
    def __init__(self, floor: BaselineCluster) -> None:
        super().__init__(floor)
        self._queues: dict[int, SortedJobs] = defaultdict(SortedJobs)  # by width
        self._exposed = SortedJobs()
        # Most searches fail as the last did. Keeping what it found up to date costs far less.
        self._shortfalls: dict[int, FailedSearch] = {}

    def add(self, task: BaselineJob) -> None:
        self._queues[task.width].add(task, task.needs)

    def remove(self, task: BaselineJob) -> None:
        self._queues[task.width].remove(task, task.needs)

    def started(self, task: BaselineJob) -> None:
        for _, room in self._shortfalls.values():
            room.remove(task.place)

    def expose(self, task: BaselineJob) -> bool:
        self._exposed.add(task, task.ends)
        for after, room in self._shortfalls.values():
            if task.ends > after:
                room.add(task.place)
        return True

    def stopped(self, task: BaselineJob) -> None:
        if task.exposed:
            self._exposed.remove(task, task.ends)
        for _, room in self._shortfalls.values():
            room.add(task.place)

    def hosts_changed(self) -> None:
        self._shortfalls.clear()

    def decide(self) -> None:
        firsts = [line.tasks[0] for line in self._queues.values() if self._has_hope(line)]
        while firsts:
            firsts.remove(task := min(firsts, key=BY_NEED))
            # If the shortest job of a width finds no room, neither will a longer one.
            if self.try_start(task) or self._try_displacing(task):
                firsts += self._queues[task.width].tasks[:1]

    def _has_hope(self, line: SortedJobs) -> bool:
        if not line.tasks:
            return False
        task = line.tasks[0]
        known = self._shortfalls.get(task.width)
        applies = known and known.after <= self.floor.now + task.needs
        return (known.room if known and applies else self.floor.takeable).fits(task.width)

    def _try_displacing(self, task: BaselineJob) -> bool:
        after, room = self.floor.now + task.needs, self.floor.free.copy()
        self._shortfalls.pop(task.width, None)
        if self.try_preempting(task, self._exposed.beyond(after), room):
            return True
        self._shortfalls[task.width] = FailedSearch(after, room)
        return False


# MERGED: ServerFilling: take the shortest jobs that together fill the cluster, and place the widest first.
# MERGED:
# MERGED: Its textbook form preempts at any moment. Here protected runs stay, and the jobs fill the rest.

WIDTH = attrgetter("width")


class ServerFilling(Baseline):
    def __init__(self, floor: BaselineCluster) -> None:
        super().__init__(floor)
        self._queue, self._exposed = SortedJobs(), SortedJobs()
        self._exposed_by_width: dict[int, SortedJobs] = defaultdict(SortedJobs)

    def add(self, task: BaselineJob) -> None:
        self._queue.add(task, task.needs)

    def remove(self, task: BaselineJob) -> None:
        self._queue.remove(task, task.needs)

    def expose(self, task: BaselineJob) -> bool:
        self._exposed.add(task, task.ends)
        self._exposed_by_width[task.width].add(task, task.ends)
        return True

    def stopped(self, task: BaselineJob) -> None:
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

    def _filling(self) -> tuple[list[BaselineJob], Millis]:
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

    def _try_displacing(self, task: BaselineJob, last_end: Millis) -> bool:
        if not self.floor.takeable.fits(task.width):
            return False
        return self.try_preempting(task, self._behind(task, last_end), self.floor.free.copy())

    def _behind(self, task: BaselineJob, last_end: Millis) -> Iterator[BaselineJob]:
        """The runs that are not among the shortest, and then those to be placed after this job."""
        yield from self._exposed.beyond(last_end)
        for width, runs in sorted(self._exposed_by_width.items()):
            if width <= task.width:
                first = runs.count_up_to(self.floor.now + task.needs) if width == task.width else 0
                yield from reversed(runs.tasks[first : runs.count_up_to(last_end)])
