"""Sends a run's output to the API, while it runs and for as long after as that takes."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.http.output import MAX_CHUNK_BYTES, MAX_STDERR_RANGES, OutputUpload
from tenure.schemas.jobs import Ending
from tenure.services.agent.blocking_call import IoThreads, wait_for_event
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.patience import patiently, pauses
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.supervisor.output import DISK_FULL, OutputKind, frames_in
from tenure.services.agent.supervisor.run_folder import RunFolder, read_slot, write_slot

UPLOADS_AT_ONCE = 16  # In an outage the output of thousands of ended runs may be waiting.
FIRST_LOOK_SECONDS = 0.05
LONGEST_LOOK_SECONDS = 1.0  # between looks at a quiet run
LONGEST_REFUSED_SECONDS = 60.0
UNSUPERVISED = "the host restarted, or the run's supervisor was killed, before it had kept the end"
NOT_SENT = "the host could not read or send it"

logger = logging.getLogger(__name__)


class LogUploader:
    def __init__(
        self,
        host: str,
        id: RunId,
        folder: RunFolder,
        link: ControlLink,
        disk: IoThreads,
        turns: asyncio.Semaphore,
    ) -> None:
        self._id = id
        self._folder = folder
        self._link = link
        self._disk = disk
        self._turns = turns
        self._nothing = OutputUpload(id.run, host, 0, b"")
        self._position: int | None = None  # in the file
        self._sent_until = 0  # in the output

    async def run(self, ended: asyncio.Event) -> None:
        looks = pauses(FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS)
        while not ended.is_set():
            await wait_for_event(ended, next(looks))
            with suppress(Rejected, OSError):
                while not ended.is_set() and (size := await self._ship_next(has_ended=False)):
                    looks = pauses(FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS)
                    if size < MAX_CHUNK_BYTES // 2:
                        break  # What comes next can wait for the next look, and travel together.
        try:
            while await self._ship_next(has_ended=True):
                pass
        except (Rejected, OSError) as fault:
            about = self._id._asdict()
            logger.warning("some output of job %d is lost: %s", self._id.job, fault, extra=about)
            await self._tell_of_loss()

    async def _tell_of_loss(self) -> None:
        """Until it is heard, as after a new token: else readers would take the output for whole."""
        end = replace(self._nothing, offset=self._sent_until, cut=NOT_SENT, is_last=True)
        for pause in pauses(longest=LONGEST_REFUSED_SECONDS):
            try:
                return await patiently(partial(self._link.ship, self._id.job, end))
            except Rejected as fault:
                if fault.may_pass:  # The cluster knows no such run, so it has no readers.
                    return None
            await asyncio.sleep(pause)
        return None

    async def _ship_next(self, has_ended: bool) -> int:
        """The bytes of the file that were sent, or 0 if nothing more can be for now."""
        async with self._turns:
            upload, size = await self._disk.do(self._next_upload, has_ended)
            if not (size or upload.is_last):
                return 0
            await patiently(partial(self._link.ship, self._id.job, upload))
        if upload.is_last:
            return 0
        self._sent_until = upload.offset + len(upload.data)
        await self._disk.do(self._advance, size)
        return size

    def _next_upload(self, has_ended: bool) -> tuple[OutputUpload, int]:
        if self._position is None:
            self._position, self._sent_until = self._noted_place()
        # A supervisor of 0.1.0 writes both streams to `plain_output`, with no frames.
        if data := _read(self._folder.plain_output, self._position):
            return replace(self._nothing, offset=self._position, data=data), len(data)
        upload, size = self._from_frames(_read(self._folder.output, self._position), has_ended)
        if has_ended and not size:
            upload = replace(upload, cut=self._why_no_end(), is_last=True)
        return upload, size

    def _from_frames(self, block: bytes, has_ended: bool) -> tuple[OutputUpload, int]:
        offset, size, cut, is_last = self._sent_until, 0, None, False
        data, stderr = bytearray(), list[tuple[int, int]]()
        for frame in frames_in(block):
            if len(stderr) == MAX_STDERR_RANGES or (frame.kind == OutputKind.END and not has_ended):
                break
            offset, size = offset if size else frame.offset, size + frame.size
            if frame.kind in (OutputKind.CUT, OutputKind.END):
                cut, is_last = (
                    frame.data.decode(errors="replace") or None,
                    frame.kind == OutputKind.END,
                )
                break
            data += frame.data
            if frame.kind == OutputKind.STDERR:
                goes_on = stderr and stderr[-1][1] == frame.offset
                stderr.append((stderr.pop()[0] if goes_on else frame.offset, offset + len(data)))
        run, host = self._nothing.run, self._nothing.host
        return OutputUpload(run, host, offset, bytes(data), tuple(stderr), cut, is_last), size

    def _why_no_end(self) -> str | None:
        """None if the file needs none: nothing was written, or it is of 0.1.0."""
        record = self._folder.read()
        if record.ending is None:
            return UNSUPERVISED if record.started else None
        is_empty = record.is_silent or record.ending in (Ending.WITHDRAWN, Ending.LAUNCH_FAILED)
        return None if is_empty or self._folder.plain_output.exists() else DISK_FULL

    # The note only saves work after a restart: to ship something twice does no harm.
    def _advance(self, size: int) -> None:
        self._position = (self._position or 0) + size
        with suppress(OSError):
            place = {"offset": self._position, "sent": self._sent_until}
            write_slot(self._folder.shipped, place, durable=False)

    def _noted_place(self) -> tuple[int, int]:
        try:
            noted = read_slot(self._folder.shipped)
            return int(noted["offset"]), int(noted.get("sent", noted["offset"]))
        except (ValueError, TypeError, KeyError):
            return 0, 0


def _read(path: Path, position: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(position)
            return file.read(MAX_CHUNK_BYTES)
    except FileNotFoundError:
        return b""
