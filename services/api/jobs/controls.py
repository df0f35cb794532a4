"""Cancelling, holding, releasing, requeueing and changing a job, or every task of an array.

The core's events are about single jobs, so an array needs one for each task. They are sent last
task first, and waiting tasks before running ones, so that no task starts on the GPUs that another
has just freed.
"""

from collections.abc import Sequence
from typing import Annotated

from litestar import Router, post
from litestar.params import FromPath, JSONBody, QueryParameter
from msgspec.structs import replace

from tenure.projections.state.jobs import Job
from tenure.schemas import events as e
from tenure.schemas.decisions import Amend, Decision, Reserve, Unreserve
from tenure.schemas.http.job_options import Terms
from tenure.schemas.http.jobs import Changed, JobView
from tenure.schemas.http.people import TokenView
from tenure.schemas.jobs import JobRequest
from tenure.schemas.options.kinds import LARGEST
from tenure.services.api.auth.roles import Action, is_allowed, require_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Conflict, Forbidden, NotFound
from tenure.services.api.jobs.requests import with_terms
from tenure.services.api.jobs.submissions import require_budget
from tenure.services.api.jobs.views import job_view
from tenure.services.api.replica.lookup import JobSelection
from tenure.services.api.replica.write_path import (
    EVENTS_AT_ONCE,
    SAFE_TO_REPEAT,
    Decisions,
    error_in,
)
from tenure.services.api.request import ApiRequest
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic

Run = Annotated[
    int | None,
    QueryParameter(ge=1, le=LARGEST, description="Requeue only this run, so a retry is safe."),
]


@post("/{id:str}/cancel", action=Action.CANCEL, status_code=200)
async def cancel_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Cancel a job. A running job gets its grace first, and an ended job is left as it is."""
    selection = await request.backend.lookup.select(id)
    await JobControls(request.backend, request.user, selection).cancel()
    return await job_view(request.backend, selection, request.user)


@post("/{id:str}/hold", action=Action.HOLD, status_code=200)
async def hold_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Keep a waiting job out of the queue. It loses its age and any promised start."""
    selection = await request.backend.lookup.select(id)
    await JobControls(request.backend, request.user, selection).hold()
    return await job_view(request.backend, selection, request.user)


@post("/{id:str}/release", action=Action.HOLD, status_code=200)
async def release_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Queue a held job again. An owner may not release a hold by someone else or the scheduler."""
    selection = await request.backend.lookup.select(id)
    await JobControls(request.backend, request.user, selection).release()
    return await job_view(request.backend, selection, request.user)


@post("/{id:str}/requeue", action=Action.REQUEUE, status_code=200)
async def requeue_job(request: ApiRequest, id: FromPath[str], run: Run = None) -> JobView:
    """Stop a job's run, with its grace, and queue the job again."""
    selection = await request.backend.lookup.select(id)
    await JobControls(request.backend, request.user, selection).requeue(run)
    return await job_view(request.backend, selection, request.user)


@post("/{id:str}/change", action=Action.CHANGE, status_code=200)
async def change_job(request: ApiRequest, id: FromPath[str], data: JSONBody[Terms]) -> Changed:
    """Change a waiting job. Null fields stay as they are, and a `time_limit` of 0 removes it."""
    selection = await request.backend.lookup.select(id)
    losses = await JobControls(request.backend, request.user, selection).change(data)
    return Changed(await job_view(request.backend, selection, request.user), *losses)


