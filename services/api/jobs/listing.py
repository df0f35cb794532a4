"""Listing jobs, getting one, and explaining why one waits."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Annotated

from litestar import get
from litestar.params import FromPath, FromQuery, QueryParameter

from tenure.projections.sql.history import JobFilter
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import ROOT, is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.http.jobs import MAX_PAGE_JOBS, JobSummary, JobView
from tenure.schemas.http.people import TokenView
from tenure.schemas.jobs import JobState, Why
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action, is_allowed, require_role
from tenure.services.api.backend import Backend
from tenure.services.api.checks import Wait, Whole
from tenure.services.api.jobs.views import (
    current_views,
    group_waiting_tasks,
    job_view,
    task_group_summary,
)
from tenure.services.api.replica.chosen_hosts import chosen_hosts
from tenure.services.api.replica.notifier import deadline_in
from tenure.services.api.request import ApiRequest

SLICE_SECONDS = 0.01
# A request needs several turns of the event loop. With no pause, each turn would wait for a slice.
PAUSE_SECONDS = 0.001


@get("/jobs", action=Action.LOOK)
async def list_jobs(
    request: ApiRequest,
    all: Annotated[bool, QueryParameter(description="Include jobs that have ended.")] = False,
    user: FromQuery[str | None] = None,
    budget: Annotated[str, QueryParameter(description="Includes its whole subtree.")] = ROOT,
    states: Annotated[str, QueryParameter(description="Separated by commas.")] = "",
    pool: FromQuery[str | None] = None,
    name: Annotated[str | None, QueryParameter(description="May hold * and ?.")] = None,
    host: Annotated[
        str | None,
        QueryParameter(description="A list or selector. With `all`, of any run."),
    ] = None,
    array: Annotated[int | None, QueryParameter(ge=0, le=checks.LARGEST_ID)] = None,
    since: Annotated[
        float | None, QueryParameter(description="Omit jobs that ended earlier.")
    ] = None,
    fold: Annotated[bool, QueryParameter(description="Group an array's waiting tasks.")] = False,
    options: Annotated[bool, QueryParameter(description="Include your own `options`.")] = False,
    after: Whole = 0,
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS,
) -> list[JobSummary]:
    """List jobs in order of id, starting `after` an id. A page shorter than `limit` is the last.

    Giving `since`, or a state in which jobs have ended, implies `all`.
    """
    chosen = _parse_states(states)
    ended_too = all or since is not None or not chosen <= {JobState.QUEUED, JobState.RUNNING}
    start = checks.unix_time("since", since or 0)
    wanted = JobFilter(ended_too, user, budget, chosen, pool, name, host, array, start)
    reader = request.user if options else None
    jobs, groups = await _page(request.backend, wanted, after, limit, fold)
    return [
        task_group_summary(each, groups[each.id]) if each.id in groups else each
        for each in await summaries(request.backend, jobs, reader)
    ]


# A run's credential may ask this too, though it is about no one job.
@get("/job-id", action=Action.IDENTIFY)
async def get_job_id(
    request: ApiRequest,
    name: FromQuery[str],
    unique: Annotated[bool, QueryParameter(description="Refuse a name that was reused.")] = False,
) -> dict[str, str]:
    """Get the id, as text such as `12` or `12_3`, of your own job that has this name.

    Other routes take a name in place of an id too, but a path cannot hold every name.
    """
    require_role(request.user, Action.LOOK)
    return {"id": await request.backend.names.resolve(name, request.user.user, unique=unique)}


@get("/jobs/{id:str}", action=Action.LOOK)
async def get_job(request: ApiRequest, id: FromPath[str], wait: Wait = 0) -> JobView:
    """Get a job with its runs, or a whole array. With `wait`, return as soon as it has ended."""
    backend, deadline = request.backend, deadline_in(wait)
    selection = await backend.lookup.select(id)
    for job in reversed(selection.live):
        if not await backend.notifier.wait_until(
            job.id, partial(_has_ended, job), deadline - deadline_in(0)
        ):
            break
    return await job_view(backend, selection, request.user)


@get("/jobs/{id:str}/why", action=Action.LOOK)
async def explain_job(request: ApiRequest, id: FromPath[str]) -> Why:
    """Explain why a job waits, with its promised start if any, and what would start it sooner.

    For an array, this explains its first waiting task.
    """
    selection = await request.backend.lookup.select(id)
    return current_views(request.backend).why(selection.to_explain)


async def _page(
    backend: Backend, wanted: JobFilter, after: int, limit: int, fold: bool
) -> tuple[list[Job], dict[int, list[Job]]]:
    """The page's jobs and, by id, the like waiting tasks that one stands for if `fold` is set."""
    matches = await _matcher(backend, wanted)
    tasks = (job for job in backend.cluster.live.values() if job.index is not None)
    groups = group_waiting_tasks(filter(matches, tasks)) if fold else []
    hidden = {job.id for group in groups for job in group[1:]}
    jobs = await _first_matching(
        backend, wanted, lambda j: j.id not in hidden and matches(j), after, limit
    )
    return jobs, {group[0].id: group for group in groups}


async def summaries(
    backend: Backend, jobs: Iterable[Job], reader: TokenView | None = None
) -> list[JobSummary]:
    """Summarise jobs in time slices, so that a long list holds up no other request.

    Steps may be folded between slices, so later jobs may be shown as of a later step. A job's
    options are included if `reader` may see its command.
    """
    found: list[JobSummary] = []
    views, step, pause_at = current_views(backend), backend.follower.step, None
    async for job, last_run in backend.lookup.with_last_runs(jobs):
        if backend.follower.step != step:
            views, step = current_views(backend), backend.follower.step
        private = reader is not None and is_allowed(reader, Action.READ_PRIVATE, job.request.user)
        found.append(views.summary(job, last_run, private))
        # A slice is timed from its first job, so it gets work done even if that one is slow.
        pause_at = pause_at or time.monotonic() + SLICE_SECONDS
        if time.monotonic() >= pause_at:
            await asyncio.sleep(PAUSE_SECONDS)
            pause_at = None
    return found


async def _first_matching(
    backend: Backend, wanted: JobFilter, matches: Callable[[Job], bool], after: int, limit: int
) -> list[Job]:
    """The first `limit` matching jobs whose ids are above `after`."""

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
    hosts = set() if wanted.host is None else chosen_hosts(backend.cluster, wanted.host)
    if hosts and wanted.ended_too:
        ran_there = await (await backend.lookup.history()).jobs_that_ran_on(hosts)

    def is_on_host(job: Job) -> bool:
        return job.id in ran_there or (job.run is not None and not hosts.isdisjoint(job.run.hosts))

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


def _has_ended(job: Job) -> bool:
    return job.ended is not None


def _parse_states(listed: str) -> frozenset[JobState]:
    try:
        return frozenset(JobState(word) for word in listed.split(",") if word)
    except ValueError:
        raise BadInput(
            f"{listed[:64]!r} is not a list of states. Use {', '.join(JobState)}."
        ) from None
