"""A job as a baseline sees it, and a line of such jobs that stays in order."""

from bisect import bisect_left
from collections.abc import Iterator

import msgspec

from tenure.schemas.units import NEVER, Millis
from tenure.services.simulator.baselines.room import Place
from tenure.services.simulator.schedule import JobRecord


class Task(msgspec.Struct, eq=False, gc=False):
    """`id` gives the order of arrival. Of the job's duration, a policy may read only estimates."""

    job: JobRecord
    id: int
    width: int
    estimate: Millis  # of all its work
    needs: Millis = 0  # the estimated length of its next run, restart included
    ends: Millis = 0  # the estimated end of its run
    place: Place = ()  # empty once it has been told to leave
    hosts: tuple[int, ...] = ()  # empty once it has left
    exposed: bool = False  # Its run is past its protection.

    @property
    def gives_up(self) -> Millis:
        """The last moment at which it may start."""
        row = self.job.row
        return NEVER if self.job.runs or row.patience is None else row.submit + row.patience


class Line:
    """Tasks by a key, and then by arrival."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self._keys: list[tuple[int, int]] = []

    def __bool__(self) -> bool:
        return bool(self.tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    def add(self, task: Task, key: int = 0) -> None:
        at = bisect_left(self._keys, (key, task.id))
        self._keys.insert(at, (key, task.id))
        self.tasks.insert(at, task)

    def remove(self, task: Task, key: int = 0) -> None:
        at = bisect_left(self._keys, (key, task.id))
        assert self.tasks[at] is task
        del self._keys[at], self.tasks[at]

    def beyond(self, key: int) -> list[Task]:
        """Those with a larger key, the last first."""
        return self.tasks[self.count_up_to(key) :][::-1]

    def count_up_to(self, key: int) -> int:
        return bisect_left(self._keys, (key + 1, 0))