class JobControls:
    """One caller's actions on the selected jobs. Each checks the caller's rights first."""

    def __init__(self, backend: Backend, token: TokenView, selection: JobSelection) -> None:
        self._backend, self._token, self._selection = backend, token, selection
        self._by = token.user
        self._subject = f"{'array' if selection.is_array else 'job'} {selection.first.id}"

    async def cancel(self) -> None:
        self._require(Action.CANCEL)
        jobs = [*reversed(self._selection.waiting), *reversed(self._selection.running)]
        await self._send([e.CancelRequested(job.id, self._by) for job in jobs])

    async def hold(self) -> None:
        self._require(Action.HOLD)
        jobs = self._waiting("be held")
        await self._send([e.HoldRequested(job.id, self._by) for job in reversed(jobs)])

    async def release(self) -> None:
        """Releases the first task first, since each may start as soon as it is released."""
        self._require(Action.HOLD)
        held = [job for job in self._selection.waiting if job.held]
        for job in held:
            self._require_right_to_release(job)
        await self._send([e.ReleaseRequested(job.id, self._by) for job in held])

    async def requeue(self, run: int | None) -> None:
        self._require(Action.REQUEUE)
        jobs = self._selection.running
        if not jobs and run is None:
            raise Conflict(f"{self._subject} is not running, so it has no run to requeue.")
        await self._send([e.RequeueRequested(job.id, run or job.runs, self._by) for job in jobs])

    async def change(self, terms: Terms) -> tuple[bool, bool]:
        """Return whether any job lost its age, and whether any lost its reservation."""
        self._require(Action.CHANGE)
        if terms.budget is not None:
            require_budget(terms.budget, self._token)
        jobs = self._waiting("change")[::-1]
        since = {job.id: job.queued_since for job in jobs}
        changed: dict[int, JobRequest] = {}  # By `id()`, since unchanged tasks share one request.
        for job in jobs:
            if id(job.request) not in changed:
                changed[id(job.request)] = _changed(job.request, terms)
        events = [e.ChangeRequested(job.id, changed[id(job.request)], self._by) for job in jobs]
        results = await self._send(events)
        amends = (each for decided in results for each in decided if isinstance(each, Amend))
        lost_age = any(amend.since != since[amend.job] for amend in amends)
        return lost_age, any(_has(each, Unreserve) and not _has(each, Reserve) for each in results)

    def _require(self, action: Action) -> None:
        for budget in {job.budget for job in self._selection.jobs}:
            require_allowed(self._token, action, self._selection.first.request.user, budget)

    def _require_right_to_release(self, job: Job) -> None:
        owner = job.request.user
        if job.held_by not in (owner, self._by) and not is_allowed(
            self._token, Action.OVERRULE, owner
        ):
            raise Forbidden(
                f"job {job.id} is held by {job.held_by or 'the scheduler'}, so {self._by} may not "
                "release it. Ask an operator."
            )

    def _waiting(self, verb: str) -> list[Job]:
        if not (jobs := self._selection.waiting):
            state = "is running" if self._selection.live else "has ended"
            raise Conflict(f"{self._subject} {state}. Only a job that waits can {verb}.")
        return jobs

    async def _send(self, events: Sequence[e.JobControl]) -> list[Decisions]:
        """In an array, it is not an error if a task has started or ended in the meantime."""
        results: list[Decisions] = []
        for start in range(0, len(events), EVENTS_AT_ONCE):
            encoded = [encode_event(event) for event in events[start : start + EVENTS_AT_ONCE]]
            batch = await self._backend.writer.send_all(Topic.JOBS, encoded, SAFE_TO_REPEAT)
            for error in filter(None, map(error_in, batch)):
                if not (self._selection.is_array and isinstance(error, Conflict | NotFound)):
                    raise error
            results += batch
        return results


def _changed(request: JobRequest, terms: Terms) -> JobRequest:
    """The core keeps a job's command, array and dependencies, so the event leaves them out."""
    changed = replace(with_terms(request, terms), command=None, array=None, after=())
    return replace(changed, time_limit=changed.time_limit or None)


def _has(decisions: Decisions, kind: type[Decision]) -> bool:
    return any(isinstance(decision, kind) for decision in decisions)


router = Router(
    "/jobs",
    route_handlers=[cancel_job, hold_job, release_job, requeue_job, change_job],
    tags=["jobs"],
)
