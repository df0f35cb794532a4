"""Runs one API: catches up with the journal, serves requests, and runs the background tasks."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.sql.store.encryption import Keyring
from tenure.projections.state.assignment import heartbeat_gap
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import API_HEARTBEAT
from tenure.schemas.system.retry import retry
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.api.app import build_app
from tenure.services.api.backend import Backend
from tenure.services.api.jobs.files import expire_files
from tenure.services.api.monitoring.routes import Monitoring
from tenure.services.api.notifications.sender import NotificationSender
from tenure.services.api.replica.follower import Follower
from tenure.services.api.sign_in.directory import Directory
from tenure.services.api.transport import metered, serving
from tenure.streams.log import Log
from tenure.streams.topics import Topic

EXPIRY_INTERVAL_SECONDS = 3600
EXPIRY_RETRY_SECONDS = 30
MAX_HEARTBEAT_GAP = 5 * SECOND  # The bound lets a shorter `host_lost_after` take effect soon.

logger = logging.getLogger(__name__)


class ApiServer:
    """`backend`, `monitoring` and `directory` exist once `ready` is set."""

    backend: Backend
    monitoring: Monitoring
    directory: Directory

    def __init__(
        self,
        log: Log,
        database: Database,
        sock: socket.socket,
        tls: ssl.SSLContext | None = None,
        snapshots: Path | None = None,
        processor_fault: Callable[[], str] = str,
        keyring: Keyring | None = None,
    ) -> None:
        """`processor_fault` returns why a processor in this process has failed, or ""."""
        self.ready = asyncio.Event()
        self._log = log
        self._database = database
        self._socket = sock
        self._tls = tls
        self._snapshots = snapshots
        self._processor_fault = processor_fault
        self._keyring = keyring or Keyring()

    async def run(self) -> None:
        """Catch up with the journal, then serve until cancelled. The caller closes the socket."""
        follower = await retry(self._caught_up, logger=logger)
        self.backend = Backend(follower, self._database, self._keyring)
        self.monitoring = Monitoring(self.backend)
        self.monitoring.lag.processor_fault = self._processor_fault
        self.directory = Directory(self.backend)
        app = build_app(self.backend, self.monitoring, self.directory)
        async with serving(metered(app, self.monitoring.metrics), self._socket, self._tls):
            tasks = [
                asyncio.create_task(expire_periodically(self.backend)),
                asyncio.create_task(self.monitoring.lag.run()),
                asyncio.create_task(send_heartbeats(follower, self.backend.tokens.version)),
                asyncio.create_task(self.backend.open_requests.poll_revocations()),
                asyncio.create_task(self.backend.token_history.record_periodically()),
                asyncio.create_task(self.backend.token_history.save_uses_periodically()),
                asyncio.create_task(self.directory.check_periodically()),
                asyncio.create_task(NotificationSender(self.backend).run()),
            ]
            self.ready.set()
            try:
                await retry(follower.follow, logger=logger)
            finally:
                self.ready.clear()
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _caught_up(self) -> Follower:
        # Read first, so it is not ahead of the fold.
        position = await read_position(self._database)
        follower = Follower(self._log, await Replica.restore(self._log, self._snapshots))
        await follower.catch_up()
        check_origin(self._database, position, follower.replica.head.origin)
        return follower


async def send_heartbeats(follower: Follower, read_tokens: Callable[[], Awaitable[object]]) -> None:
    """Tell the leader that an API can serve agents. While none can, no silent host is given up.

    An API that cannot read the tokens will sooner or later refuse agents, so it sends nothing.
    """
    while True:
        with suppress(Unavailable):
            await read_tokens()
            await follower.log.append(Topic.USAGE, [USAGE_EVENTS.encode(API_HEARTBEAT)])
        gap = heartbeat_gap(follower.cluster.config.policy)
        await asyncio.sleep(seconds(min(gap, MAX_HEARTBEAT_GAP)))


async def expire_periodically(backend: Backend) -> None:
    while True:
        interval = EXPIRY_INTERVAL_SECONDS
        try:
            await backend.lookup.recent_history()
        except Unavailable:  # Output is counted and expired only once SQL has its job.
            interval = EXPIRY_RETRY_SECONDS
        try:
            await expire(backend, backend.follower.now())
        except Unavailable as error:
            logger.warning("could not expire old output and environments yet: %s", error)
        settings = backend.cluster.config.jobs
        kept_for = seconds(min(settings.keep_output, settings.keep_files))
        await asyncio.sleep(min(interval, kept_for))


async def expire(backend: Backend, now: Millis) -> None:
    """Delete the output, files, saved shells and environments that are past their retention."""
    await backend.output.space.expire(now, backend.cluster.config.jobs.keep_output)
    await backend.shells.expire(set(backend.live_shells()), now)
    await expire_files(backend, now)
    if await _has_undecided_events(backend):
        return  # An undecided submission may need any of the environments.
    commands = (job.request.command for job in backend.cluster.live.values())
    needed = {each.environment for each in commands if each and each.environment}
    await backend.environments.expire(needed, now)


async def _has_undecided_events(backend: Backend) -> bool:
    """Whether the log holds job events that no step has decided yet."""
    follower = backend.follower
    undecided = follower.log.read(Topic.JOBS, follower.replica.inputs.get(Topic.JOBS, 0))
    async with aclosing(undecided) as batches:
        return await anext(batches, None) is not None
