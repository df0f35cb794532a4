"""EASY backfilling: first in, first out, but a job may pass the first if that does not delay it.

The first job that does not fit gets the place that is estimated to be free soonest. A later job
starts if it is estimated to end by then, or if it fits beside that place. Nothing is preempted.
"""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.baseline import Floor
from tenure.services.simulator.baselines.fifo import Fifo
from tenure.services.simulator.baselines.room import Place, Room
from tenure.services.simulator.baselines.task import Line, Task

BY_ARRIVAL = attrgetter("id")


class Reservation(NamedTuple):
    task: Task
    time: Millis
    place: Place


class Easy(Fifo):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._oldest: dict[int, Line] = defaultdict(Line)  # the queue again, by width
        self._shortest: dict[int, Line] = defaultdict(Line)
        self._running = Line()
        self._reservation: Reservation | None = None

    def add(self, task: Task) -> None:
        super().add(task)
        self._oldest[task.width].add(task)
        self._shortest[task.width].add(task, task.needs)

    def remove(self, task: Task) -> None:
        super().remove(task)
        self._oldest[task.width].remove(task)
        self._shortest[task.width].remove(task, task.needs)

    def started(self, task: Task) -> None:
        self._running.add(task, task.ends)

    def stopped(self, task: Task) -> None:
        self._running.remove(task, task.ends)
        if task.ends != self.floor.now:
            self._reservation = None  # It rested on an estimate that has proved wrong.

    def hosts_changed(self) -> None:
        self._reservation = None

    def decide(self) -> None:
        super().decide()
        free = self.floor.free
        while widths := [w for w, line in self._oldest.items() if line and free.fits(w)]:
            reservation, beside = self._reserve(self.queue.tasks[0]), free.copy()
            beside.remove(reservation.place)
            time_left = max(0, reservation.time - self.floor.now)
            task = min(self._passing(widths, beside, time_left), key=BY_ARRIVAL, default=None)
            if task is None:
                return
            self.floor.start(task, (free if task.needs <= time_left else beside).find(task.width))

    def _passing(self, widths: list[int], beside: Room, time_left: Millis) -> Iterator[Task]:
        for width in widths:
            if beside.fits(width):
                yield self._oldest[width].tasks[0]
            else:
                line = self._shortest[width]
                yield from line.tasks[: line.count_up_to(time_left)]

    def _reserve(self, first: Task) -> Reservation:
        if self._reservation is None or self._reservation.task is not first:
            self._reservation = Reservation(first, *self._soonest(first))
        return self._reservation

    def _soonest(self, first: Task) -> tuple[Millis, Place]:
        free, time = self.floor.free, NEVER  # It stays so while too many hosts are in repair.
        then = free.copy()
        for task in self._running:
            if task.ends > time:
                break
            then.add(task.place)
            if time == NEVER and then.fits(first.width):
                time = max(task.ends, self.floor.now)
        # Of the GPUs that it could have, it leaves those that others can use now.
        return time, then.find(first.width, lambda h: ~free.masks[h]) if time < NEVER else ()
