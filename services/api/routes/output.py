"""Reading the output of a job, or of an array task by task."""

import re
from collections.abc import Sequence

from litestar import Router, get
from litestar.params import FromPath, FromQuery
from msgspec.structs import replace

from tenure.projections.folds.jobs import Job
from tenure.projections.sql.history import History
from tenure.projections.sql.store.output import KEPT_FOR, is_last_page
from tenure.schemas.api import OutputChunk, OutputPage
from tenure.schemas.errors import BadInput
from tenure.schemas.notation import parse_reference
from tenure.schemas.units import format_duration
from tenure.services.api.backend import Backend
from tenure.services.api.bell import deadline_in, heard
from tenure.services.api.call import Call
from tenure.services.api.checks import Wait
from tenure.services.api.errors import NotFound
from tenure.services.api.rights import Action, require_reach

POLL_SECONDS = 1.0  # Output that another API stores rings no bell here.
TASKS_IN_VIEW = 200  # that one page of an array's output looks at together


@get("/{id:str}/output", action=Action.READ_PRIVATE)
async def read_output(
    request: Call, id: FromPath[str], cursor: FromQuery[str] = "", wait: Wait = 0
) -> OutputPage:
    """Output of every run and host, as it arrived. Pass a page's `cursor` for what follows.

    An array's comes task by task. With `wait`, a task's comes only when those before have ended.
    """
    backend, reference, (done, after) = request.backend, parse_reference(id), _place(cursor)
    job = await backend.lookup.one(id)
    require_reach(request.user, Action.READ_PRIVATE, job.request.user)
    if job.array == job.id and reference.task is None:
        return await _of_array(backend, job, done, after, wait)
    if job.ended is not None and job.ended < backend.follower.now() - KEPT_FOR:
        raise NotFound(f"job {id}'s output is gone: it is kept for {format_duration(KEPT_FOR)}.")
    return await _of_job(backend, job, after, deadline_in(wait))


async def _of_job(backend: Backend, job: Job, after: int, deadline: float) -> OutputPage:
    with backend.bell.listening(job.id) as news:
        while True:
            ended = job.ended is not None  # An agent sends a run's output before its exit.
            chunks, last = await backend.output.page(job.id, after)
            if chunks or ended or deadline_in(0) >= deadline:
                return OutputPage(tuple(chunks), str(last), ended and is_last_page(chunks))
            await heard(news, min(deadline, deadline_in(POLL_SECONDS)) if job.run else deadline)


async def _of_array(backend: Backend, first: Job, done: int, after: int, wait: float) -> OutputPage:
    """The page starts `after` so many chunks of the task that follows the first `done`."""
    deadline, size, gate = deadline_in(wait), first.request.size, backend.cluster.gates
    is_over = first.id not in gate.by_id or not gate.by_id[first.id].live
    chunks: list[OutputChunk] = []
    while done < size and not chunks:
        ids = range(first.id + done, first.id + min(size, done + TASKS_IN_VIEW))
        for task in await _worth_reading(backend, await backend.lookup.jobs(ids), wait > 0):
            if task.id != first.id + done:
                done, after = task.id - first.id, 0
            page = await _of_job(backend, task, after, 0 if chunks else deadline)
            chunks += (replace(chunk, task=task.index) for chunk in page.chunks)
            if not (page.complete if wait else is_last_page(list(page.chunks))):
                return OutputPage(tuple(chunks), f"{done}.{page.cursor}", False)
            done, after = done + 1, 0
            if not is_last_page(chunks):
                break
        else:
            done, after = ids.stop - first.id, 0
    return OutputPage(tuple(chunks), f"{done}.{after}", done >= size and (is_over or wait > 0))


async def _worth_reading(backend: Backend, tasks: Sequence[Job], live_too: bool) -> list[Job]:
    live = {task.id for task in tasks if live_too and task.ended is None}
    worth = live | await History(backend.database).jobs_with_output(tasks[0].id, tasks[-1].id)
    return [task for task in tasks if task.id in worth]


def _place(cursor: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(?:([0-9]{1,9})\.)?([0-9]{1,15})", cursor or "0")):
        raise BadInput("`cursor` is not from a page of output. Leave it out to start again.")
    return int(found[1] or 0), int(found[2])


router = Router("/jobs", route_handlers=[read_output], tags=["jobs"])
