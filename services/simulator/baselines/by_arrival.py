"""The baselines that serve jobs in order of arrival: FIFO, EASY, quotas and priority levels."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from tenure.schemas.units import HOUR, NEVER, Millis
from tenure.services.simulator.baselines.gpu_set import GpuSet, HostGpus
from tenure.services.simulator.baselines.interface import (
    Baseline,
    BaselineCluster,
    BaselineJob,
    SortedJobs,
)

UNALLOCATED, NORMAL, HIGH, URGENT = LEVELS = range(4)
TOLERATED_WAIT = HOUR
BY_ARRIVAL = attrgetter("id")


class Fifo(Baseline):
    """Start jobs in order of arrival, and stop at the first that does not fit."""

    def __init__(self, cluster: BaselineCluster) -> None:
        super().__init__(cluster)
        self.queue = SortedJobs()

    def add(self, job: BaselineJob) -> None:
        self.queue.add(job)

    def remove(self, job: BaselineJob) -> None:
        self.queue.remove(job)

    def decide(self) -> None:
        while self.queue and self.try_start(self.queue.jobs[0]):
            pass


class BackfillReservation(NamedTuple):
    job: BaselineJob
    time: Millis
    place: HostGpus


class Easy(Fifo):
    """EASY backfilling: FIFO, but a job may pass the first one if that does not delay it.

    The first job that does not fit reserves the GPUs that are estimated to be free soonest. A later
    job starts if it is estimated to end by then, or fits beside them. Nothing is preempted.
    """

    def __init__(self, cluster: BaselineCluster) -> None:
        super().__init__(cluster)
        self._oldest: dict[int, SortedJobs] = defaultdict(SortedJobs)  # the queue again, by width
        self._shortest: dict[int, SortedJobs] = defaultdict(SortedJobs)
        self._running = SortedJobs()
        self._reservation: BackfillReservation | None = None

    def add(self, job: BaselineJob) -> None:
        super().add(job)
        self._oldest[job.width].add(job)
        self._shortest[job.width].add(job, job.next_run)

    def remove(self, job: BaselineJob) -> None:
        super().remove(job)
        self._oldest[job.width].remove(job)
        self._shortest[job.width].remove(job, job.next_run)

    def started(self, job: BaselineJob) -> None:
        self._running.add(job, job.estimated_end)

    def stopped(self, job: BaselineJob) -> None:
        self._running.remove(job, job.estimated_end)
        if job.estimated_end != self.cluster.now:
            self._reservation = None  # It was based on an estimate that was wrong.

    def hosts_changed(self) -> None:
        self._reservation = None

    def decide(self) -> None:
        super().decide()
        free = self.cluster.free
        while widths := [w for w, queue in self._oldest.items() if queue and free.fits(w)]:
            reservation, beside = self._reserve(self.queue.jobs[0]), free.copy()
            beside.remove(reservation.place)
            time_left = max(0, reservation.time - self.cluster.now)
            candidates = self._backfill_candidates(widths, beside, time_left)
            if (job := min(candidates, key=BY_ARRIVAL, default=None)) is None:
                return
            self.cluster.start(job, (free if job.next_run <= time_left else beside).find(job.width))

    def _backfill_candidates(
        self, widths: list[int], beside: GpuSet, time_left: Millis
    ) -> Iterator[BaselineJob]:
        for width in widths:
            if beside.fits(width):
                yield self._oldest[width].jobs[0]
            else:
                queue = self._shortest[width]
                yield from queue.jobs[: queue.count_up_to(time_left)]

    def _reserve(self, first: BaselineJob) -> BackfillReservation:
        if self._reservation is None or self._reservation.job is not first:
            self._reservation = BackfillReservation(first, *self._earliest_start(first))
        return self._reservation

    def _earliest_start(self, first: BaselineJob) -> tuple[Millis, HostGpus]:
        free, time = self.cluster.free, NEVER  # if too many hosts are in repair
        then = free.copy()
        for job in self._running:
            if job.estimated_end > time:
                break
            then.add(job.place)
            if time == NEVER and then.fits(first.width):
                time = max(job.estimated_end, self.cluster.now)
        # Prefer GPUs that are busy now, so that the free ones stay open for backfilling.
        return time, then.find(first.width, lambda h: ~free.masks[h]) if time < NEVER else ()


class Quota(Baseline):
    """Fixed partitions: each budget may hold its share of the GPUs, and lends none of it.

    Within a budget it is FIFO. A job wider than its partition could never run, so it starts once
    its budget holds nothing else.
    """

    def __init__(self, cluster: BaselineCluster) -> None:
        super().__init__(cluster)
        self._queues: dict[str, SortedJobs] = defaultdict(SortedJobs)
        self._held: Counter[str] = Counter()

    def add(self, job: BaselineJob) -> None:
        self._queues[job.record.row.budget].add(job)

    def remove(self, job: BaselineJob) -> None:
        self._queues[job.record.row.budget].remove(job)

    def started(self, job: BaselineJob) -> None:
        self._held[job.record.row.budget] += job.width

    def stopped(self, job: BaselineJob) -> None:
        self._held[job.record.row.budget] -= job.width

    def decide(self) -> None:
        while allowed := [q.jobs[0] for b, q in self._queues.items() if q and self._allows(b, q)]:
            self.try_start(min(allowed, key=BY_ARRIVAL))

    def _allows(self, budget: str, queue: SortedJobs) -> bool:
        held, width = self._held[budget], queue.jobs[0].width
        within = not held or held + width <= self.cluster.quotas[budget]
        return within and self.cluster.free.fits(width)


class Priority(Baseline):
    """Priority levels that users choose, and so inflate, with a cap on protected GPUs.

    Jobs go by level and then by arrival, and one that does not fit is skipped. A run that starts
    within its budget's share is never preempted, and may preempt others up to its own level. Any
    other may preempt only lower levels. A job's *reach* is the number of levels that it may
    preempt. A user who has waited an hour asks for the next level from then on.
    """

    def __init__(self, cluster: BaselineCluster) -> None:
        super().__init__(cluster)
        self._queues: dict[int, dict[str, SortedJobs]] = defaultdict(dict)  # by width, then budget
        self._user_levels: dict[str, int] = defaultdict(lambda: NORMAL)
        self._levels: dict[BaselineJob, int] = {}
        self._within_cap: set[BaselineJob] = set()
        self._cap_left = dict(cluster.quotas)
        self._preemptible: list[dict[BaselineJob, None]] = [{} for _ in LEVELS]
        self.hosts_changed()

    def add(self, job: BaselineJob) -> None:
        row = job.record.row
        asked = self._user_levels[row.user] if row.min_runtime else UNALLOCATED
        level = self._levels.setdefault(job, asked)
        self._queues[job.width].setdefault(row.budget, SortedJobs()).add(job, -level)

    def remove(self, job: BaselineJob) -> None:
        queues, budget = self._queues[job.width], job.record.row.budget
        queues[budget].remove(job, -self._levels[job])
        if not queues[budget]:
            del queues[budget]

    def started(self, job: BaselineJob) -> None:
        row, level = job.record.row, self._levels[job]
        for gpus in self._gpus_by_reach.values():
            gpus.remove(job.place)
        if self._reach(job) > level:
            self._within_cap.add(job)
            self._cap_left[row.budget] -= job.width
        if level != UNALLOCATED and job.record.runs[0].start - row.submit >= TOLERATED_WAIT:
            self._user_levels[row.user] = max(self._user_levels[row.user], min(level + 1, URGENT))

    def may_preempt(self, job: BaselineJob) -> bool:
        if job in self._within_cap:
            return False
        self._preemptible[self._levels[job]][job] = None
        self._add_to_reach(job)
        return True

    def stopped(self, job: BaselineJob) -> None:
        self._preemptible[self._levels[job]].pop(job, None)
        for gpus in self._gpus_by_reach.values():
            gpus.add(job.place)
        if job in self._within_cap:
            self._within_cap.remove(job)
            self._cap_left[job.record.row.budget] += job.width

    def hosts_changed(self) -> None:
        self._gpus_by_reach = {reach: self.cluster.free.copy() for reach in (NORMAL, HIGH, URGENT)}
        for runs in self._preemptible:
            for job in runs:
                self._add_to_reach(job)

    def decide(self) -> None:
        while ready := [job for width in self._queues for job in self._could_start(width)]:
            job = min(ready, key=lambda job: (-self._levels[job], job.id))
            if not self.try_start(job):
                levels = self._preemptible[: self._reach(job)]
                newest_first = (run for runs in levels for run in reversed(runs))
                self.try_preempting(job, newest_first, self.cluster.free.copy())

    def _could_start(self, width: int) -> list[BaselineJob]:
        """Each budget's first job of this width, if it could start now."""
        queues, cluster = self._queues[width], self.cluster
        if not (queues and cluster.attainable.fits(width)):
            return []
        gpu_sets = (cluster.free, *self._gpus_by_reach.values(), cluster.attainable)
        least = next(reach for reach, gpus in enumerate(gpu_sets) if gpus.fits(width))
        return [queue.jobs[0] for queue in queues.values() if self._reach(queue.jobs[0]) >= least]

    def _reach(self, job: BaselineJob) -> int:
        level = self._levels[job]
        return level and level + (job.width <= self._cap_left[job.record.row.budget])

    def _add_to_reach(self, job: BaselineJob) -> None:
        for reach, gpus in self._gpus_by_reach.items():
            if reach > self._levels[job]:
                gpus.add(job.place)
