"""Selects the jobs on one page of the queue, so that only those need a costly explanation."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import is_within

PAGE_JOBS = 50


class QueueTab(StrEnum):
    LIVE = "live"
    WAITING = "waiting"
    PROMISED = "promised"
    HELD = "held"
    RUNNING = "running"
    ENDED = "ended"


_LIVE: dict[QueueTab, Callable[[Job], object]] = {
    QueueTab.LIVE: lambda job: True,
    QueueTab.WAITING: lambda job: job.run is None,
    QueueTab.PROMISED: lambda job: job.reservation,
    QueueTab.HELD: lambda job: job.held,
    QueueTab.RUNNING: lambda job: job.run,
}


class QueueFilter(NamedTuple):
    """An empty field matches every job. `text` matches an id, or part of a name or user."""

    text: str = ""
    user: str = ""
    budget: str = ""
    pool: str = ""

    def applied_to(self, jobs: Iterable[Job]) -> list[Job]:
        if self.user:
            jobs = (job for job in jobs if job.request.user == self.user)
        if self.budget:
            jobs = (job for job in jobs if is_within(job.budget, self.budget))
        if self.pool:
            jobs = (j for j in jobs if self.pool in (j.pools if j.run is None else (j.pool,)))
        if text := self.text.strip().lower():
            jobs = (job for job in jobs if _mentions(job, text))
        return list(jobs)


class QueuePage(NamedTuple):
    jobs: list[Job]
    number: int
    last: int
    counts: dict[QueueTab, int]


def select_page(cluster: Cluster, wanted: QueueFilter, show: QueueTab, number: int) -> QueuePage:
    """Jobs with a promised start come first, soonest first. The rest are newest first."""
    live = wanted.applied_to(reversed(cluster.live.values()))
    promised = sorted((job for job in live if job.reservation), key=lambda j: j.reserved.start_by)
    live = promised + [job for job in live if not job.reservation]
    lists = {kind: list(filter(belongs, live)) for kind, belongs in _LIVE.items()}
    lists[QueueTab.ENDED] = wanted.applied_to(reversed(cluster.ended))
    last = max(1, -(-len(lists[show]) // PAGE_JOBS))
    number = min(max(1, number), last)
    jobs = lists[show][(number - 1) * PAGE_JOBS : number * PAGE_JOBS]
    return QueuePage(jobs, number, last, {kind: len(each) for kind, each in lists.items()})


def _mentions(job: Job, text: str) -> bool:
    request = job.request
    return text in request.name.lower() or text in request.user.lower() or text == str(job.id)
