"""What people may do to a job. An array's id stands for all its tasks, and `12_3` for one."""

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
    QueryParameter(ge=1, le=LARGEST, description="Only this run, so that a retry is safe."),
]


@post("/{id:str}/cancel", action=Action.CANCEL, status_code=200)
async def cancel_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """A running job has its grace before it ends. One that has ended stays as it is."""
    named = await request.backend.lookup.named(id)
    await JobControls(request.backend, request.user, named).cancel()
    return await job_view(request.backend, named, request.user)


@post("/{id:str}/hold", action=Action.HOLD, status_code=200)
async def hold_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Keep a waiting job out of the queue. It loses its age and any promised start."""
    named = await request.backend.lookup.named(id)
    await JobControls(request.backend, request.user, named).hold()
    return await job_view(request.backend, named, request.user)


@post("/{id:str}/release", action=Action.HOLD, status_code=200)
async def release_job(request: ApiRequest, id: FromPath[str]) -> JobView:
    """Queue a held job again. Its owner may not undo another's hold, or the scheduler's."""
    named = await request.backend.lookup.named(id)
    await JobControls(request.backend, request.user, named).release()
    return await job_view(request.backend, named, request.user)


@post("/{id:str}/requeue", action=Action.REQUEUE, status_code=200)
async def requeue_job(request: ApiRequest, id: FromPath[str], run: Run = None) -> JobView:
    """Stop a job's run, with its grace, and queue the job again."""
    named = await request.backend.lookup.named(id)
    await JobControls(request.backend, request.user, named).requeue(run)
    return await job_view(request.backend, named, request.user)


@post("/{id:str}/change", action=Action.CHANGE, status_code=200)
async def change_job(request: ApiRequest, id: FromPath[str], data: JSONBody[Terms]) -> Changed:
    """Give a waiting job the terms that are not null. A `time_limit` of 0 removes the limit."""
    named = await request.backend.lookup.named(id)
    costs = await JobControls(request.backend, request.user, named).change(data)
    return Changed(await job_view(request.backend, named, request.user), *costs)


class JobControls:
    def __init__(self, backend: Backend, token: TokenView, named: JobSelection) -> None:
        self._backend, self._token, self._named = backend, token, named
        self._by = token.user
        self._subject = f"{'array' if named.is_array else 'job'} {named.first.id}"

    async def cancel(self) -> None:
        self._require(Action.CANCEL)
        jobs = [*reversed(self._named.waiting), *reversed(self._named.running)]
        await self._ask([e.CancelRequested(job.id, self._by) for job in jobs])

    async def hold(self) -> None:
        self._require(Action.HOLD)
        jobs = self._waiting("be held")
        await self._ask([e.HoldRequested(job.id, self._by) for job in reversed(jobs)])

    async def release(self) -> None:
        """First task first, since here each may start at once."""
        self._require(Action.HOLD)
        held = [job for job in self._named.waiting if job.held]
        for job in held:
            self._require_right_to_release(job)
        await self._ask([e.ReleaseRequested(job.id, self._by) for job in held])

    async def requeue(self, run: int | None) -> None:
        self._require(Action.REQUEUE)
        jobs = self._named.running
        if not jobs and run is None:
            raise Conflict(f"{self._subject} is not running, so it has no run to requeue.")
        await self._ask([e.RequeueRequested(job.id, run or job.runs, self._by) for job in jobs])

    async def change(self, terms: Terms) -> tuple[bool, bool]:
        """Whether that cost any job its age, and whether it cost any its promise."""
        self._require(Action.CHANGE)
        if terms.budget is not None:
            require_budget(terms.budget, self._token)
        jobs = self._waiting("change")[::-1]
        since = {job.id: job.queued_since for job in jobs}
        asked: dict[int, JobRequest] = {}  # Until they are changed, tasks share one request.
        for job in jobs:
            if id(job.request) not in asked:
                asked[id(job.request)] = _changed(job.request, terms)
        events = [e.ChangeRequested(job.id, asked[id(job.request)], self._by) for job in jobs]
        answers = await self._ask(events)
        amends = (each for answer in answers for each in answer if isinstance(each, Amend))
        lost_age = any(amend.since != since[amend.job] for amend in amends)
        return lost_age, any(_has(each, Unreserve) and not _has(each, Reserve) for each in answers)

    def _require(self, action: Action) -> None:
        for budget in {job.budget for job in self._named.jobs}:
            require_allowed(self._token, action, self._named.first.request.user, budget)

    def _require_right_to_release(self, job: Job) -> None:
        owner = job.request.user
        if job.held_by not in (owner, self._by) and not is_allowed(
            self._token, Action.OVERRULE, owner
        ):
            raise Forbidden(
                f"job {job.id} is held by {job.held_by or 'the scheduler'}, so {self._by} may not "
                "release it. Ask an operator."
            )

    def _waiting(self, in_order_to: str) -> list[Job]:
        if not (jobs := self._named.waiting):
            state = "is running" if self._named.live else "has ended"
            raise Conflict(f"{self._subject} {state}. Only a job that waits can {in_order_to}.")
        return jobs

    async def _ask(self, events: Sequence[e.JobControl]) -> list[Decisions]:
        """In an array, a task that has started or ended meanwhile is no error."""
        answers: list[Decisions] = []
        for start in range(0, len(events), EVENTS_AT_ONCE):
            encoded = [encode_event(event) for event in events[start : start + EVENTS_AT_ONCE]]
            latest = await self._backend.asker.ask_all(Topic.JOBS, encoded, SAFE_TO_REPEAT)
            for error in filter(None, map(error_in, latest)):
                if not (self._named.is_array and isinstance(error, Conflict | NotFound)):
                    raise error
            answers += latest
        return answers


def _changed(request: JobRequest, terms: Terms) -> JobRequest:
    """The core keeps a job's command and gate, so the event is spared them."""
    changed = replace(with_terms(request, terms), command=None, array=None, after=())
    return replace(changed, time_limit=changed.time_limit or None)


def _has(answer: Decisions, kind: type[Decision]) -> bool:
    return any(isinstance(decision, kind) for decision in answer)


router = Router(
    "/jobs",
    route_handlers=[cancel_job, hold_job, release_job, requeue_job, change_job],
    tags=["jobs"],
)
