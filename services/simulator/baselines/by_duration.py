"""The baselines that serve the shortest jobs first, by their estimated durations.

In their textbook forms they preempt at any moment. Here they wait for a run's protection to end.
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

BY_LENGTH = attrgetter("next_run", "id")
WIDTH = attrgetter("width")


class FailedSearch(NamedTuple):
    """The GPUs that are free, or held by a preemptible run that will end after this time."""

    after: Millis
    gpus: GpuSet


class Srpt(Baseline):
    """Greedy SRPT: from the least estimated time left to the most, run each job that fits."""

    def __init__(self, cluster: BaselineCluster) -> None:
        super().__init__(cluster)
        self._queues: dict[int, SortedJobs] = defaultdict(SortedJobs)  # by width
        self._preemptible = SortedJobs()
        # By width. Most searches fail like the last, and updating its result is far cheaper.
        self._failed_searches: dict[int, FailedSearch] = {}

    def add(self, job: BaselineJob) -> None:
        self._queues[job.width].add(job, job.next_run)

    def remove(self, job: BaselineJob) -> None:
        self._queues[job.width].remove(job, job.next_run)

    def started(self, job: BaselineJob) -> None:
        for _, gpus in self._failed_searches.values():
            gpus.remove(job.place)

    def may_preempt(self, job: BaselineJob) -> bool:
        self._preemptible.add(job, job.estimated_end)
        for after, gpus in self._failed_searches.values():
            if job.estimated_end > after:
                gpus.add(job.place)
        return True

    def stopped(self, job: BaselineJob) -> None:
        if job.is_preemptible:
            self._preemptible.remove(job, job.estimated_end)
        for _, gpus in self._failed_searches.values():
            gpus.add(job.place)

    def hosts_changed(self) -> None:
        self._failed_searches.clear()

    def decide(self) -> None:
        firsts = [queue.jobs[0] for queue in self._queues.values() if self._may_fit(queue)]
        while firsts:
            firsts.remove(job := min(firsts, key=BY_LENGTH))
            # If the shortest job of a width does not fit, neither will a longer one.
            if self.try_start(job) or self._try_preempting_longer(job):
                firsts += self._queues[job.width].jobs[:1]

    def _may_fit(self, queue: SortedJobs) -> bool:
        if not queue.jobs:
            return False
        job = queue.jobs[0]
        known = self._failed_searches.get(job.width)
        applies = known and known.after <= self.cluster.now + job.next_run
        return (known.gpus if known and applies else self.cluster.attainable).fits(job.width)

    def _try_preempting_longer(self, job: BaselineJob) -> bool:
        after, gpus = self.cluster.now + job.next_run, self.cluster.free.copy()
        self._failed_searches.pop(job.width, None)
        if self.try_preempting(job, self._preemptible.after(after), gpus):
            return True
        self._failed_searches[job.width] = FailedSearch(after, gpus)
        return False


class ServerFilling(Baseline):
    """Take the shortest jobs that together fill the unprotected GPUs. Place the widest first."""

    def __init__(self, cluster: BaselineCluster) -> None:
        super().__init__(cluster)
        self._queue, self._preemptible = SortedJobs(), SortedJobs()
        self._preemptible_by_width: dict[int, SortedJobs] = defaultdict(SortedJobs)

    def add(self, job: BaselineJob) -> None:
        self._queue.add(job, job.next_run)

    def remove(self, job: BaselineJob) -> None:
        self._queue.remove(job, job.next_run)

    def may_preempt(self, job: BaselineJob) -> bool:
        self._preemptible.add(job, job.estimated_end)
        self._preemptible_by_width[job.width].add(job, job.estimated_end)
        return True

    def stopped(self, job: BaselineJob) -> None:
        if job.is_preemptible:
            self._preemptible.remove(job, job.estimated_end)
            self._preemptible_by_width[job.width].remove(job, job.estimated_end)

    def decide(self) -> None:
        if not self._queue:
            return
        waiting, last_end = self._shortest_that_fill()
        for job in sorted(waiting, key=WIDTH, reverse=True):
            if not (self.try_start(job) or self._try_preempting_longer(job, last_end)):
                return

    def _shortest_that_fill(self) -> tuple[list[BaselineJob], Millis]:
        """The waiting jobs among the shortest, and when the longest of all those would end."""
        now, gpus, runs = self.cluster.now, self.cluster.attainable.total, self._preemptible
        held, waiting = [0, *accumulate(map(WIDTH, runs))], []
        for job in self._queue:
            if held[runs.count_up_to(now + job.next_run)] >= gpus:
                break
            waiting.append(job)
            gpus -= job.width
        count = bisect_left(held, gpus)  # of the runs among them
        if not waiting or count > len(runs.jobs):
            return waiting, NEVER
        last_run_end = runs.jobs[count - 1].estimated_end if count else now
        return waiting, max(now + waiting[-1].next_run, last_run_end)

    def _try_preempting_longer(self, job: BaselineJob, last_end: Millis) -> bool:
        if not self.cluster.attainable.fits(job.width):
            return False
        candidates = self._victims_in_order(job, last_end)
        return self.try_preempting(job, candidates, self.cluster.free.copy())

    def _victims_in_order(self, job: BaselineJob, last_end: Millis) -> Iterator[BaselineJob]:
        """The runs that are not among the shortest, and then those that rank after this job."""
        yield from self._preemptible.after(last_end)
        own_end = self.cluster.now + job.next_run
        for width, runs in sorted(self._preemptible_by_width.items()):
            if width <= job.width:
                first = runs.count_up_to(own_end) if width == job.width else 0
                yield from reversed(runs.jobs[first : runs.count_up_to(last_end)])
