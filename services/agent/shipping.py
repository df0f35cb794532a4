"""Sends a run's output to the API while it runs, and all of it before its exit is reported."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from tenure.schemas.api import MAX_CHUNK_BYTES, OutputChunk
from tenure.services.agent.disk import Disk
from tenure.services.agent.link import Link, Rejected
from tenure.services.agent.patience import patiently, pauses, wait_for
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.supervision.run_folder import RunFolder
from tenure.services.agent.supervision.slot import read_slot, write_slot

CHUNK_BYTES = MAX_CHUNK_BYTES // 4  # small enough for a slow network to carry in time
FIRST_LOOK_SECONDS = 0.05
LONGEST_LOOK_SECONDS = 1.0  # between looks at a quiet run

logger = logging.getLogger(__name__)


class Shipper:
    def __init__(self, host: str, id: RunId, folder: RunFolder, link: Link, disk: Disk) -> None:
        self._host = host
        self._id = id
        self._folder = folder
        self._link = link
        self._disk = disk
        self._offset: int | None = None

    async def run(self, ended: asyncio.Event) -> None:
        looks = pauses(FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS)
        while True:
            await wait_for(ended, next(looks))
            last = ended.is_set()
            try:
                if await self._ship_all():
                    looks = pauses(FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS)
            except (Rejected, OSError) as fault:
                if last:
                    logger.warning(
                        "some output of job %d is lost: %s",
                        self._id.job,
                        fault,
                        extra=self._id._asdict(),
                    )
            if last:
                return

    async def _ship_all(self) -> bool:
        """Whether there was anything to ship."""
        shipped = False
        while chunk := await self._disk.do(self._next_chunk):
            await patiently(partial(self._link.ship, self._id.job, chunk))
            self._offset, shipped = chunk.offset + len(chunk.data), True
            await self._disk.do(self._note_offset)
            if len(chunk.data) < CHUNK_BYTES:
                break  # What comes next can wait for the next look, and travel together.
        return shipped

    def _next_chunk(self) -> OutputChunk | None:
        if self._offset is None:
            self._offset = self._noted_offset()
        try:
            with self._folder.output.open("rb") as file:
                file.seek(self._offset)
                data = file.read(CHUNK_BYTES)
        except FileNotFoundError:
            return None
        return OutputChunk(self._id.run, self._host, self._offset, data) if data else None

    # The note only saves work after a restart: to ship something twice does no harm.
    def _note_offset(self) -> None:
        with suppress(OSError):
            write_slot(self._folder.shipped, {"offset": self._offset}, durable=False)

    def _noted_offset(self) -> int:
        try:
            return int(read_slot(self._folder.shipped)["offset"])
        except (ValueError, TypeError, KeyError):
            return 0
