"""Waiting jobs, filed so that a pass finds the next without reading them all."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter

from tenure.projections.folds.jobs import Job, Shape

Turn = tuple[str, str]  # a budget and a user

_rank = attrgetter("rank")
_stay = attrgetter("min_runtime", "grace", "rank")


class Line:
    """One turn's jobs of one shape."""

    __slots__ = ("by_rank", "by_stay")

    def __init__(self) -> None:
        self.by_rank: list[Job] = []
        self.by_stay: list[Job] = []  # The first fits the shortest gap.


Lines = dict[Turn, Line]


class Queue:
    def __init__(self) -> None:
        self.by_shape: dict[Shape, Lines] = {}

    def __bool__(self) -> bool:
        return bool(self.by_shape)

    def __iter__(self) -> Iterator[Job]:
        lines = (line for lines in self.by_shape.values() for line in lines.values())
        return (job for line in lines for job in line.by_rank)

    def add(self, job: Job) -> None:
        lines = self.by_shape.setdefault(job.shape, {})
        if (line := lines.get(job.turn)) is None:
            line = lines[job.turn] = Line()
        insort(line.by_rank, job, key=_rank)
        insort(line.by_stay, job, key=_stay)

    def remove(self, job: Job) -> None:
        lines = self.by_shape[job.shape]
        line = lines[job.turn]
        del line.by_rank[bisect_left(line.by_rank, job.rank, key=_rank)]
        del line.by_stay[bisect_left(line.by_stay, _stay(job), key=_stay)]
        if not line.by_rank:
            del lines[job.turn]
        if not lines:
            del self.by_shape[job.shape]
