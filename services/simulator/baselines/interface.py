"""What a baseline policy is: a queue that is told of each change, and then starts jobs."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import msgspec

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.gpu_set import GpuSet, HostGpus
from tenure.services.simulator.schedule import ScheduledJob


class BaselineJob(msgspec.Struct, eq=False, gc=False):
    """`id` gives the order of arrival. A policy may read estimates, but not the real duration."""

    record: ScheduledJob
    id: int
    width: int
    estimate: Millis  # of all its work
    next_run: Millis = 0  # the estimated length of its next run, restart included
    estimated_end: Millis = 0  # of its current run
    place: HostGpus = ()  # empty once it has been told to leave
    hosts: tuple[int, ...] = ()  # empty once it has left
    is_preemptible: bool = False  # Its run is past its protection, and the policy may preempt it.

    @property
    def last_start(self) -> Millis:
        """The last moment at which it may start."""
        row = self.record.row
        return NEVER if self.record.runs or row.patience is None else row.submit + row.patience


class SortedJobs:
    """Jobs in order of a key, and then of arrival."""

    def __init__(self) -> None:
        self.jobs: list[BaselineJob] = []
        self._keys: list[tuple[int, int]] = []

    def __bool__(self) -> bool:
        return bool(self.jobs)

    def __iter__(self) -> Iterator[BaselineJob]:
        return iter(self.jobs)

    def add(self, job: BaselineJob, key: int = 0) -> None:
        at = bisect_left(self._keys, (key, job.id))
        self._keys.insert(at, (key, job.id))
        self.jobs.insert(at, job)

    def remove(self, job: BaselineJob, key: int = 0) -> None:
        at = bisect_left(self._keys, (key, job.id))
        assert self.jobs[at] is job
        del self._keys[at], self.jobs[at]

    def after(self, key: int) -> list[BaselineJob]:
        """The jobs with a larger key, the last first."""
        return self.jobs[self.count_up_to(key) :][::-1]

    def count_up_to(self, key: int) -> int:
        return bisect_left(self._keys, (key + 1, 0))


class BaselineCluster(Protocol):
    """The cluster, as a baseline may see and change it."""

    now: Millis
    quotas: Mapping[str, int]  # each budget's share, to the nearest GPU
    free: GpuSet  # includes the GPUs of runs that have been told to leave
    attainable: GpuSet  # free, or held by a preemptible run

    def start(self, job: BaselineJob, place: HostGpus, victims: Iterable[BaselineJob] = ()) -> None:
        """Preempt the victims, and start the job as soon as they have left."""


class Baseline(ABC):
    """Each `add` is followed by a `remove`, and each `started` by a `stopped`."""

    def __init__(self, cluster: BaselineCluster) -> None:
        self.cluster = cluster

    @abstractmethod
    def add(self, job: BaselineJob) -> None:
        """The job has started to wait."""

    @abstractmethod
    def remove(self, job: BaselineJob) -> None:
        """The job no longer waits."""

    @abstractmethod
    def decide(self) -> None:
        """Called after the events of each instant."""

    def started(self, job: BaselineJob) -> None:  # noqa: B027
        """The job holds its GPUs."""

    def stopped(self, job: BaselineJob) -> None:  # noqa: B027
        """The job has ended, or has been told to leave."""

    def hosts_changed(self) -> None:  # noqa: B027
        """A host has gone out of service, or come back."""

    def may_preempt(self, job: BaselineJob) -> bool:
        """The job's protection has ended. Return whether this policy may now preempt it."""
        return False

    def try_start(self, job: BaselineJob) -> bool:
        if fits := self.cluster.free.fits(job.width):
            self.cluster.start(job, self.cluster.free.find(job.width))
        return fits

    def try_preempting(
        self, job: BaselineJob, candidates: Iterable[BaselineJob], gpus: GpuSet
    ) -> bool:
        """Add the candidates' GPUs to `gpus` until the job fits, and preempt those in its way."""
        free, counted = self.cluster.free, []
        for candidate in candidates:
            counted.append(candidate)
            gpus.add(candidate.place)
            if gpus.fits(job.width):
                place = gpus.find(job.width, free.masks.__getitem__)
                taken = dict(place)
                victims = [c for c in counted if any(m & taken.get(h, 0) for h, m in c.place)]
                self.cluster.start(job, place, victims)
                return True
        return False
