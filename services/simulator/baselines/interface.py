"""A job as a baseline sees it, and a line of such jobs that stays in order."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import msgspec

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.gpu_set import GpuSet, HostGpus
from tenure.services.simulator.schedule import JobRecord


class BaselineJob(msgspec.Struct, eq=False, gc=False):
    """`id` gives the order of arrival. Of the job's duration, a policy may read only estimates."""

    job: JobRecord
    id: int
    width: int
    estimate: Millis  # of all its work
    needs: Millis = 0  # the estimated length of its next run, restart included
    ends: Millis = 0  # the estimated end of its run
    place: HostGpus = ()  # empty once it has been told to leave
    hosts: tuple[int, ...] = ()  # empty once it has left
    exposed: bool = False  # Its run is past its protection.

    @property
    def gives_up(self) -> Millis:
        """The last moment at which it may start."""
        row = self.job.row
        return NEVER if self.job.runs or row.patience is None else row.submit + row.patience


class SortedJobs:
    """Tasks by a key, and then by arrival."""

    def __init__(self) -> None:
        self.tasks: list[BaselineJob] = []
        self._keys: list[tuple[int, int]] = []

    def __bool__(self) -> bool:
        return bool(self.tasks)

    def __iter__(self) -> Iterator[BaselineJob]:
        return iter(self.tasks)

    def add(self, task: BaselineJob, key: int = 0) -> None:
        at = bisect_left(self._keys, (key, task.id))
        self._keys.insert(at, (key, task.id))
        self.tasks.insert(at, task)

    def remove(self, task: BaselineJob, key: int = 0) -> None:
        at = bisect_left(self._keys, (key, task.id))
        assert self.tasks[at] is task
        del self._keys[at], self.tasks[at]

    def beyond(self, key: int) -> list[BaselineJob]:
        """Those with a larger key, the last first."""
        return self.tasks[self.count_up_to(key) :][::-1]

    def count_up_to(self, key: int) -> int:
        return bisect_left(self._keys, (key + 1, 0))


# MERGED: What a baseline policy is: a queue that hears of each change, and then starts what it likes.


class BaselineCluster(Protocol):
    """The cluster, as a baseline may see and change it."""

    now: Millis
    quotas: Mapping[str, int]  # each budget's share, to the nearest GPU
    free: GpuSet  # includes the GPUs of runs that have been told to leave
    takeable: GpuSet  # free, or held by an exposed run

    def start(
        self, task: BaselineJob, place: HostGpus, victims: Iterable[BaselineJob] = ()
    ) -> None:
        """Preempt the victims, and start the task as soon as its place is clear."""


class Baseline(ABC):
    """Each `add` is followed by a `remove`, and each `started` by a `stopped`."""

    def __init__(self, floor: BaselineCluster) -> None:
        self.floor = floor

    @abstractmethod
    def add(self, task: BaselineJob) -> None:
        """It waits from now on."""

    @abstractmethod
    def remove(self, task: BaselineJob) -> None:
        """It waits no longer."""

    @abstractmethod
    def decide(self) -> None:
        """Called after the events of each instant."""

    def started(self, task: BaselineJob) -> None:  # noqa: B027
        """It holds its place."""

    def stopped(self, task: BaselineJob) -> None:  # noqa: B027
        """It has ended, or been told to leave."""

    def hosts_changed(self) -> None:  # noqa: B027
        """A host has gone out of service, or come back."""

    def expose(self, task: BaselineJob) -> bool:
        """Its protection has ended. Say whether this policy might now preempt it."""
        return False

    def try_start(self, task: BaselineJob) -> bool:
        if fits := self.floor.free.fits(task.width):
            self.floor.start(task, self.floor.free.find(task.width))
        return fits

    def try_preempting(
        self, task: BaselineJob, candidates: Iterable[BaselineJob], room: GpuSet
    ) -> bool:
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
