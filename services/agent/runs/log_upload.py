"""Uploads a run's output to the API, while it runs and for as long afterwards as that takes."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.http.output import MAX_CHUNK_BYTES, MAX_STDERR_RANGES, MAX_TIMES, OutputUpload
from tenure.schemas.jobs import Ending
from tenure.schemas.system.retry import backoff, retry
from tenure.schemas.times import wall_clock
from tenure.services.agent.blocking_call import IoThreads, wait_for_event
from tenure.services.agent.links.link import ControlLink, Rejected, RunNotFound
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.supervisor.output import DISK_FULL, OutputKind, frames_in, note_line
from tenure.services.agent.supervisor.run_folder import RunFolder, read_slot, write_slot

UPLOADS_AT_ONCE = 16  # After an outage, the output of thousands of ended runs may be waiting.
FIRST_POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 1.0  # The file of a quiet run is read this often.
LONGEST_REJECTED_SECONDS = 60.0
# These tell the job's readers why its output has a gap.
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
        io: IoThreads,
        slots: asyncio.Semaphore,
    ) -> None:
        self.last_note = ""  # If set before the run counts as ended, it ends the output.
        self._id = id
        self._folder = folder
        self._link = link
        self._io = io
        self._slots = slots
        self._empty = OutputUpload(id.run, host, 0, b"")
        # The two offsets differ, because the file holds the output in frames.
        self._file_offset: int | None = None
        self._output_offset = 0

    async def run(self, ended: asyncio.Event) -> None:
        polls = backoff(FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS)
        while not ended.is_set():
            await wait_for_event(ended, next(polls))
            with suppress(Rejected, OSError):
                while not ended.is_set() and (size := await self._upload_next(has_ended=False)):
                    polls = backoff(FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS)
                    if size < MAX_CHUNK_BYTES // 2:
                        break  # It has caught up, so let more output gather.
        try:
            while await self._upload_next(has_ended=True):
                pass
        except (Rejected, OSError) as error:
            fields = self._id._asdict()
            logger.warning("some output of job %d is lost: %s", self._id.job, error, extra=fields)
            # Readers would take the output for whole, so keep trying, as until a token is replaced.
            pauses = backoff(longest=LONGEST_REJECTED_SECONDS)
            await retry(self._report_gap, on=Rejected, pauses=pauses)

    async def _report_gap(self) -> None:
        with suppress(RunNotFound):  # Then it has no readers.
            await self._send(
                replace(self._empty, offset=self._output_offset, cut=NOT_SENT, is_last=True)
            )

    async def _send(self, upload: OutputUpload) -> None:
        await retry(partial(self._link.upload_output, self._id.job, upload))

    async def _upload_next(self, has_ended: bool) -> int:
        """Returns how many bytes of the file it covered, or 0 if there is no more for now."""
        async with self._slots:
            upload, size = await self._io.run(self._read_next, has_ended)
            if not (size or upload.is_last):
                return 0
            if upload.is_last and self.last_note:
                await self._send(replace(upload, is_last=False))
                upload = self._note_after(upload)
            await self._send(upload)
        if upload.is_last:
            return 0
        self._output_offset = upload.offset + len(upload.data)
        await self._io.run(self._advance, size)
        return size

    def _note_after(self, last: OutputUpload) -> OutputUpload:
        offset, data = last.offset + len(last.data), note_line(self.last_note)
        stderr, times = ((offset, offset + len(data)),), ((offset, wall_clock()),)
        return replace(last, offset=offset, data=data, stderr=stderr, times=times, cut=None)

    def _read_next(self, has_ended: bool) -> tuple[OutputUpload, int]:
        if self._file_offset is None:
            self._file_offset, self._output_offset = self._saved_offsets()
        # A supervisor of 0.1.0 writes both streams to `plain_output`, with no frames.
        if data := _read_chunk(self._folder.plain_output, self._file_offset):
            return replace(self._empty, offset=self._file_offset, data=data), len(data)
        chunk = _read_chunk(self._folder.output, self._file_offset)
        upload, size = self._from_frames(chunk, has_ended)
        if has_ended and not size:
            upload = replace(upload, cut=self._why_end_is_missing(), is_last=True)
        if upload.is_last:
            upload = replace(upload, ended=self._folder.read().ended)
        return upload, size

    def _from_frames(self, chunk: bytes, has_ended: bool) -> tuple[OutputUpload, int]:
        """Joins frames into one upload, up to the first gap or the end."""
        offset, size, cut, is_last = self._output_offset, 0, None, False
        data, stderr, times = bytearray(), list[tuple[int, int]](), list[tuple[int, int]]()
        for frame in frames_in(chunk):
            is_end = frame.kind == OutputKind.END
            is_full = len(stderr) == MAX_STDERR_RANGES or len(times) == MAX_TIMES
            if is_full or (is_end and not has_ended):
                break
            offset, size = offset if size else frame.offset, size + frame.size
            if is_end or frame.kind == OutputKind.CUT:
                cut, is_last = frame.data.decode(errors="replace") or None, is_end
                break
            data += frame.data
            if not times or times[-1][1] != frame.time:
                times.append((frame.offset, frame.time))
            if frame.kind == OutputKind.STDERR:
                extends_last = stderr and stderr[-1][1] == frame.offset
                start = stderr.pop()[0] if extends_last else frame.offset
                stderr.append((start, offset + len(data)))
        run, host = self._empty.run, self._empty.host
        upload = OutputUpload(run, host, offset, bytes(data), tuple(stderr), cut, is_last)
        return replace(upload, times=tuple(times)), size

    def _why_end_is_missing(self) -> str | None:
        """None if the file needs no end frame: nothing was written, or 0.1.0 wrote it."""
        record = self._folder.read()
        if record.ending is None:
            return UNSUPERVISED if record.started else None
        is_empty = record.is_silent or record.ending in (Ending.WITHDRAWN, Ending.LAUNCH_FAILED)
        return None if is_empty or self._folder.plain_output.exists() else DISK_FULL

    def _advance(self, size: int) -> None:
        self._file_offset = (self._file_offset or 0) + size
        # The offsets only save work after a restart, since uploading twice does no harm.
        with suppress(OSError):
            offsets = {"offset": self._file_offset, "sent": self._output_offset}
            write_slot(self._folder.shipped, offsets, durable=False)

    def _saved_offsets(self) -> tuple[int, int]:
        try:
            saved = read_slot(self._folder.shipped)
            return int(saved["offset"]), int(saved.get("sent", saved["offset"]))
        except (ValueError, TypeError, KeyError):
            return 0, 0


def _read_chunk(path: Path, offset: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(MAX_CHUNK_BYTES)
    except FileNotFoundError:
        return b""
