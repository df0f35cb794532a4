"""A pool's waiting jobs, indexed by shape, then budget, then user.

A pass can then skip whole shapes that fit nowhere, and reads only the head of each user's queue.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, TypeVar

from tenure.projections.fair_share.ledger import UserKey
from tenure.projections.state.jobs import Job, Shape
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.units import Millis

_rank = attrgetter("rank")
_stay = attrgetter("min_runtime", "grace", "rank")
SORT_KEYS = {
    QueueOrder.TURNS: _rank,  # of one user's jobs
    QueueOrder.PRIORITY: _rank,
    QueueOrder.AGE: attrgetter("queued_since", "id"),
    QueueOrder.SMALLEST: attrgetter("parts", "rank"),
}


class UserQueue:
    """One user's jobs of one shape in one budget."""

    __slots__ = ("by_rank", "by_stay")

    def __init__(self) -> None:
        self.by_rank: list[Job] = []
        self.by_stay: list[Job] = []  # by how soon each could be preempted, for backfill


QueuesByBudget = dict[str, dict[UserKey, UserQueue]]
QueuesByShape = dict[Shape, QueuesByBudget]


class Queue:
    def __init__(self) -> None:
        self.by_shape: QueuesByShape = {}
        # How many jobs of each shape have each pair of minimum runtime and grace.
        self.terms: dict[Shape, dict[tuple[Millis, Millis], int]] = {}

    def __bool__(self) -> bool:
        return bool(self.by_shape)

    def __iter__(self) -> Iterator[Job]:
        return (job for _, user_queue in self.user_queues() for job in user_queue.by_rank)

    def user_queues(self) -> Iterator[tuple[UserKey, UserQueue]]:
        for by_budget in self.by_shape.values():
            for user_queues in by_budget.values():
                yield from user_queues.items()

    def add(self, job: Job) -> None:
        shape, user_key = job.shape, job.user_key
        if shape not in self.by_shape:
            self.by_shape[shape], self.terms[shape] = {}, {}
        user_queues = self.by_shape[shape].setdefault(user_key[0], {})
        if (user_queue := user_queues.get(user_key)) is None:
            user_queue = user_queues[user_key] = UserQueue()
        _insert(user_queue.by_rank, job, _rank)
        _insert(user_queue.by_stay, job, _stay)
        counts, terms = self.terms[shape], (job.min_runtime, job.grace)
        counts[terms] = counts.get(terms, 0) + 1

    def remove(self, job: Job) -> None:
        shape, user_key = job.shape, job.user_key
        by_budget = self.by_shape[shape]
        user_queues = by_budget[user_key[0]]
        count_down(self.terms[shape], (job.min_runtime, job.grace))
        if len((user_queue := user_queues[user_key]).by_rank) > 1:
            del user_queue.by_rank[bisect_left(user_queue.by_rank, job.rank, key=_rank)]
            del user_queue.by_stay[bisect_left(user_queue.by_stay, _stay(job), key=_stay)]
        elif len(user_queues) > 1:
            del user_queues[user_key]
        elif len(by_budget) > 1:
            del by_budget[user_key[0]]
        else:
            del self.by_shape[shape], self.terms[shape]


def _insert(jobs: list[Job], job: Job, key: Callable[[Job], Any]) -> None:
    if jobs and key(job) < key(jobs[-1]):
        insort(jobs, job, key=key)
    else:  # as for most new jobs
        jobs.append(job)


def queues_of(jobs: Iterable[Job], queues: QueuesByShape) -> QueuesByShape:
    """Only those of the queues that have the shape and the budget of one of these jobs."""
    found: QueuesByShape = {}
    for job in jobs:
        if user_queues := queues.get(job.shape, {}).get(job.user_key[0]):
            found.setdefault(job.shape, {})[job.user_key[0]] = user_queues
    return found


K = TypeVar("K")


def count_down(counts: dict[K, int], key: K) -> None:
    """Removes the key at zero, so that the counts do not grow with history."""
    if counts[key] > 1:
        counts[key] -= 1
    else:
        del counts[key]
