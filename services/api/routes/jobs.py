"""Submitting jobs, and looking at them."""

from functools import partial
from typing import Annotated

from litestar import Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from tenure.projections.folds.jobs import Job
from tenure.projections.sql.history import JobFilter
from tenure.schemas.api import (
    MAX_BATCH_JOBS,
    MAX_PAGE_JOBS,
    BatchResult,
    JobSummary,
    JobView,
    Submission,
    Why,
)
from tenure.schemas.config import ROOT
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.jobs import JobState
from tenure.services.api import checks
from tenure.services.api.arrays import as_whole
from tenure.services.api.backend import Backend
from tenure.services.api.bell import deadline_in
from tenure.services.api.call import Call
from tenure.services.api.checks import Wait, Whole
from tenure.services.api.listing import page, summaries
from tenure.services.api.rights import Action
from tenure.services.api.submissions import prepare, prepare_all, rehearse, submit


@post("/", action=Action.SUBMIT, status_code=200)
async def submit_job(request: Call, data: JSONBody[Submission]) -> JobView:
    """Answers once the job is in the journal. The same key and request give the same job."""
    backend = request.backend
    prepared = await prepare(data, request.user, backend)
    (outcome,) = await submit(backend, [prepared])
    if isinstance(outcome, TenureError):
        raise outcome
    return await backend.view(await backend.lookup.with_tasks(outcome), request.user)


@post("/batch", action=Action.SUBMIT, status_code=200)
async def submit_batch(request: Call, data: JSONBody[list[Submission]]) -> list[BatchResult]:
    """Each submission gets a job or an error, in order."""
    if len(data) > MAX_BATCH_JOBS:
        raise BadInput(f"the batch has {len(data):,} jobs. Send at most {MAX_BATCH_JOBS:,}.")
    backend = request.backend
    prepared = await prepare_all(data, request.user, backend)
    sound = [each for each in prepared if not isinstance(each, TenureError)]
    asked = iter(await submit(backend, sound))
    outcomes = [each if isinstance(each, TenureError) else next(asked) for each in prepared]
    jobs = iter(await _wholes(backend, [each for each in outcomes if isinstance(each, Job)]))
    return [
        BatchResult(next(jobs)) if isinstance(each, Job) else BatchResult(error=str(each))
        for each in outcomes
    ]


@post("/dry-run", action=Action.SUBMIT, status_code=200)
async def dry_run(request: Call, data: JSONBody[Submission]) -> Why:
    """What would become of the job if it were submitted now. Changes nothing."""
    prepared = await prepare(data, request.user, request.backend)
    return await rehearse(request.backend, prepared.request)


@get("/", action=Action.LOOK)
async def list_jobs(
    request: Call,
    all: Annotated[bool, QueryParameter(description="Include jobs that have ended.")] = False,
    user: FromQuery[str | None] = None,
    budget: Annotated[str, QueryParameter(description="Stands for its whole subtree.")] = ROOT,
    states: Annotated[str, QueryParameter(description="With commas between them.")] = "",
    pool: FromQuery[str | None] = None,
    name: Annotated[str | None, QueryParameter(description="May hold * and ?.")] = None,
    host: Annotated[str | None, QueryParameter(description="With `all`, in any run.")] = None,
    array: Annotated[int | None, QueryParameter(ge=0, le=checks.LARGEST_ID)] = None,
    since: Annotated[float | None, QueryParameter(description="None that ended before.")] = None,
    fold: Annotated[bool, QueryParameter(description="One entry for tasks that wait.")] = False,
    options: Annotated[bool, QueryParameter(description="Include your own `options`.")] = False,
    after: Whole = 0,
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS,
) -> list[JobSummary]:
    """Jobs by rising id, from those `after` an id. A page shorter than `limit` is the last.

    `since`, or a state in which jobs have ended, implies `all`.
    """
    chosen = _states(states)
    ended_too = all or since is not None or not chosen <= {JobState.QUEUED, JobState.RUNNING}
    start = checks.unix_time("since", since or 0)
    wanted = JobFilter(ended_too, user, budget, chosen, pool, name, host, array, start)
    reader = request.user if options else None
    return await page(request.backend, wanted, after, limit, fold, reader)


@get("/{id:str}", action=Action.LOOK)
async def get_job(request: Call, id: FromPath[str], wait: Wait = 0) -> JobView:
    """A job with its runs, or a whole array. With `wait`, as soon as it has ended."""
    backend, deadline = request.backend, deadline_in(wait)
    named = await backend.lookup.named(id)
    for job in reversed(named.live):
        if not await backend.bell.until(
            job.id, partial(_has_ended, job), deadline - deadline_in(0)
        ):
            break
    return await backend.view(named, request.user)


@get("/{id:str}/why", action=Action.LOOK)
async def explain_job(request: Call, id: FromPath[str]) -> Why:
    """The reason that binds, the promised start if there is one, and what would start sooner.

    An array is explained by its first task that waits.
    """
    named = await request.backend.lookup.named(id)
    return request.backend.views().why(next(iter(named.waiting), named.telling))


async def _wholes(backend: Backend, jobs: list[Job]) -> list[JobSummary]:
    """The summaries of jobs, in which an array's first task gives way to the array."""
    made = [await backend.lookup.with_tasks(job) for job in jobs]
    found = await summaries(backend, [each.telling for each in made])
    return [
        as_whole(summary, each.jobs) if each.is_array else summary
        for summary, each in zip(found, made, strict=True)
    ]


def _has_ended(job: Job) -> bool:
    return job.ended is not None


def _states(listed: str) -> frozenset[JobState]:
    try:
        return frozenset(JobState(word) for word in listed.split(",") if word)
    except ValueError:
        raise BadInput(
            f"{listed[:64]!r} is no list of states. Use {', '.join(JobState)}."
        ) from None


router = Router(
    "/jobs",
    route_handlers=[submit_job, submit_batch, dry_run, list_jobs, get_job, explain_job],
    tags=["jobs"],
)
