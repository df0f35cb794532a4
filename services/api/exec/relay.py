"""Connects a `tenure exec` client to the agent of a run's host, and relays their stream.

1. The client (`services/client/exec`) calls `enter_job`, which posts an attach request and waits.
2. The agent's tunnel (`services/agent/exec/tunnel.py`) long-polls `list_attach_requests`. It gets a
   ticket, and opens a WebSocket with it at `open_stream`.
3. `enter_job` returns a second ticket, with which the client opens its own WebSocket there.
4. The relay copies bytes both ways without reading them. The tunnel passes them on to the run's
   Unix socket, where its supervisor starts the session.

The relay's state is in memory, so both sides must reach the same API process. These routes share
the prefix /relay, so that a proxy can send them all to one. In their paths, `knocks` are attach
requests and `lines` are streams.
"""

import asyncio
import secrets
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from litestar import WebSocket, get, post, websocket
from litestar.exceptions import WebSocketDisconnect
from litestar.params import FromPath, FromQuery

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.exec import AttachRequests, Ticket
from tenure.schemas.http.exec_stream import Frame, FrameKind
from tenure.schemas.http.protocol import Conflict
from tenure.schemas.jobs import hosts_of_role
from tenure.schemas.wording import first_few
from tenure.services.api.auth.roles import Action, require_owner
from tenure.services.api.checks import Wait
from tenure.services.api.replica.chosen_hosts import chosen_hosts
from tenure.services.api.replica.notifier import Notifier
from tenure.services.api.request import ApiRequest

CONNECT_TIMEOUT_SECONDS = 10.0  # How long either side has to connect.
MAX_STREAMS = 512  # For one job on one host. Each stream is a process there.
HOSTS_LISTED = 8

Socket = WebSocket[Any, Any, Any]

# The server reports a closed socket with any of these.
_CLOSED = (WebSocketDisconnect, OSError, RuntimeError)


@post("/relay/jobs/{id:str}/enter", action=Action.ENTER, status_code=200)
async def enter_job(
    request: ApiRequest,
    id: FromPath[str],
    host: FromQuery[str | None] = None,
    run: FromQuery[int | None] = None,
) -> Ticket:
    """Get a ticket for a WebSocket into your own running job, by default on its first host.

    If `host` is a role, a list or a selector, the run's first host that matches it is taken.
    """
    job = await request.backend.lookup.job_or_task(id)
    require_owner(request.user, job.request.user)
    if job.run is None:
        raise Conflict(f"job {id} is not running: it is {job.state}. See `tenure job {id}`.")
    hosts = job.run.hosts
    of_role = hosts_of_role(job.run.members, host) if host and host not in hosts else ()
    chosen = hosts if host is None else of_role or chosen_hosts(request.backend.cluster, host)
    host = next((each for each in hosts if each in chosen), host or "")
    if run not in (None, job.run.number) or host in job.run.left:
        raise Conflict(f"job {id}'s run {run or job.run.number} is over on {host[:130]}.")
    if host not in hosts:
        listed = first_few([*(role.name for role in job.request.roles), *hosts], HOSTS_LISTED)
        raise BadInput(f"job {id} does not run on {host[:130]!r}. Name one of: {listed}.")
    return await _relay(request).request_attach(job.id, job.run.number, host)


@get("/relay/agent/{host:str}/knocks", action=Action.BE_AGENT)
async def list_attach_requests(
    request: ApiRequest, host: FromPath[str], after: FromQuery[int] = 0, wait: Wait = 0
) -> AttachRequests:
    """Get the agent's tickets for the clients that are waiting to enter runs on this host."""
    return await _relay(request).attach_requests(host, after, wait)


@websocket("/relay/lines/{secret:str}", action=Action.IDENTIFY)
async def open_stream(socket: Socket, secret: FromPath[str]) -> None:
    """Both the client and the agent connect here, each with its own ticket's secret."""
    await _relay(socket).connect(secret, socket)


@dataclass
class _Side:
    """One side of a stream: its ticket, and its socket once it has connected."""

    ticket: Ticket
    socket: "asyncio.Future[Socket]" = field(default_factory=asyncio.Future)


