"""Reading and deleting the output of a job, or of an array task by task.

Agents upload output to the store (see `hosts/agents.py`), and the last of it may arrive after the
job has ended. So a page is `complete` only when no host has more to send. Output that will never
arrive is reported as a gap.
"""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from litestar import delete, get
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec.structs import replace

from tenure.projections.sql.store.output import PAGE_BYTES, PAGE_ROWS, Stored, StoredPage
from tenure.projections.sql.store.output_space import expiry_reason
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.output import (
    MAX_TAIL_LINES,
    OutputChunk,
    OutputGap,
    OutputPage,
    OutputSize,
)
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.notation import parse_reference
from tenure.services.api.auth.roles import ALL, RIGHTS, Action, require_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.checks import Wait
from tenure.services.api.replica.chosen_hosts import chosen_hosts
from tenure.services.api.replica.notifier import deadline_in, notified
from tenure.services.api.request import ApiRequest

POLL_SECONDS = 1.0  # This API is not notified of output that another API stores.
LATE_SECONDS = 10.0  # How long a request with no `wait` waits for an ended job's last output.
TASKS_PER_LOOKUP = 200  # How many of an array's tasks are looked up at once.
SIZES_LISTED = 100
UNREAD = -1  # In a cursor, this says that no page has had anything of the job or task yet.
HOST_LOST = "the host was lost before it had sent the end"
STORE_LOST = "the cluster's database was lost, or it was restored with no store"


class _OutputGone(NotFound):
    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class _JobPage(NamedTuple):
    """A page of one job's output. `is_caught_up` means that nothing more is stored so far."""

    page: OutputPage
    is_caught_up: bool


class _Wanted(NamedTuple):
    """What a reader asks for, besides where to start."""

    follow: bool
    times: bool
    tail: int | None
    run: int | None
    hosts: set[str] | None


@get("/jobs/{id:str}/output", action=Action.READ_PRIVATE)
async def read_output(
    request: ApiRequest,
    id: FromPath[str],
    cursor: FromQuery[str] = "",
    wait: Wait = 0,
    times: Annotated[bool, QueryParameter(description="Give each chunk its `time`.")] = False,
    tail: Annotated[
        int | None,
        QueryParameter(ge=0, le=MAX_TAIL_LINES, description="Start at each host's last lines."),
    ] = None,
    tail_run: Annotated[int | None, QueryParameter(description="Take only this run's.")] = None,
    tail_host: Annotated[str | None, QueryParameter(description="Take only these hosts'.")] = None,
) -> OutputPage:
    """Read the output of every run and host, in the order in which it arrived.

    Pass a page's `cursor` to get the next page. An array's output comes task by task. With `wait`,
    a task's output comes only once the tasks before it have ended. Without `wait`, the status is
    503 while a host has yet to send the rest of an ended job's output.
    """
    backend, reference, (done, after) = request.backend, parse_reference(id), _parse_cursor(cursor)
    job = await backend.lookup.job_or_task(id)
    require_allowed(request.user, Action.READ_PRIVATE, job.request.user)
    hosts = None if tail_host is None else chosen_hosts(backend.cluster, tail_host)
    wanted = _Wanted(wait > 0, times, tail, tail_run, hosts)
    deadline = deadline_in(wait or LATE_SECONDS)
    if job.array == job.id and reference.task is None:
        return await _array_page(backend, job, done, after, wanted, deadline)
    return (await _job_page(backend, job, after, wanted, deadline)).page


@delete("/jobs/{id:str}/output", action=Action.DELETE_OUTPUT, status_code=200)
async def delete_output(request: ApiRequest, id: FromPath[str]) -> OutputSize:
    """Delete the stored output of a job or a whole array. A live job then stores no more."""
    jobs = (await request.backend.lookup.select(id)).jobs
    first, ids = jobs[0], range(jobs[0].id, jobs[-1].id + 1)
    require_allowed(request.user, Action.DELETE_OUTPUT, first.request.user)
    size = await request.backend.output.space.delete(ids, first.request.user, by=request.user.user)
    index = first.index if len(jobs) == 1 else None
    return OutputSize(first.id, first.request.user, size, first.array, index)


@get("/output", action=Action.READ_PRIVATE)
async def list_output_sizes(request: ApiRequest) -> list[OutputSize]:
    """List the 100 jobs with the most stored output, among those that this token may read."""
    token, lookup = request.user, request.backend.lookup
    user = None if RIGHTS[token.role][Action.READ_PRIVATE] is ALL else token.user
    await lookup.recent_history()  # The sizes of output from 0.1.0 are found through it.
    sizes = []
    for id, owner, size in await request.backend.output.space.largest(user, SIZES_LISTED):
        job = await lookup.job(id)
        sizes.append(OutputSize(id, owner, size, job.array, job.index))
    return sizes


