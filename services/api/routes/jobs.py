"""Submitting jobs, looking at them, and cancelling and resuming them."""

from typing import Annotated

from litestar import Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from tenure.projections.folds.jobs import Job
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
from tenure.schemas.events import CancelRequested, ResumeRequested
from tenure.services.api import submissions
from tenure.services.api.call import Call
from tenure.services.api.checks import Wait, Whole
from tenure.services.api.listing import summaries
from tenure.services.api.rights import Action, require_reach


@post("/", action=Action.SUBMIT, status_code=200)
async def submit_job(request: Call, data: JSONBody[Submission]) -> JobView:
    """Answers once the job is in the journal. The same key and request give the same job."""
    backend = request.backend
    prepared = await submissions.prepare(data, request.user, backend)
    (outcome,) = await submissions.submit(backend, [prepared])
    if isinstance(outcome, TenureError):
        raise outcome
    return await backend.job_view(outcome, request.user)


@post("/batch", action=Action.SUBMIT, status_code=200)
async def submit_batch(request: Call, data: JSONBody[list[Submission]]) -> list[BatchResult]:
    """Each submission gets a job or an error, in order."""
    if len(data) > MAX_BATCH_JOBS:
        raise BadInput(f"the batch has {len(data):,} jobs. Send at most {MAX_BATCH_JOBS:,}.")
    backend, prepared = request.backend, []
    faults: dict[int, TenureError] = {}
    for number, submission in enumerate(data):
        try:
            prepared.append(await submissions.prepare(submission, request.user, backend))
        except TenureError as fault:
            faults[number] = fault
    asked = iter(await submissions.submit(backend, prepared))
    outcomes = [faults.get(number) or next(asked) for number in range(len(data))]
    jobs = iter(await summaries(backend, [each for each in outcomes if isinstance(each, Job)]))
    return [
        BatchResult(next(jobs)) if isinstance(each, Job) else BatchResult(error=str(each))
        for each in outcomes
    ]


@post("/dry-run", action=Action.SUBMIT, status_code=200)
async def dry_run(request: Call, data: JSONBody[Submission]) -> Why:
    """What would become of the job if it were submitted now. Changes nothing."""
    prepared = await submissions.prepare(data, request.user, request.backend)
    return await submissions.rehearse(request.backend, prepared.request)


@get("/", action=Action.LOOK)
async def list_jobs(
    request: Call,
    all: Annotated[bool, QueryParameter(description="Include jobs that have ended.")] = False,
    user: FromQuery[str | None] = None,
    budget: Annotated[str, QueryParameter(description="Stands for its whole subtree.")] = ROOT,
    after: Whole = 0,
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS,
) -> list[JobSummary]:
    """Jobs by rising id, from those `after` an id. A page shorter than `limit` is the last."""
    jobs = await request.backend.lookup.jobs(all, user, budget, after, limit)
    return await summaries(request.backend, jobs)


@get("/{id:int}", action=Action.LOOK)
async def get_job(request: Call, id: FromPath[int], wait: Wait = 0) -> JobView:
    """A job with its runs. With `wait`, as soon as it has ended."""
    job = await request.backend.lookup.job(id)
    await request.backend.bell.until(id, lambda: job.ended is not None, wait)
    return await request.backend.job_view(job, request.user)


@get("/{id:int}/why", action=Action.LOOK)
async def explain_job(request: Call, id: FromPath[int]) -> Why:
    """The reason that binds, the promised start if there is one, and what would start sooner."""
    job = await request.backend.lookup.job(id)
    return request.backend.views().why(job)


@post("/{id:int}/cancel", action=Action.CANCEL, status_code=200)
async def cancel_job(request: Call, id: FromPath[int]) -> JobView:
    """A running job has its grace before it ends. One that has ended stays as it is."""
    job = await request.backend.lookup.job(id)
    require_reach(request.user, Action.CANCEL, job.request.user, job.budget)
    if job.ended is None:
        await request.backend.asker.ask(CancelRequested(id, request.user.user))
    return await request.backend.job_view(job, request.user)


@post("/{id:int}/resume", action=Action.RESUME, status_code=200)
async def resume_job(request: Call, id: FromPath[int]) -> JobView:
    """Queue a job again that was held for leaving hosts sick. Any other stays as it is."""
    job = await request.backend.lookup.job(id)
    if job.ended is None:
        await request.backend.asker.ask(ResumeRequested(id, request.user.user))
    return await request.backend.job_view(job, request.user)


router = Router(
    "/jobs",
    route_handlers=[
        *(submit_job, submit_batch, dry_run),
        *(list_jobs, get_job, explain_job),
        *(cancel_job, resume_job),
    ],
    tags=["jobs"],
)
