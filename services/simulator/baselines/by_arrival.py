"""First in, first out: start jobs in order of arrival, and stop at the first that does not fit."""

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


class Fifo(Baseline):
    def __init__(self, floor: BaselineCluster) -> None:
        super().__init__(floor)
        self.queue = SortedJobs()

    def add(self, task: BaselineJob) -> None:
        self.queue.add(task)

    def remove(self, task: BaselineJob) -> None:
        self.queue.remove(task)

    def decide(self) -> None:
        while self.queue and self.try_start(self.queue.tasks[0]):
            pass


# MERGED: EASY backfilling: first in, first out, but a job may pass the first if that does not delay it.
# MERGED:
# MERGED: The first job that does not fit gets the place that is estimated to be free soonest. A later job
# MERGED: starts if it is estimated to end by then, or if it fits beside that place. Nothing is preempted.

BY_ARRIVAL = attrgetter("id")


class BackfillReservation(NamedTuple):
    task: BaselineJob
    time: Millis
    place: HostGpus


class Easy(Fifo):
    def __init__(self, floor: BaselineCluster) -> None:
        super().__init__(floor)
        self._oldest: dict[int, SortedJobs] = defaultdict(SortedJobs)  # the queue again, by width
        self._shortest: dict[int, SortedJobs] = defaultdict(SortedJobs)
        self._running = SortedJobs()
        self._reservation: BackfillReservation | None = None

    def add(self, task: BaselineJob) -> None:
        super().add(task)
        self._oldest[task.width].add(task)
        self._shortest[task.width].add(task, task.needs)

    def remove(self, task: BaselineJob) -> None:
        super().remove(task)
        self._oldest[task.width].remove(task)
        self._shortest[task.width].remove(task, task.needs)

    def started(self, task: BaselineJob) -> None:
        self._running.add(task, task.ends)

    def stopped(self, task: BaselineJob) -> None:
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

    def _passing(
        self, widths: list[int], beside: GpuSet, time_left: Millis
    ) -> Iterator[BaselineJob]:
        for width in widths:
            if beside.fits(width):
                yield self._oldest[width].tasks[0]
            else:
                line = self._shortest[width]
                yield from line.tasks[: line.count_up_to(time_left)]

    def _reserve(self, first: BaselineJob) -> BackfillReservation:
        if self._reservation is None or self._reservation.task is not first:
            self._reservation = BackfillReservation(first, *self._soonest(first))
        return self._reservation

    def _soonest(self, first: BaselineJob) -> tuple[Millis, HostGpus]:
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


# MERGED: Fixed partitions: each budget may hold its share of the GPUs, and lends none of it.
# MERGED:
# MERGED: Within a budget it is first in, first out. A job wider than its partition could never run, so it
# MERGED: starts once its budget holds nothing else.


class Quota(Baseline):
    def __init__(self, floor: BaselineCluster) -> None:
        super().__init__(floor)
        self._queues: dict[str, SortedJobs] = defaultdict(SortedJobs)
        self._held: Counter[str] = Counter()

    def add(self, task: BaselineJob) -> None:
        self._queues[task.job.row.budget].add(task)

    def remove(self, task: BaselineJob) -> None:
        self._queues[task.job.row.budget].remove(task)

    def started(self, task: BaselineJob) -> None:
        self._held[task.job.row.budget] += task.width

    def stopped(self, task: BaselineJob) -> None:
        self._held[task.job.row.budget] -= task.width

    def decide(self) -> None:
        while allowed := [q.tasks[0] for b, q in self._queues.items() if q and self._allows(b, q)]:
            self.try_start(min(allowed, key=lambda task: task.id))

    def _allows(self, budget: str, queue: SortedJobs) -> bool:
        held, width = self._held[budget], queue.tasks[0].width
        within = not held or held + width <= self.floor.quotas[budget]
        return within and self.floor.free.fits(width)