async def _job_page(
    backend: Backend, job: Job, after: int, wanted: _Wanted, deadline: float
) -> _JobPage:
    """Wait until there is something to return, or until the deadline."""
    with backend.notifier.subscribe(job.id) as changed:
        while True:
            # The page is read last, so it holds all that was stored before these two checks.
            ended = job.ended is not None
            awaited, lost = await _missing_output(backend, job) if ended else ([], [])
            # A tail is of the whole output, so it waits for the rest of an ended job's.
            if after == UNREAD and wanted.tail is not None and awaited and not wanted.follow:
                chunks, gaps, after, is_full = StoredPage([], [], UNREAD, is_full=False)
            else:
                chunks, gaps, after, is_full = await _stored_page(backend, job.id, after, wanted)
            if removed := await _removal_reasons(backend, [job]):
                name = job.id if job.index is None else f"{job.array}_{job.index}"
                raise _OutputGone(
                    f"job {name}'s output is gone: {removed[job.id]}.", removed[job.id]
                )
            complete = ended and not awaited and not is_full
            is_caught_up = complete or not (ended or is_full)
            page = OutputPage(tuple(chunks), str(after), complete, (*gaps, *lost * complete))
            if chunks or gaps or complete or (is_caught_up and not wanted.follow):
                return _JobPage(page, is_caught_up)
            if is_full:
                continue
            if deadline_in(0) >= deadline:
                if not wanted.follow:  # The caller would mistake an empty page for the end.
                    raise Unavailable(
                        f"job {job.id} has ended, and {awaited[0]} has yet to send the rest of its "
                        "output. Try again, or follow it."
                    )
                return _JobPage(page, is_caught_up)
            await notified(
                changed, min(deadline, deadline_in(POLL_SECONDS)) if job.runs else deadline
            )


async def _stored_page(backend: Backend, job: int, after: int, wanted: _Wanted) -> StoredPage:
    if after != UNREAD or wanted.tail is None:
        return await backend.output.page(job, max(after, 0), wanted.times)
    return await backend.output_tail.page(
        job, wanted.tail, times=wanted.times, run=wanted.run, hosts=wanted.hosts
    )


async def _missing_output(backend: Backend, job: Job) -> tuple[list[str], list[OutputGap]]:
    """The hosts that have yet to send some of the output, and the gaps that none will fill."""
    awaited, lost = [], []
    for part in (await backend.late_output.of([job]))[job.id]:
        stored = await backend.output.stored_of(job.id, part.run, part.host)
        if stored is Stored.ALL:
            continue
        if backend.late_output.may_come(part):
            awaited.append(part.host)
        elif stored is Stored.SOME or not await backend.late_output.was_never_launched(part):
            lost.append(OutputGap(part.run, part.host, HOST_LOST))
    return awaited, lost


async def _array_page(
    backend: Backend, first: Job, done: int, after: int, wanted: _Wanted, deadline: float
) -> OutputPage:
    """The page skips the first `done` tasks, and the first `after` rows of the next one."""
    follow, size = wanted.follow, first.request.size
    gate = backend.cluster.gates.by_id.get(first.id)
    is_over = not (gate and gate.live)
    chunks: list[OutputChunk] = []
    gaps: list[OutputGap] = []
    while done < size and not chunks and len(gaps) < PAGE_ROWS:
        ids = range(first.id + done, first.id + min(size, done + TASKS_PER_LOOKUP))
        for task in await _worth_reading(backend, await backend.lookup.jobs(ids), follow):
            if task.id != first.id + done:
                done, after = task.id - first.id, UNREAD
            try:
                until = 0 if chunks or gaps else deadline
                page, is_caught_up = await _job_page(backend, task, after, wanted, until)
            except _OutputGone as gone:
                page = OutputPage((), "", True, (OutputGap(None, None, gone.reason),))
                is_caught_up = True
            except Unavailable:
                if not (chunks or gaps):
                    raise
                return OutputPage(tuple(chunks), f"{done}.{after}", False, tuple(gaps))
            chunks += (replace(chunk, task=task.index) for chunk in page.chunks)
            gaps += (replace(gap, task=task.index) for gap in page.gaps)
            if not (page.complete if follow else is_caught_up):
                return OutputPage(tuple(chunks), f"{done}.{page.cursor}", False, tuple(gaps))
            done, after = done + 1, UNREAD
            if len(chunks) >= PAGE_ROWS or sum(len(chunk.data) for chunk in chunks) >= PAGE_BYTES:
                break
        else:
            done, after = ids.stop - first.id, UNREAD
    complete = done >= size and (is_over or follow)
    return OutputPage(tuple(chunks), f"{done}.{after}", complete, tuple(gaps))


async def _worth_reading(backend: Backend, tasks: Sequence[Job], include_live: bool) -> list[Job]:
    """Skip the tasks that have neither output nor a gap, without a query for each."""
    worth = {task.id for task in tasks if include_live and task.ended is None}
    worth |= (await backend.late_output.of(tasks)).keys()
    worth |= await backend.output.jobs_with_some(tasks[0].id, tasks[-1].id)
    worth |= (await _removal_reasons(backend, tasks)).keys()
    return [task for task in tasks if task.id in worth]


async def _removal_reasons(backend: Backend, jobs: Sequence[Job]) -> dict[int, str]:
    """The reason, by job id, for each job whose whole output is gone. `jobs` is sorted by id."""
    space, kept_for = backend.output.space, backend.cluster.config.jobs.keep_output
    found_empty_at, reasons = await space.found_empty_at(), {}
    for job in jobs:
        if job.ended is not None and job.ended < backend.follower.now() - kept_for:
            reasons[job.id] = expiry_reason(kept_for)
        elif job.ended is not None and job.ended <= found_empty_at and job.runs:
            reasons[job.id] = STORE_LOST
    return reasons | await space.removals(range(jobs[0].id, jobs[-1].id + 1))


def _parse_cursor(cursor: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(?:([0-9]{1,9})\.)?([0-9]{1,15}|-1)", cursor or str(UNREAD))):
        raise BadInput("`cursor` is not from a page of output. Leave it out to start again.")
    return int(found[1] or 0), int(found[2])
