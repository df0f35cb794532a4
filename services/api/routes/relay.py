"""Entering a run. These routes share a prefix, so that a proxy can send them all to one API."""

from typing import Any

from litestar import Router, WebSocket, get, post, websocket
from litestar.params import FromPath, FromQuery

from tenure.schemas.entering import Knocks, Ticket
from tenure.schemas.errors import BadInput
from tenure.services.api.call import Call
from tenure.services.api.checks import Wait
from tenure.services.api.errors import Conflict
from tenure.services.api.rights import Action, require_owner

HOSTS_LISTED = 8


@post("/jobs/{id:str}/enter", action=Action.ENTER, status_code=200)
async def enter_job(
    request: Call,
    id: FromPath[str],
    host: FromQuery[str | None] = None,
    run: FromQuery[int | None] = None,
) -> Ticket:
    """A ticket for a WebSocket into one's own running job, by default on its first host."""
    job = await request.backend.lookup.one(id)
    require_owner(request.user, job.request.user)
    if job.run is None:
        raise Conflict(f"job {id} is not running: it is {job.state}. See `tenure job {id}`.")
    hosts = job.run.hosts
    host = hosts[0] if host is None else host
    if run not in (None, job.run.number) or host in job.run.left:
        raise Conflict(f"job {id}'s run {run or job.run.number} is over on {host[:130]}.")
    if host not in hosts:
        listed = ", ".join(hosts[:HOSTS_LISTED]) + (", ..." if hosts[HOSTS_LISTED:] else "")
        raise BadInput(f"job {id} does not run on {host[:130]!r}. Name one of: {listed}.")
    return await request.backend.relay.knock(job.id, job.run.number, host)


@get("/agent/{host:str}/knocks", action=Action.BE_AGENT)
async def get_knocks(
    request: Call, host: FromPath[str], after: FromQuery[int] = 0, wait: Wait = 0
) -> Knocks:
    """The agent's tickets for clients that wait to enter the host's runs."""
    return await request.backend.relay.knocks(host, after, wait)


@websocket("/lines/{secret:str}", action=Action.IDENTIFY)
async def join_line(socket: WebSocket[Any, Any, Any], secret: FromPath[str]) -> None:
    await socket.app.state.backend.relay.join(secret, socket)


router = Router("/relay", route_handlers=[enter_job, get_knocks, join_line], tags=["relay"])
