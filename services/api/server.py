"""Serves the API on a socket, inside the caller's event loop."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.projections.retrying import retrying
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.state.assignment import heartbeat_gap
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import API_HEARTBEAT
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.api.app import build_app
from tenure.services.api.backend import Backend
from tenure.services.api.monitoring.routes import Monitoring
from tenure.services.api.replica.follower import Follower
from tenure.services.api.transport import Tls, metered, serving
from tenure.streams.log import Log
from tenure.streams.topics import Topic

INTERVAL_SECONDS = 3600
INTERVAL_SECONDS_WHILE_BEHIND = 30
LONGEST_GAP = 5 * SECOND  # so that a shorter `host_lost_after` soon takes effect

logger = logging.getLogger(__name__)


class ApiServer:
    backend: Backend
    monitoring: Monitoring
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
        self.monitoring = Monitoring(self.backend)
        self.monitoring.lag.processor_fault = self._processor_fault
        app = metered(build_app(self.backend, self.monitoring), self.monitoring.metrics)
        async with serving(app, self._socket, self._tls):
            chores = [
                asyncio.create_task(expire_periodically(self.backend)),
                asyncio.create_task(self.monitoring.lag.run()),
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


async def send_heartbeats(follower: Follower, read_tokens: Callable[[], Awaitable[object]]) -> None:
    """An API that cannot read the tokens turns agents away, sooner or later."""
    while True:
        with suppress(Unavailable):
            await read_tokens()
            await follower.log.append(Topic.USAGE, [USAGE_EVENTS.encode(API_HEARTBEAT)])
        gap = heartbeat_gap(follower.cluster.config.policy)
        await asyncio.sleep(seconds(min(gap, LONGEST_GAP)))


async def expire_periodically(backend: Backend) -> None:
    while True:
        interval = INTERVAL_SECONDS
        try:
            await backend.lookup.recent_history()
        except Unavailable:  # Output is counted and expired only once SQL has its job.
            interval = INTERVAL_SECONDS_WHILE_BEHIND
        try:
            await expire(backend, backend.follower.now())
        except Unavailable as fault:
            logger.warning("old output and environments are kept for now: %s", fault)
        kept_for = seconds(backend.cluster.config.jobs.keep_output)
        await asyncio.sleep(min(interval, kept_for))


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