class _Attachment(NamedTuple):
    client: _Side
    agent: _Side


class Relay:
    def __init__(self) -> None:
        self._notifier = Notifier()
        self._waiting_for_agent: dict[int, _Attachment] = {}  # By the agents' cursor.
        self._by_secret: dict[str, _Attachment] = {}  # By the secret of each unused ticket.
        self._streams: Counter[tuple[int, str]] = Counter()
        self._last_number = 0

    async def request_attach(self, job: int, run: int, host: str) -> Ticket:
        """Post an attach request, wait for the agent to connect, and return the client's ticket."""
        if self._streams[job, host] >= MAX_STREAMS:
            raise Conflict(f"job {job} has {MAX_STREAMS} connections open to {host}. Close some.")
        # Numbers come from the clock, so an agent's cursor stays valid when the API restarts.
        number = self._last_number = max(self._last_number + 1, time.time_ns() // 1000)
        client, agent = (_Side(Ticket(secrets.token_hex(), job, run, host)) for _ in range(2))
        attachment = self._waiting_for_agent[number] = _Attachment(client, agent)
        self._by_secret[agent.ticket.secret] = attachment
        self._notifier.notify(host)
        try:
            await asyncio.wait([agent.socket], timeout=CONNECT_TIMEOUT_SECONDS)
        finally:
            del self._waiting_for_agent[number]
            self._by_secret.pop(agent.ticket.secret, None)
        if not agent.socket.done():
            raise Unavailable(
                f"the agent of {host} did not answer within {CONNECT_TIMEOUT_SECONDS:g} s. See "
                "that it runs. With several APIs, all of /v1/relay/ must be sent to the same one."
            )
        self._by_secret[client.ticket.secret] = attachment
        return client.ticket

    async def attach_requests(self, host: str, after: int, wait: float) -> AttachRequests:
        """Long-poll for the host's attach requests whose numbers are above `after`."""

        def waiting() -> dict[int, Ticket]:
            tickets = ((n, each.agent.ticket) for n, each in self._waiting_for_agent.items())
            return {n: ticket for n, ticket in tickets if ticket.host == host and n > after}

        await self._notifier.wait_until(host, waiting, wait)
        found = waiting()
        return AttachRequests(tuple(found.values()), max(found, default=after))

    async def connect(self, secret: str, socket: Socket) -> None:
        """Forward what this side sends to the other, until either closes. A ticket works once."""
        if (attachment := self._by_secret.pop(secret, None)) is None:
            return await socket.close(reason="the ticket is used or unknown")
        await socket.accept()
        if secret == attachment.agent.ticket.secret:
            return await self._serve_agent(attachment, socket)
        attachment.client.socket.set_result(socket)
        agent = attachment.agent.socket.result()
        try:
            return await _copy(socket, agent)
        finally:  # This also runs when the client's token expires or is revoked.
            # Without this frame, the session would wait for the client to reconnect.
            await _send(agent, Frame(FrameKind.HANG_UP).encode())
            await _close(agent)

    async def _serve_agent(self, attachment: _Attachment, socket: Socket) -> None:
        ticket = attachment.client.ticket
        attachment.agent.socket.set_result(socket)
        self._streams[ticket.job, ticket.host] += 1
        try:
            await asyncio.wait([attachment.client.socket], timeout=CONNECT_TIMEOUT_SECONDS)
            self._by_secret.pop(ticket.secret, None)
            if attachment.client.socket.done():
                await _copy(socket, attachment.client.socket.result())
                await _close(attachment.client.socket.result())
        finally:
            self._streams -= Counter([(ticket.job, ticket.host)])


def _relay(connection: ApiRequest | Socket) -> Relay:
    relay: Relay = connection.app.state.relay
    return relay


async def _copy(source: Socket, sink: Socket) -> None:
    with suppress(WebSocketDisconnect):
        while data := await source.receive_bytes():
            await _send(sink, data)


async def _send(socket: Socket, data: bytes) -> None:
    with suppress(*_CLOSED):
        await socket.send_bytes(data)


async def _close(socket: Socket) -> None:
    with suppress(*_CLOSED):
        await socket.close()
