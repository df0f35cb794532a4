"""Serves the API on a socket, inside the caller's event loop."""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn

from tenure.projections.replica import Replica
from tenure.projections.retrying import retrying
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.state.assignment import heartbeat_gap
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.events import API_HEARTBEAT
from tenure.schemas.http.exec_stream import MAX_FRAME_BYTES
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.api.app import build_app
from tenure.services.api.backend import Backend
from tenure.services.api.replica.follower import Follower
from tenure.services.api.transport import App, BoundedHeads, metered
from tenure.streams.log import Log
from tenure.streams.topics import Topic

KEEP_ALIVE_SECONDS = 75

Tls = tuple[str | Path, str | Path]  # a certificate and its key


class ApiServer:
    backend: Backend
    """There once `ready` is set."""

    def __init__(
        self,
        log: Log,
        database: Database,
        sock: socket.socket,
        tls: Tls | None = None,
        snapshots: Path | None = None,
        processor_fault: Callable[[], str] = str,
    ) -> None:
        """`processor_fault` says why a processor in this process has failed, if it has."""
        self.ready = asyncio.Event()
        self._log = log
        self._database = database
        self._socket = sock
        self._tls = tls
        self._snapshots = snapshots
        self._processor_fault = processor_fault

    async def run(self) -> None:
        """Catch up with the journal, then serve for ever. The socket stays the caller's."""
        follower = await retrying(self._caught_up)
        self.backend = Backend(follower, self._database)
        self.backend.lag.processor_fault = self._processor_fault
        app = metered(build_app(self.backend), self.backend.metrics)
        async with _serving(app, self._socket, self._tls):
            chores = [
                asyncio.create_task(expire_for_ever(self.backend)),
                asyncio.create_task(self.backend.lag.run()),
                asyncio.create_task(send_heartbeats(follower, self.backend.tokens.version)),
                asyncio.create_task(self.backend.open_requests.follow_other_apis()),
            ]
            self.ready.set()
            try:
                await retrying(follower.follow)
            finally:
                self.ready.clear()
                for chore in chores:
                    chore.cancel()
                await asyncio.wait(chores)

    async def _caught_up(self) -> Follower:
        position = await read_position(self._database)  # first, so that it cannot be ahead
        follower = Follower(self._log, await Replica.restore(self._log, self._snapshots))
        await follower.catch_up()
        check_origin(self._database, position, follower.replica.head.origin)
        return follower


@asynccontextmanager
async def _serving(app: App, sock: socket.socket, tls: Tls | None) -> AsyncIterator[None]:
    """Uvicorn without its main loop, which takes over signals and wakes ten times a second."""
    server = uvicorn.Server(config := _config(app, tls))
    server.lifespan = config.lifespan_class(config)
    # Connections inherit this. Without it, a body waits 40 ms behind its headers.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    await server.startup([sock.dup()])
    try:
        yield
    finally:
        for listener in server.servers:
            listener.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()  # A client retries, at another API if there is one.
        await asyncio.sleep(0)  # Requests learn that they are cut off, and then end quietly.
        for request in server.server_state.tasks:
            request.cancel()
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


def _config(app: App, tls: Tls | None) -> uvicorn.Config:
    async def cancellable(scope: Any, receive: Any, send: Any) -> None:
        with suppress(asyncio.CancelledError):  # Uvicorn would log each as a fault.
            await app(scope, receive, send)

    certificate, key = tls or (None, None)
    config = uvicorn.Config(
        cancellable,
        http=BoundedHeads,
        ws="websockets-sansio",
        ws_per_message_deflate=False,
        ws_max_size=MAX_FRAME_BYTES,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise BadInput(
            f"cannot serve TLS with {certificate} and {key}: {error}. "
            "Give a certificate and its own key, both in PEM."
        ) from error
    return config


# MERGED: Deletes from the store what has been kept for its stated time.

INTERVAL_SECONDS = 3600

logger = logging.getLogger(__name__)


async def expire_for_ever(backend: Backend) -> None:
    with suppress(Unavailable):  # After a restore, SQL must first learn whose each job is.
        await backend.lookup.history()
    while True:
        try:
            await expire(backend, backend.follower.now())
        except Unavailable as fault:
            logger.warning("old output and environments are kept for now: %s", fault)
        kept_for = seconds(backend.cluster.config.jobs.keep_output)
        await asyncio.sleep(min(INTERVAL_SECONDS, kept_for))


async def expire(backend: Backend, now: Millis) -> None:
    await backend.output.space.expire(now, backend.cluster.config.jobs.keep_output)
    await backend.shells.expire(set(backend.live_shells()), now)
    if await _is_behind(backend):
        return  # A submission that no step has taken in may need any environment.
    commands = (job.request.command for job in backend.cluster.live.values())
    needed = {each.environment for each in commands if each and each.environment}
    await backend.environments.expire(needed, now)


async def _is_behind(backend: Backend) -> bool:
    follower = backend.follower
    untaken = follower.log.read(Topic.JOBS, follower.replica.inputs.get(Topic.JOBS, 0))
    async with aclosing(untaken) as batches:
        return await anext(batches, None) is not None


# MERGED: Tells the leader that an API can serve agents. While none can, no host is blamed for silence.

LONGEST_GAP = 5 * SECOND  # so that a shorter `host_lost_after` soon takes effect


async def send_heartbeats(follower: Follower, read_tokens: Callable[[], Awaitable[object]]) -> None:
    """An API that cannot read the tokens turns agents away, sooner or later."""
    while True:
        with suppress(Unavailable):
            await read_tokens()
            await follower.log.append(Topic.USAGE, [USAGE_EVENTS.encode(API_HEARTBEAT)])
        gap = heartbeat_gap(follower.cluster.config.policy)
        await asyncio.sleep(seconds(min(gap, LONGEST_GAP)))
