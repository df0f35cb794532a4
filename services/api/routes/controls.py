"""What people may do to a job. An array's id stands for all its tasks, and `12_3` for one."""

from typing import Annotated

from litestar import Router, post
from litestar.params import FromPath, JSONBody, QueryParameter

from tenure.schemas.api import Changed, JobView, Terms
from tenure.services.api.call import Call
from tenure.services.api.checks import LARGEST
from tenure.services.api.controls import Controls
from tenure.services.api.rights import Action

Run = Annotated[
    int | None,
    QueryParameter(ge=1, le=LARGEST, description="Only this run, so that a retry is safe."),
]


@post("/{id:str}/cancel", action=Action.CANCEL, status_code=200)
async def cancel_job(request: Call, id: FromPath[str]) -> JobView:
    """A running job has its grace before it ends. One that has ended stays as it is."""
    named = await request.backend.lookup.named(id)
    await Controls(request.backend, request.user, named).cancel()
    return await request.backend.view(named, request.user)


@post("/{id:str}/hold", action=Action.HOLD, status_code=200)
async def hold_job(request: Call, id: FromPath[str]) -> JobView:
    """Keep a waiting job out of the queue. It loses its age and any promised start."""
    named = await request.backend.lookup.named(id)
    await Controls(request.backend, request.user, named).hold()
    return await request.backend.view(named, request.user)


@post("/{id:str}/release", action=Action.HOLD, status_code=200)
async def release_job(request: Call, id: FromPath[str]) -> JobView:
    """Queue a held job again. Its owner may not undo another's hold, or the scheduler's."""
    named = await request.backend.lookup.named(id)
    await Controls(request.backend, request.user, named).release()
    return await request.backend.view(named, request.user)


@post("/{id:str}/requeue", action=Action.REQUEUE, status_code=200)
async def requeue_job(request: Call, id: FromPath[str], run: Run = None) -> JobView:
    """Stop a job's run, with its grace, and queue the job again."""
    named = await request.backend.lookup.named(id)
    await Controls(request.backend, request.user, named).requeue(run)
    return await request.backend.view(named, request.user)


@post("/{id:str}/change", action=Action.CHANGE, status_code=200)
async def change_job(request: Call, id: FromPath[str], data: JSONBody[Terms]) -> Changed:
    """Give a waiting job the terms that are not null. A `time_limit` of 0 removes the limit."""
    named = await request.backend.lookup.named(id)
    costs = await Controls(request.backend, request.user, named).change(data)
    return Changed(await request.backend.view(named, request.user), *costs)


router = Router(
    "/jobs",
    route_handlers=[cancel_job, hold_job, release_job, requeue_job, change_job],
    tags=["jobs"],
)
