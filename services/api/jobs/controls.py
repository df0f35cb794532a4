"""Cancelling, holding, releasing, requeueing and changing a job, or every task of an array.

The core's events are about single jobs, so an array needs one for each task. They are sent last
task first, and waiting tasks before running ones, so that no task starts on the GPUs that another
has just freed.
"""

from collections.abc import Sequence
from typing import Annotated

from litestar import post
from litestar.params import FromPath, JSONBody, QueryParameter
from msgspec.structs import replace

from tenure.projections.state.jobs import Job
from tenure.schemas import events as e
from tenure.schemas.decisions import Amend, ChangeWait, Extend, Reserve, Unreserve
from tenure.schemas.http.job_options import Terms
from tenure.schemas.http.jobs import Changed, JobView
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.jobs import JobRequest
from tenure.schemas.options.kinds import LARGEST
from tenure.services.api.auth.roles import Action, may_release, require_allowed
from tenure.services.api.errors import Forbidden
from tenure.services.api.jobs.requests import with_terms
from tenure.services.api.jobs.submissions import require_budget
from tenure.services.api.jobs.views import job_view
from tenure.services.api.jobs.waits import wait_change, without_waits
from tenure.services.api.replica.lookup import JobSelection
from tenure.services.api.replica.write_path import Decisions, error_in
from tenure.services.api.request import ApiRequest
from tenure.services.api.secrets.for_jobs import require_secrets

Run = Annotated[
    int | None,
    QueryParameter(ge=1, le=LARGEST, description="Requeue only this run, so a retry is safe."),
]


@post("/jobs/{id:str}/cancel", action=Action.CANCEL, status_code=200)
async def cancel_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Cancel a job. A running job gets its grace first, and an ended job is left as it is."""
    selection, by = await _select(request, id), request.user.user
    jobs = [*reversed(selection.waiting), *reversed(selection.running)]
    await _send(request, selection, [e.CancelRequested(job.id, by) for job in jobs])
    return await job_view(request.backend, selection, request.user)


@post("/jobs/{id:str}/hold", action=Action.HOLD, status_code=200)
async def hold_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Keep a waiting job out of the queue. It loses its age and any promised start."""
    selection, by = await _select(request, id), request.user.user
    jobs = reversed(_waiting(selection))
    await _send(request, selection, [e.HoldRequested(job.id, by) for job in jobs])
    return await job_view(request.backend, selection, request.user)


@post("/jobs/{id:str}/release", action=Action.HOLD, status_code=200)
async def release_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Queue a held job again. An owner may not release a hold by someone else or the scheduler."""
    selection, by = await _select(request, id), request.user.user
    held = [job for job in selection.waiting if job.held]  # In order: each may start at once.
    for job in held:
        if not may_release(request.user, job.request.user, job.held_by):
            raise Forbidden(
                f"job {job.id} is held by {job.held_by or 'the scheduler'}, so {by} may not "
                "release it. Ask an operator."
            )
    await _send(request, selection, [e.ReleaseRequested(job.id, by) for job in held])
    return await job_view(request.backend, selection, request.user)


@post("/jobs/{id:str}/requeue", action=Action.REQUEUE, status_code=200)
async def requeue_job(request: ApiRequest, id: FromPath[str], run: Run = None) -> JobView:
    """Stop a job's run, with its grace, and queue the job again."""
    selection, by = await _select(request, id), request.user.user
    if not selection.running and run is None:
        raise Conflict(f"{_name(selection)} is not running, so it has no run to requeue.")
    events = [e.RequeueRequested(job.id, run or job.runs, by) for job in selection.running]
    await _send(request, selection, events)
    return await job_view(request.backend, selection, request.user)


@post("/jobs/{id:str}/change", action=Action.CHANGE, status_code=200)
async def change_job(request: ApiRequest, id: FromPath[str], data: JSONBody[Terms]) -> Changed:
    """Change a waiting job, or lengthen a running job's `min_runtime` or `time_limit`.

    Null fields stay as they are, and a `time_limit` of 0 removes it.
    """
    backend, selection = request.backend, await _select(request, id)
    if data.budget is not None:
        require_budget(data.budget, request.user)
        await require_secrets(request.backend, selection.first.request, data.budget)
    if not selection.live:
        raise Conflict(f"{_name(selection)} has ended, so it cannot change.")
    jobs = [*reversed(selection.waiting), *selection.running]
    since = {job.id: job.queued_since for job in jobs}
    by, rest, results = request.user.user, without_waits(data), []
    if rest != data:  # This goes first, so that a job does not start on its other new terms.
        results += await _send(
            request, selection, [await wait_change(backend, selection, data, by)]
        )
    if rest == data or rest != Terms():
        results += await _send(request, selection, _change_events(jobs, rest, by))
    errors = [error for error in map(error_in, results) if error]
    if len(errors) == len(results):
        raise errors[0]
    made = [each for decisions in results for each in decisions]
    kinds = (set(map(type, decisions)) for decisions in results)
    return Changed(
        await job_view(backend, selection, request.user),
        lost_age=any(each.since != since[each.job] for each in made if isinstance(each, Amend))
        or any(each.recalls for each in made if isinstance(each, ChangeWait)),
        lost_promise=any(Unreserve in each and Reserve not in each for each in kinds),
        extended=sum(isinstance(each, Extend) for each in made),
        refusals=tuple(map(str, errors)),
    )


async def _select(request: ApiRequest, id: str) -> JobSelection:
    """The jobs that `id` names, if the caller may apply the route's action to all of them."""
    selection = await request.backend.lookup.select(id)
    action, owner = request.route_handler.opt["action"], selection.first.request.user
    for budget in {job.budget for job in selection.jobs}:
        require_allowed(request.user, action, owner, budget)
    return selection


def _waiting(selection: JobSelection) -> list[Job]:
    if not (jobs := selection.waiting):
        state = "is running" if selection.live else "has ended"
        raise Conflict(f"{_name(selection)} {state}. Only a job that waits can be held.")
    return jobs


def _name(selection: JobSelection) -> str:
    return f"{'array' if selection.is_array else 'job'} {selection.first.id}"


def _change_events(jobs: list[Job], terms: Terms, by: str) -> list[e.ChangeRequested]:
    changed: dict[int, JobRequest] = {}  # By `id()`, since unchanged tasks share one request.
    for job in jobs:
        if id(job.request) not in changed:
            # The core keeps a job's command, array and dependencies, so the event omits them.
            new = replace(with_terms(job.request, terms), command=None, array=None, after=())
            changed[id(job.request)] = replace(new, time_limit=new.time_limit or None)
    return [e.ChangeRequested(job.id, changed[id(job.request)], by) for job in jobs]


async def _send(
    request: ApiRequest, selection: JobSelection, events: Sequence[e.JobEvent]
) -> list[Decisions]:
    """In an array, it is not an error if a task has started or ended in the meantime."""
    results = []
    async for decisions in request.backend.writer.send_in_batches(events):
        error = error_in(decisions)
        if error and not (selection.is_array and isinstance(error, Conflict | NotFound)):
            raise error
        results.append(decisions)
    return results
