"""What a baseline policy is: a queue that hears of each change, and then starts what it likes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Protocol

from tenure.schemas.units import Millis
from tenure.services.simulator.baselines.room import Place, Room
from tenure.services.simulator.baselines.task import Task


class Floor(Protocol):
    """The cluster, as a baseline may see and change it."""

    now: Millis
    quotas: Mapping[str, int]  # each budget's share, to the nearest GPU
    free: Room  # includes the GPUs of runs that have been told to leave
    takeable: Room  # free, or held by an exposed run

    def start(self, task: Task, place: Place, victims: Iterable[Task] = ()) -> None:
        """Preempt the victims, and start the task as soon as its place is clear."""


class Baseline(ABC):
    """Each `add` is followed by a `remove`, and each `started` by a `stopped`."""

    def __init__(self, floor: Floor) -> None:
        self.floor = floor

    @abstractmethod
    def add(self, task: Task) -> None:
        """It waits from now on."""

    @abstractmethod
    def remove(self, task: Task) -> None:
        """It waits no longer."""

    @abstractmethod
    def decide(self) -> None:
        """Called after the events of each instant."""

    def started(self, task: Task) -> None:  # noqa: B027
        """It holds its place."""

    def stopped(self, task: Task) -> None:  # noqa: B027
        """It has ended, or been told to leave."""

    def hosts_changed(self) -> None:  # noqa: B027
        """A host has gone out of service, or come back."""

    def expose(self, task: Task) -> bool:
        """Its protection has ended. Say whether this policy might now preempt it."""
        return False

    def try_start(self, task: Task) -> bool:
        if fits := self.floor.free.fits(task.width):
            self.floor.start(task, self.floor.free.find(task.width))
        return fits

    def try_preempting(self, task: Task, candidates: Iterable[Task], room: Room) -> bool:
        """Add the candidates' GPUs to a copy of the free room until it fits. Spare the rest."""
        free, counted = self.floor.free, []
        for candidate in candidates:
            counted.append(candidate)
            room.add(candidate.place)
            if room.fits(task.width):
                place = room.find(task.width, free.masks.__getitem__)
                taken = dict(place)
                victims = [c for c in counted if any(m & taken.get(h, 0) for h, m in c.place)]
                self.floor.start(task, place, victims)
                return True
        return False
