"""Reading a job's output."""

from litestar import Router, get
from litestar.params import FromPath, FromQuery

from tenure.projections.sql.store.output import KEPT_FOR, is_last_page
from tenure.schemas.api import OutputPage
from tenure.schemas.errors import BadInput
from tenure.schemas.units import format_duration
from tenure.services.api.bell import deadline_in, heard
from tenure.services.api.call import Call
from tenure.services.api.checks import Wait
from tenure.services.api.errors import NotFound
from tenure.services.api.rights import Action, require_reach

POLL_SECONDS = 1.0  # Output that another API stores rings no bell here.


@get("/{id:int}/output", action=Action.READ_PRIVATE)
async def read_output(
    request: Call, id: FromPath[int], cursor: FromQuery[str] = "", wait: Wait = 0
) -> OutputPage:
    """Output of every run and host, as it arrived. Pass a page's `cursor` for what follows."""
    backend, after, deadline = request.backend, _chunks_read(cursor), deadline_in(wait)
    job = await backend.lookup.job(id)
    require_reach(request.user, Action.READ_PRIVATE, job.request.user)
    if job.ended is not None and job.ended < backend.follower.now() - KEPT_FOR:
        raise NotFound(f"job {id}'s output is gone: it is kept for {format_duration(KEPT_FOR)}.")
    with backend.bell.listening(id) as news:
        while True:
            ended = job.ended is not None  # An agent sends a run's output before its exit.
            chunks, last = await backend.output.page(id, after)
            if chunks or ended or deadline_in(0) >= deadline:
                return OutputPage(tuple(chunks), str(last), ended and is_last_page(chunks))
            await heard(news, min(deadline, deadline_in(POLL_SECONDS)) if job.run else deadline)


def _chunks_read(cursor: str) -> int:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 16):
        raise BadInput("`cursor` is not from a page of output. Leave it out to start again.")
    return int(cursor or 0)


router = Router("/jobs", route_handlers=[read_output], tags=["jobs"])
