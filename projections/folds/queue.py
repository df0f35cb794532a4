"""Waiting jobs, filed so that a pass finds the next without reading them all."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter

from tenure.projections.folds.jobs import Job

Turn = tuple[str, str]  # a budget and a user
Lines = dict[Turn, list[Job]]  # each turn's jobs of one width, best rank first

_rank = attrgetter("rank")


class Queue:
    def __init__(self) -> None:
        self.by_width: dict[int, Lines] = {}

    def __bool__(self) -> bool:
        return bool(self.by_width)

    def __iter__(self) -> Iterator[Job]:
        return (job for lines in self.by_width.values() for line in lines.values() for job in line)

    def add(self, job: Job) -> None:
        insort(self.by_width.setdefault(job.width, {}).setdefault(job.turn, []), job, key=_rank)

    def remove(self, job: Job) -> None:
        lines = self.by_width[job.width]
        line = lines[job.turn]
        del line[bisect_left(line, job.rank, key=_rank)]
        if not line:
            del lines[job.turn]
        if not lines:
            del self.by_width[job.width]
