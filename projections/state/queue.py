"""Waiting jobs, filed so that a pass finds the next without reading them all."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, TypeVar

from tenure.projections.fair_share.ledger import UserKey
from tenure.projections.state.jobs import Job, Shape
from tenure.schemas.units import Millis

_rank = attrgetter("rank")
_stay = attrgetter("min_runtime", "grace", "rank")


class UserQueue:
    """One turn's jobs of one shape."""

    __slots__ = ("by_rank", "by_stay")

    def __init__(self) -> None:
        self.by_rank: list[Job] = []
        self.by_stay: list[Job] = []  # The first fits the shortest gap.


QueuesByBudget = dict[
    str, dict[UserKey, UserQueue]
]  # the lines of one shape, by the budget of their turn
QueuesByShape = dict[Shape, QueuesByBudget]


class Queue:
    def __init__(self) -> None:
        self.by_shape: QueuesByShape = {}
        self.terms: dict[Shape, dict[tuple[Millis, Millis], int]] = {}  # by min_runtime and grace

    def __bool__(self) -> bool:
        return bool(self.by_shape)

    def __iter__(self) -> Iterator[Job]:
        return (job for _, line in self.lines() for job in line.by_rank)

    def lines(self) -> Iterator[tuple[UserKey, UserQueue]]:
        for shelf in self.by_shape.values():
            for lines in shelf.values():
                yield from lines.items()

    def add(self, job: Job) -> None:
        shape, turn = job.shape, job.user_key
        if shape not in self.by_shape:
            self.by_shape[shape], self.terms[shape] = {}, {}
        lines = self.by_shape[shape].setdefault(turn[0], {})
        if (line := lines.get(turn)) is None:
            line = lines[turn] = UserQueue()
        _file(line.by_rank, job, _rank)
        _file(line.by_stay, job, _stay)
        count_up(self.terms[shape], (job.min_runtime, job.grace))

    def remove(self, job: Job) -> None:
        shape, turn = job.shape, job.user_key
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


def queues_of(jobs: Iterable[Job], shelves: QueuesByShape) -> QueuesByShape:
    """The part of the shelves that holds these jobs' shapes in their budgets."""
    found: QueuesByShape = {}
    for job in jobs:
        if lines := shelves.get(job.shape, {}).get(job.user_key[0]):
            found.setdefault(job.shape, {})[job.user_key[0]] = lines
    return found


# MERGED: Counts that forget a key when none of it is left, so that they never grow with history.

K = TypeVar("K")


def count_up(counts: dict[K, int], key: K) -> None:
    counts[key] = counts.get(key, 0) + 1


def count_down(counts: dict[K, int], key: K) -> None:
    if counts[key] > 1:
        counts[key] -= 1
    else:
        del counts[key]
