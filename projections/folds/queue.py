"""Waiting jobs, filed so that a pass finds the next without reading them all."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from tenure.projections.folds.counts import count_down, count_up
from tenure.projections.folds.jobs import Job, Shape
from tenure.schemas.units import Millis

Turn = tuple[str, str]  # a budget and a user

_rank = attrgetter("rank")
_stay = attrgetter("min_runtime", "grace", "rank")


class Line:
    """One turn's jobs of one shape."""

    __slots__ = ("by_rank", "by_stay")

    def __init__(self) -> None:
        self.by_rank: list[Job] = []
        self.by_stay: list[Job] = []  # The first fits the shortest gap.


Shelf = dict[str, dict[Turn, Line]]  # the lines of one shape, by the budget of their turn
Shelves = dict[Shape, Shelf]


class Queue:
    def __init__(self) -> None:
        self.by_shape: Shelves = {}
        self.terms: dict[Shape, dict[tuple[Millis, Millis], int]] = {}  # by min_runtime and grace

    def __bool__(self) -> bool:
        return bool(self.by_shape)

    def __iter__(self) -> Iterator[Job]:
        return (job for _, line in self.lines() for job in line.by_rank)

    def lines(self) -> Iterator[tuple[Turn, Line]]:
        for shelf in self.by_shape.values():
            for lines in shelf.values():
                yield from lines.items()

    def add(self, job: Job) -> None:
        shape, turn = job.shape, job.turn
        if shape not in self.by_shape:
            self.by_shape[shape], self.terms[shape] = {}, {}
        lines = self.by_shape[shape].setdefault(turn[0], {})
        if (line := lines.get(turn)) is None:
            line = lines[turn] = Line()
        _file(line.by_rank, job, _rank)
        _file(line.by_stay, job, _stay)
        count_up(self.terms[shape], (job.min_runtime, job.grace))

    def remove(self, job: Job) -> None:
        shape, turn = job.shape, job.turn
        shelf = self.by_shape[shape]
        lines = shelf[turn[0]]
        count_down(self.terms[shape], (job.min_runtime, job.grace))
        if len((line := lines[turn]).by_rank) > 1:
            del line.by_rank[bisect_left(line.by_rank, job.rank, key=_rank)]
            del line.by_stay[bisect_left(line.by_stay, _stay(job), key=_stay)]
        elif len(lines) > 1:
            del lines[turn]
        elif len(shelf) > 1:
            del shelf[turn[0]]
        else:
            del self.by_shape[shape], self.terms[shape]


def _file(jobs: list[Job], job: Job, key: Callable[[Job], Any]) -> None:
    if jobs and key(job) < key(jobs[-1]):
        insort(jobs, job, key=key)
    else:  # as for most new jobs
        jobs.append(job)


def shelves_of(jobs: Iterable[Job], shelves: Shelves) -> Shelves:
    """The part of the shelves that holds these jobs' shapes in their budgets."""
    found: Shelves = {}
    for job in jobs:
        if lines := shelves.get(job.shape, {}).get(job.turn[0]):
            found.setdefault(job.shape, {})[job.turn[0]] = lines
    return found