# MERGED: Priority levels that users choose, and so inflate, with a cap on each budget's protected GPUs.
# MERGED:
# MERGED: Jobs go by level and then by arrival, and one that does not fit is skipped. A run that starts within
# MERGED: its budget's share is never preempted, and may preempt the others up to its own level. Any other
# MERGED: may preempt lower levels only. Whoever waits an hour asks for the next level from then on.

UNALLOCATED, NORMAL, HIGH, URGENT = LEVELS = range(4)
TOLERATED_WAIT = HOUR


class Priority(Baseline):
    """A job's reach is how many levels, from the lowest up, it may preempt."""

    def __init__(self, floor: BaselineCluster) -> None:
        super().__init__(floor)
        self._queues: dict[int, dict[str, SortedJobs]] = defaultdict(dict)  # by width, then budget
        self._habits: dict[str, int] = defaultdict(lambda: NORMAL)  # each user's level
        self._levels: dict[BaselineJob, int] = {}
        self._sheltered: set[BaselineJob] = set()
        self._cap_left = dict(floor.quotas)
        self._exposed: list[dict[BaselineJob, None]] = [{} for _ in LEVELS]
        self.hosts_changed()

    def add(self, task: BaselineJob) -> None:
        row = task.job.row
        asked = self._habits[row.user] if row.min_runtime else UNALLOCATED
        level = self._levels.setdefault(task, asked)
        self._queues[task.width].setdefault(row.budget, SortedJobs()).add(task, -level)

    def remove(self, task: BaselineJob) -> None:
        lines, budget = self._queues[task.width], task.job.row.budget
        lines[budget].remove(task, -self._levels[task])
        if not lines[budget]:
            del lines[budget]

    def started(self, task: BaselineJob) -> None:
        row, level = task.job.row, self._levels[task]
        for room in self._within_reach.values():
            room.remove(task.place)
        if self._reach(task) > level:
            self._sheltered.add(task)
            self._cap_left[row.budget] -= task.width
        if level != UNALLOCATED and task.job.runs[0].start - row.submit >= TOLERATED_WAIT:
            self._habits[row.user] = max(self._habits[row.user], min(level + 1, URGENT))

    def expose(self, task: BaselineJob) -> bool:
        if task in self._sheltered:
            return False
        self._exposed[self._levels[task]][task] = None
        self._bring_within_reach(task)
        return True

    def stopped(self, task: BaselineJob) -> None:
        self._exposed[self._levels[task]].pop(task, None)
        for room in self._within_reach.values():
            room.add(task.place)
        if task in self._sheltered:
            self._sheltered.remove(task)
            self._cap_left[task.job.row.budget] += task.width

    def hosts_changed(self) -> None:
        self._within_reach = {reach: self.floor.free.copy() for reach in (NORMAL, HIGH, URGENT)}
        for runs in self._exposed:
            for task in runs:
                self._bring_within_reach(task)

    def decide(self) -> None:
        while able := [task for width in self._queues for task in self._able(width)]:
            task = min(able, key=lambda task: (-self._levels[task], task.id))
            if not self.try_start(task):
                levels = self._exposed[: self._reach(task)]
                newest_first = (run for runs in levels for run in reversed(runs))
                self.try_preempting(task, newest_first, self.floor.free.copy())

    def _able(self, width: int) -> list[BaselineJob]:
        """Each budget's first job of this width, if it could start now."""
        lines, floor = self._queues[width], self.floor
        if not (lines and floor.takeable.fits(width)):
            return []
        rooms = (floor.free, *self._within_reach.values(), floor.takeable)
        least = next(reach for reach, room in enumerate(rooms) if room.fits(width))
        return [line.tasks[0] for line in lines.values() if self._reach(line.tasks[0]) >= least]

    def _reach(self, task: BaselineJob) -> int:
        level = self._levels[task]
        return level and level + (task.width <= self._cap_left[task.job.row.budget])

    def _bring_within_reach(self, task: BaselineJob) -> None:
        for reach, room in self._within_reach.items():
            if reach > self._levels[task]:
                room.add(task.place)
