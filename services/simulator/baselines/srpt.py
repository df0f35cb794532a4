"""Greedy SRPT: from the least estimated time left to the most, run each job that fits.

Its textbook form preempts at any moment. This one waits for a run's protection to end.
"""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from tenure.schemas.units import Millis
from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.room import Room
from tenure.services.simulator.baselines.task import Line, Task

BY_NEED = attrgetter("needs", "id")


class Shortfall(NamedTuple):
    """The GPUs that are free, or held by an exposed run that is to end after this time."""

    after: Millis
    room: Room


class Srpt(Baseline):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self._queues: dict[int, Line] = defaultdict(Line)  # by width
        self._exposed = Line()
        # Most searches fail as the last did. Keeping what it found up to date costs far less.
        self._shortfalls: dict[int, Shortfall] = {}

    def add(self, task: Task) -> None:
        self._queues[task.width].add(task, task.needs)

    def remove(self, task: Task) -> None:
        self._queues[task.width].remove(task, task.needs)

    def started(self, task: Task) -> None:
        for _, room in self._shortfalls.values():
            room.remove(task.place)

    def expose(self, task: Task) -> bool:
        self._exposed.add(task, task.ends)
        for after, room in self._shortfalls.values():
            if task.ends > after:
                room.add(task.place)
        return True

    def stopped(self, task: Task) -> None:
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

    def _has_hope(self, line: Line) -> bool:
        if not line.tasks:
            return False
        task = line.tasks[0]
        known = self._shortfalls.get(task.width)
        applies = known and known.after <= self.floor.now + task.needs
        return (known.room if known and applies else self.floor.takeable).fits(task.width)

    def _try_displacing(self, task: Task) -> bool:
        after, room = self.floor.now + task.needs, self.floor.free.copy()
        self._shortfalls.pop(task.width, None)
        if self.try_preempting(task, self._exposed.beyond(after), room):
            return True
        self._shortfalls[task.width] = Shortfall(after, room)
        return False
