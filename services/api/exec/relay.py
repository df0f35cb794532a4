"""Entering a run. These routes share a prefix, so that a proxy can send them all to one API."""

import asyncio
import secrets
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from litestar import Router, WebSocket, get, post, websocket
from litestar.exceptions import WebSocketDisconnect
from litestar.params import FromPath, FromQuery

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.exec import AttachRequests, Ticket
from tenure.schemas.http.exec_stream import Frame, FrameKind
from tenure.services.api.auth.roles import Action, require_owner
from tenure.services.api.checks import Wait
from tenure.services.api.errors import Conflict
from tenure.services.api.replica.notifier import Notifier
from tenure.services.api.request import ApiRequest

ANSWER_SECONDS = 10.0  # for either end to dial
LINES_PER_PART = 512  # Each is a process on the host.
HOSTS_LISTED = 8

Socket = WebSocket[Any, Any, Any]

# The server tells of a socket that has closed in several ways.
_CLOSED = (WebSocketDisconnect, OSError, RuntimeError)


@post("/jobs/{id:str}/enter", action=Action.ENTER, status_code=200)
async def enter_job(
    request: ApiRequest,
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
    return await _relay(request).knock(job.id, job.run.number, host)


@get("/agent/{host:str}/knocks", action=Action.BE_AGENT)
async def get_knocks(
    request: ApiRequest, host: FromPath[str], after: FromQuery[int] = 0, wait: Wait = 0
) -> AttachRequests:
    """The agent's tickets for clients that wait to enter the host's runs."""
    return await _relay(request).knocks(host, after, wait)


@websocket("/lines/{secret:str}", action=Action.IDENTIFY)
async def join_line(socket: WebSocket[Any, Any, Any], secret: FromPath[str]) -> None:
    await _relay(socket).join(secret, socket)


@dataclass
class _End:
    ticket: Ticket
    socket: "asyncio.Future[Socket]" = field(default_factory=asyncio.Future)


@dataclass
class _Meeting:
    number: int
    client: _End
    agent: _End


class Relay:
    def __init__(self) -> None:
        self._bell = Notifier()
        self._knocking: dict[int, _Meeting] = {}
        self._expected: dict[str, _Meeting] = {}  # by the secret of each end that is yet to dial
        self._lines: Counter[tuple[int, str]] = Counter()
        self._last = 0

    async def knock(self, job: int, run: int, host: str) -> Ticket:
        """The client's ticket, once the agent is on the line."""
        if self._lines[job, host] >= LINES_PER_PART:
            raise Conflict(f"job {job} has {LINES_PER_PART} lines open to {host}. Close some.")
        self._last = max(self._last + 1, time.time_ns() // 1000)  # It rises over a restart too.
        client, agent = (_End(Ticket(secrets.token_hex(), job, run, host)) for _ in range(2))
        meeting = self._knocking[self._last] = _Meeting(self._last, client, agent)
        self._expected[agent.ticket.secret] = meeting
        self._bell.ring(host)
        try:
            await asyncio.wait([agent.socket], timeout=ANSWER_SECONDS)
        finally:
            del self._knocking[meeting.number]
            self._expected.pop(agent.ticket.secret, None)
        if not agent.socket.done():
            raise Unavailable(
                f"the agent of {host} did not answer within {ANSWER_SECONDS:g} s. See that it "
                "runs. With several APIs, all of /v1/relay/ must be sent to the same one."
            )
        self._expected[client.ticket.secret] = meeting
        return client.ticket

    async def knocks(self, host: str, after: int, wait: float) -> AttachRequests:
        def waiting() -> dict[int, Ticket]:
            tickets = ((number, each.agent.ticket) for number, each in self._knocking.items())
            return {
                number: each for number, each in tickets if each.host == host and number > after
            }

        await self._bell.until(host, waiting, wait)
        found = waiting()
        return AttachRequests(tuple(found.values()), max(found, default=after))

    async def join(self, secret: str, socket: Socket) -> None:
        """Pass what this end says to the other, until either is gone. A ticket works once."""
        if (meeting := self._expected.pop(secret, None)) is None:
            return await socket.close(reason="the ticket is used or unknown")
        await socket.accept()
        if secret == meeting.agent.ticket.secret:
            return await self._serve_agent(meeting, socket)
        meeting.client.socket.set_result(socket)
        agent = meeting.agent.socket.result()
        try:
            return await _copy(socket, agent)
        finally:  # also when its token ends
            # The process must not wait for a client that is gone, as for an API or an agent.
            await _send(agent, Frame(FrameKind.HANG_UP).encode())
            await _close(agent)

    async def _serve_agent(self, meeting: _Meeting, socket: Socket) -> None:
        ticket = meeting.client.ticket
        meeting.agent.socket.set_result(socket)
        self._lines[ticket.job, ticket.host] += 1
        try:
            await asyncio.wait([meeting.client.socket], timeout=ANSWER_SECONDS)
            self._expected.pop(ticket.secret, None)
            if meeting.client.socket.done():
                await _copy(socket, meeting.client.socket.result())
                await _close(meeting.client.socket.result())
        finally:
            self._lines -= Counter([(ticket.job, ticket.host)])


def _relay(connection: ApiRequest | Socket) -> Relay:
    relay: Relay = connection.app.state.relay
    return relay


async def _copy(source: Socket, sink: Socket) -> None:
    while data := await _receive(source):
        await _send(sink, data)


async def _receive(socket: Socket) -> bytes:
    try:
        return await socket.receive_bytes()
    except WebSocketDisconnect:
        return b""


async def _send(socket: Socket, data: bytes) -> None:
    with suppress(*_CLOSED):
        await socket.send_bytes(data)


async def _close(socket: Socket) -> None:
    with suppress(*_CLOSED):
        await socket.close()


router = Router("/relay", route_handlers=[enter_job, get_knocks, join_line], tags=["relay"])
