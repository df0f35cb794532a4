"""Forwards `tenure exec` connections from the API to the run's Unix socket."""

import asyncio
import logging
import time
from contextlib import suppress

import aiohttp

from tenure.schemas.errors import Unavailable
from tenure.schemas.http.exec import Ticket
from tenure.schemas.http.exec_stream import CHUNK_BYTES, Frame, FrameKind
from tenure.schemas.system.retry import backoff
from tenure.services.agent.host import HostAgent
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.reconciler import RunId

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.02, 0.5  # for the socket of a run that is starting
UNKNOWN_RUN_SECONDS = 2.0  # The API may know of a run a moment before this agent does.

UnixConnection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

logger = logging.getLogger(__name__)


class ExecTunnel:
    def __init__(self, host: HostAgent, api: ApiLink) -> None:
        self._host = host
        self._api = api

    async def run(self) -> None:
        """Long-poll the API for attach requests, but only while the host has runs."""
        cursor, pauses = 0, backoff()
        async with asyncio.TaskGroup() as tasks:
            while await self._host.busy.wait():
                try:
                    requests = await self._api.attach_requests(self._host.spec.name, cursor)
                except (Unavailable, Rejected):  # The agent's other calls log these.
                    cursor = 0
                    await asyncio.sleep(next(pauses))
                    continue
                cursor, pauses = requests.cursor, backoff()
                for ticket in requests.tickets:
                    tasks.create_task(self._serve(ticket))

    async def _serve(self, ticket: Ticket) -> None:
        try:
            async with await self._api.open_stream(ticket) as websocket:
                if connection := await self._connect(RunId(ticket.job, ticket.run)):
                    await _forward(websocket, *connection)
                else:
                    refusal = Frame(FrameKind.REFUSED, b"the run is over.")
                    await websocket.send_bytes(refusal.encode())
        except (aiohttp.ClientError, OSError) as error:
            job, cause = ticket.job, type(error).__name__  # Its text may hold the ticket's secret.
            logger.info("an exec connection to job %d broke: %s", job, cause, extra={"job": job})

    async def _connect(self, run: RunId) -> UnixConnection | None:
        """Wait for the run's supervisor to listen. Returns None if the host has no such run."""
        pauses = backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        deadline = time.monotonic() + UNKNOWN_RUN_SECONDS
        while (folder := self._host.folder_of(run)) or time.monotonic() < deadline:
            if folder:
                not_listening = suppress(FileNotFoundError, ConnectionRefusedError)
                with not_listening, folder.exec_socket() as path:
                    return await asyncio.open_unix_connection(path)
            await asyncio.sleep(next(pauses))
        return None


async def _forward(
    websocket: aiohttp.ClientWebSocketResponse,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Copy bytes both ways until the WebSocket closes."""

    async def copy_to_client() -> None:
        with suppress(OSError, aiohttp.ClientError):
            while data := await reader.read(2 * CHUNK_BYTES):
                await websocket.send_bytes(data)
        await websocket.close()

    copying = asyncio.create_task(copy_to_client())
    try:
        async for message in websocket:
            if message.type is aiohttp.WSMsgType.BINARY:
                with suppress(ConnectionError):  # The run's last output may still be on its way.
                    writer.write(message.data)
                    await writer.drain()
    finally:
        copying.cancel()
        writer.close()
