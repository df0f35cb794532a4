"""Answers the clients that knock at the API, and carries their lines to the doors of runs."""

import asyncio
import logging
import time
from contextlib import suppress

import aiohttp

from tenure.schemas.errors import Unavailable
from tenure.schemas.http.exec import Ticket
from tenure.schemas.http.exec_stream import CHUNK_BYTES, Frame, FrameKind
from tenure.services.agent.host import HostAgent
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.patience import pauses
from tenure.services.agent.reconciler import RunId

FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.02, 0.5  # for the door of a run that is starting
LAG_SECONDS = 2.0

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

logger = logging.getLogger(__name__)


class ExecTunnel:
    """A host that has no runs asks the API nothing."""

    def __init__(self, host: HostAgent, api: ApiLink) -> None:
        self._host = host
        self._api = api

    async def run(self) -> None:
        cursor, waits = 0, pauses()
        async with asyncio.TaskGroup() as lines:
            while await self._host.busy.wait():
                try:
                    knocks = await self._api.knocks(self._host.spec.name, cursor)
                except (Unavailable, Rejected):  # The agent's other calls tell of these.
                    cursor = 0
                    await asyncio.sleep(next(waits))
                    continue
                cursor, waits = knocks.cursor, pauses()
                for ticket in knocks.tickets:
                    lines.create_task(self._answer(ticket))

    async def _answer(self, ticket: Ticket) -> None:
        try:
            async with await self._api.line(ticket) as line:
                if door := await self._door(RunId(ticket.job, ticket.run)):
                    await _carry(line, *door)
                else:
                    await line.send_bytes(Frame(FrameKind.REFUSED, b"the run is over.").encode())
        except (aiohttp.ClientError, OSError) as fault:
            logger.info(
                "a line to job %d has broken: %s",
                ticket.job,
                type(fault).__name__,
                extra={"job": ticket.job},
            )

    async def _door(self, id: RunId) -> Streams | None:
        """The API may know of a run a moment before this agent does."""
        looks, due = (
            pauses(FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS),
            time.monotonic() + LAG_SECONDS,
        )
        while (folder := self._host.folder_of(id)) or time.monotonic() < due:
            if folder:
                with (
                    suppress(FileNotFoundError, ConnectionRefusedError),
                    folder.exec_socket() as door,
                ):
                    return await asyncio.open_unix_connection(door)
            await asyncio.sleep(next(looks))
        return None


async def _carry(
    line: aiohttp.ClientWebSocketResponse,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    async def outwards() -> None:
        with suppress(OSError, aiohttp.ClientError):
            while data := await reader.read(2 * CHUNK_BYTES):
                await line.send_bytes(data)
        await line.close()

    sending = asyncio.create_task(outwards())
    try:
        async for message in line:
            if message.type is aiohttp.WSMsgType.BINARY:
                with suppress(ConnectionError):  # What the run said last is yet to be passed on.
                    writer.write(message.data)
                    await writer.drain()
    finally:
        sending.cancel()
        writer.close()
