"""Reading the output of a job, or of an array task by task, and deleting it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from litestar import Router, delete, get
from litestar.params import FromPath, FromQuery
from msgspec.structs import replace

from tenure.projections.sql.history import History
from tenure.projections.sql.store.output import PAGE_BYTES, PAGE_ROWS, Stored
from tenure.projections.sql.store.output_space import expiry_reason
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.output import OutputChunk, OutputGap, OutputPage, OutputSize
from tenure.schemas.notation import parse_reference
from tenure.services.api.auth.roles import ALL, RIGHTS, Action, require_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.checks import Wait
from tenure.services.api.errors import NotFound
from tenure.services.api.replica.notifier import deadline_in, notified
from tenure.services.api.request import ApiRequest

POLL_SECONDS = 1.0  # Output that another API stores rings no bell here.
LATE_SECONDS = 10.0  # that a request with no `wait` waits for the rest of an ended job's output
TASKS_IN_VIEW = 200  # that one page of an array's output looks at together
SIZES_LISTED = 100
HOST_LOST = "the host was lost before it had sent the end"
STORE_LOST = "the cluster's database was lost, or it was restored with no store"


class _Part(NamedTuple):
    """A page of one job. `is_caught_up` if nothing follows, or nothing as yet of a live job."""

    page: OutputPage
    is_caught_up: bool


@get("/jobs/{id:str}/output", action=Action.READ_PRIVATE)
async def read_output(
    request: ApiRequest, id: FromPath[str], cursor: FromQuery[str] = "", wait: Wait = 0
) -> OutputPage:
    """Output of every run and host, as it arrived. Pass a page's `cursor` for what follows.

    An array's comes task by task. With `wait`, a task's comes only when those before have ended.
    With no `wait`, the status is 503 while a host has yet to send the rest of an ended job's.
    """
    backend, reference, (done, after) = request.backend, parse_reference(id), _place(cursor)
    job = await backend.lookup.one(id)
    require_allowed(request.user, Action.READ_PRIVATE, job.request.user)
    if job.array == job.id and reference.task is None:
        return await _of_array(backend, job, done, after, wait)
    return (await _of_job(backend, job, after, wait > 0, deadline_in(wait or LATE_SECONDS))).page


@delete("/jobs/{id:str}/output", action=Action.DELETE_OUTPUT, status_code=200)
async def delete_output(request: ApiRequest, id: FromPath[str]) -> OutputSize:
    """Delete what a job, or each task of an array, has stored. A live one then stores no more."""
    jobs = (await request.backend.lookup.named(id)).jobs
    first, ids = jobs[0], range(jobs[0].id, jobs[-1].id + 1)
    require_allowed(request.user, Action.DELETE_OUTPUT, first.request.user)
    size = await request.backend.output.space.delete(ids, first.request.user, by=request.user.user)
    index = first.index if len(jobs) == 1 else None
    return OutputSize(first.id, first.request.user, size, first.array, index)


@get("/output", action=Action.READ_PRIVATE)
async def list_output_sizes(request: ApiRequest) -> list[OutputSize]:
    """The 100 jobs with the most stored output, of those whose output this token may read."""
    token, lookup = request.user, request.backend.lookup
    user = None if RIGHTS[token.role][Action.READ_PRIVATE] is ALL else token.user
    await lookup.recent_history()  # The sizes of output from 0.1.0 are found through it.
    sizes = []
    for id, owner, size in await request.backend.output.space.largest(user, SIZES_LISTED):
        job = await lookup.job(id)
        sizes.append(OutputSize(id, owner, size, job.array, job.index))
    return sizes


async def _of_job(backend: Backend, job: Job, after: int, follow: bool, deadline: float) -> _Part:
    with backend.bell.listening(job.id) as news:
        while True:
            # In this order, so that the page holds all that was stored before each of these facts.
            ended = job.ended is not None
            awaited, lost = await _lacking(backend, job) if ended else ([], [])
            chunks, gaps, after, is_full = await backend.output.page(job.id, after)
            if removed := await _gone(backend, [job]):
                name = job.id if job.index is None else f"{job.array}_{job.index}"
                raise _Gone(f"job {name}'s output is gone: {removed[job.id]}.", removed[job.id])
            complete = ended and not awaited and not is_full
            is_caught_up = complete or not (ended or is_full)
            page = OutputPage(tuple(chunks), str(after), complete, (*gaps, *lost * complete))
            if chunks or gaps or complete or (is_caught_up and not follow):
                return _Part(page, is_caught_up)
            if is_full:
                continue
            if deadline_in(0) >= deadline:
                if not follow:  # A caller would take an empty page for the end.
                    raise Unavailable(
                        f"job {job.id} has ended, and {awaited[0]} has yet to send the rest of its "
                        "output. Try again, or follow it."
                    )
                return _Part(page, is_caught_up)
            await notified(news, min(deadline, deadline_in(POLL_SECONDS)) if job.runs else deadline)


async def _lacking(backend: Backend, job: Job) -> tuple[list[str], list[OutputGap]]:
    """The hosts that have yet to send some of its output, and what none will send."""
    awaited, lost = [], []
    for part in (await backend.late_output.of([job]))[job.id]:
        stored = await backend.output.stored_of(job.id, part.run, part.host)
        if stored is Stored.ALL:
            continue
        if backend.late_output.may_come(part):
            awaited.append(part.host)
        elif stored is Stored.SOME or not await backend.late_output.was_never_heard(part):
            lost.append(OutputGap(part.run, part.host, HOST_LOST))
    return awaited, lost


async def _of_array(backend: Backend, first: Job, done: int, after: int, wait: float) -> OutputPage:
    """The page starts `after` so many rows of the task that follows the first `done`."""
    deadline, size = deadline_in(wait or LATE_SECONDS), first.request.size
    gate = backend.cluster.gates.by_id.get(first.id)
    is_over = not (gate and gate.live)
    chunks: list[OutputChunk] = []
    gaps: list[OutputGap] = []
    while done < size and not chunks and len(gaps) < PAGE_ROWS:
        ids = range(first.id + done, first.id + min(size, done + TASKS_IN_VIEW))
        for task in await _worth_reading(backend, await backend.lookup.jobs(ids), wait > 0):
            if task.id != first.id + done:
                done, after = task.id - first.id, 0
            try:
                until = 0 if chunks or gaps else deadline
                page, is_caught_up = await _of_job(backend, task, after, wait > 0, until)
            except _Gone as gone:
                page = OutputPage((), "", True, (OutputGap(None, None, gone.reason),))
                is_caught_up = True
            except Unavailable:
                if not (chunks or gaps):
                    raise
                return OutputPage(tuple(chunks), f"{done}.{after}", False, tuple(gaps))
            chunks += (replace(chunk, task=task.index) for chunk in page.chunks)
            gaps += (replace(gap, task=task.index) for gap in page.gaps)
            if not (page.complete if wait else is_caught_up):
                return OutputPage(tuple(chunks), f"{done}.{page.cursor}", False, tuple(gaps))
            done, after = done + 1, 0
            if len(chunks) >= PAGE_ROWS or sum(len(chunk.data) for chunk in chunks) >= PAGE_BYTES:
                break
        else:
            done, after = ids.stop - first.id, 0
    complete = done >= size and (is_over or wait > 0)
    return OutputPage(tuple(chunks), f"{done}.{after}", complete, tuple(gaps))


async def _worth_reading(backend: Backend, tasks: Sequence[Job], live_too: bool) -> list[Job]:
    ids = range(tasks[0].id, tasks[-1].id + 1)
    worth = {task.id for task in tasks if live_too and task.ended is None}
    worth |= (await backend.late_output.of(tasks)).keys()
    worth |= await History(backend.database).jobs_with_output(ids.start, ids.stop - 1)
    worth |= (await _gone(backend, tasks)).keys()
    return [task for task in tasks if task.id in worth]


async def _gone(backend: Backend, jobs: Sequence[Job]) -> dict[int, str]:
    """Why all of the output of each of these jobs is gone, if it is. They are in order."""
    space, kept_for = backend.output.space, backend.cluster.config.jobs.keep_output
    found_empty_at, reasons = await space.found_empty_at(), {}
    for job in jobs:
        if job.ended is not None and job.ended < backend.follower.now() - kept_for:
            reasons[job.id] = expiry_reason(kept_for)
        elif job.ended is not None and job.ended <= found_empty_at and job.runs:
            reasons[job.id] = STORE_LOST
    return reasons | await space.removals(range(jobs[0].id, jobs[-1].id + 1))


class _Gone(NotFound):
    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


def _place(cursor: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(?:([0-9]{1,9})\.)?([0-9]{1,15})", cursor or "0")):
        raise BadInput("`cursor` is not from a page of output. Leave it out to start again.")
    return int(found[1] or 0), int(found[2])


router = Router("/", route_handlers=[read_output, delete_output, list_output_sizes], tags=["jobs"])
