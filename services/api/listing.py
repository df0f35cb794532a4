"""Chooses the jobs of a listing, and summarises them in slices, so as to hold up no request."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from operator import attrgetter

from tenure.projections.folds.jobs import Job
from tenure.projections.sql.history import JobFilter
from tenure.schemas.api import JobSummary, TokenView
from tenure.schemas.config import ROOT, is_within
from tenure.schemas.jobs import JobState
from tenure.services.api.arrays import as_several, waiting_alike
from tenure.services.api.backend import Backend
from tenure.services.api.rights import Action, reaches

SLICE_SECONDS = 0.01
# A request needs several turns of the event loop, and would wait out a slice for each.
PAUSE_SECONDS = 0.001


async def page(
    backend: Backend,
    wanted: JobFilter,
    after: int,
    limit: int,
    fold: bool,
    reader: TokenView | None,
) -> list[JobSummary]:
    """With `fold`, the first of an array's waiting tasks stands for those that are like it."""
    matches = await _matcher(backend, wanted)
    tasks = (job for job in backend.cluster.live.values() if job.index is not None)
    groups = waiting_alike(filter(matches, tasks)) if fold else []
    hidden = {job.id for group in groups for job in group[1:]}
    jobs = await _first(backend, wanted, lambda j: j.id not in hidden and matches(j), after, limit)
    several = {group[0].id: group for group in groups}
    return [
        as_several(summary, several[summary.id]) if summary.id in several else summary
        for summary in await summaries(backend, jobs, reader)
    ]


async def summaries(
    backend: Backend, jobs: Iterable[Job], reader: TokenView | None = None
) -> list[JobSummary]:
    """Each job as it is when its turn comes, which may be some steps after the first's.

    Those whose commands the `reader` may see come with their options.
    """
    found: list[JobSummary] = []
    views, step, pause_at = backend.views(), backend.follower.step, None
    async for job, last_run in backend.lookup.with_last_runs(jobs):
        if backend.follower.step != step:
            views, step = backend.views(), backend.follower.step
        private = reader is not None and reaches(reader, Action.READ_PRIVATE, job.request.user)
        found.append(views.summary(job, last_run, private))
        # Timed from its first job, so that a slice gets work done however long that one takes.
        pause_at = pause_at or time.monotonic() + SLICE_SECONDS
        if time.monotonic() >= pause_at:
            await asyncio.sleep(PAUSE_SECONDS)
            pause_at = None
    return found


async def _first(
    backend: Backend, wanted: JobFilter, matches: Callable[[Job], bool], after: int, limit: int
) -> list[Job]:
    def among(jobs: dict[int, Job]) -> Iterator[Job]:
        return (job for id, job in jobs.items() if id > after and matches(job))

    cluster = backend.cluster
    if not wanted.ended_too:
        return list(islice(among(cluster.live), limit))
    forgotten = await backend.lookup.forgotten_jobs(wanted, matches, after, limit)
    found = [*among(cluster.jobs), *(job for job in forgotten if job.id not in cluster.jobs)]
    return sorted(found, key=attrgetter("id"))[:limit]


async def _matcher(backend: Backend, wanted: JobFilter) -> Callable[[Job], bool]:
    ran_there: set[int] = set()
    if wanted.host is not None and wanted.ended_too:
        ran_there = await (await backend.lookup.history()).jobs_that_ran_on(wanted.host)

    def is_on_host(job: Job) -> bool:
        return job.id in ran_there or (job.run is not None and wanted.host in job.run.hosts)

    def matches(job: Job) -> bool:
        return (
            wanted.user in (None, job.request.user)
            and (wanted.budget == ROOT or is_within(job.budget, wanted.budget))
            and (not wanted.states or job.state in wanted.states)
            and (wanted.array is None or job.array == wanted.array)
            and (wanted.pool is None or wanted.pool in _pools_of(job))
            and (wanted.name is None or _is_named(job, wanted.name))
            and (wanted.host is None or is_on_host(job))
            and (job.ended is None or job.ended >= wanted.since)
        )

    return matches


def _pools_of(job: Job) -> tuple[str, ...]:
    return job.pools if job.state is JobState.QUEUED else (job.pool,)


def _is_named(job: Job, pattern: str) -> bool:
    return job.request.name == pattern or fnmatchcase(job.request.name, pattern)
