"""Captures a run's output, and keeps it in a file on its host for the agent to upload.

The file is an append-only series of frames. It holds both streams in order, with their times, and
marks where output was dropped. Nothing here ever makes the job wait or fail.
"""

import os
import select
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.system.disk import has_room_for_output
from tenure.schemas.times import wall_clock
from tenure.schemas.units import MIB, MiB, Millis, format_size
from tenure.services.agent.supervisor.linux import MAX_PIPE_BYTES, read_ready, write_all

TAIL_BYTES = MIB
FRAME_BYTES = 65536  # the most data in one frame
TEE_KILLED = "the copy to its --output file was killed, or its disk hung, before the end"
DISK_FULL = "the host's disk was nearly full"

_HEADER = struct.Struct("<BQQI")  # the kind, the offset, the time, and the length of the data


class OutputKind(IntEnum):
    STDOUT = 1
    STDERR = 2
    CUT = 3  # Output was dropped here, and the frame's data says why.
    END = 4


class OutputFrame(NamedTuple):
    """`offset` counts the bytes that the run wrote before it, to both streams, kept or not.

    `time` is when the supervisor read the data, which is as soon as the run had written it.
    """

    kind: int
    offset: int
    data: bytes = b""
    time: Millis = 0

    @property
    def size(self) -> int:
        return _HEADER.size + len(self.data)


def frames_in(block: bytes) -> Iterator[OutputFrame]:
    """Stops at an incomplete frame, which is still being written, or was cut by a power loss."""
    position = 0
    while position + _HEADER.size <= len(block):
        kind, offset, time, length = _HEADER.unpack_from(block, position)
        position += _HEADER.size + length
        if not OutputKind.STDOUT <= kind <= OutputKind.END or position > len(block):
            return
        yield OutputFrame(kind, offset, block[position - length : position], time)


def note_line(text: str) -> bytes:
    """What Tenure itself says in a run's output."""
    return f"\n[tenure: {text}]\n".encode(errors="backslashreplace")


class OutputFile:
    """Past its limit, or while the disk is nearly full, it buffers only the latest output."""

    def __init__(self, path: Path, limit_mib: MiB, min_free_mib: MiB) -> None:
        self._path = path
        self._limit_mib = limit_mib
        self._min_free_mib = min_free_mib
        self._file: int | None = None  # opened when there is something to store
        self._size = 0  # of the file
        self._offset = 0
        self._stored_until = 0
        self._buffered: deque[OutputFrame] = deque()
        self._buffered_bytes = 0
        self._is_cut_marked = False
        self._has_lost_end = False

    @property
    def total_bytes(self) -> int:
        """How much the run has written, kept or not."""
        return self._offset

    @property
    def is_empty(self) -> bool:
        return not (self._offset or self._has_lost_end)

    def write(self, kind: OutputKind, data: bytes) -> None:
        """With no data, it only tries again to store what is buffered."""
        now = wall_clock()
        for start in range(0, len(data), FRAME_BYTES):
            frame = OutputFrame(kind, self._offset, data[start : start + FRAME_BYTES], now)
            self._offset += len(frame.data)
            self._buffered.append(frame)
            self._buffered_bytes += frame.size
        with suppress(OSError):
            while self._buffered and not self._is_at_limit() and self._has_room():
                self._store_one()
        while self._buffered_bytes > TAIL_BYTES:
            self._buffered_bytes -= self._buffered.popleft().size
        with suppress(OSError):
            self._mark_cut()

    def close(self, lost: str = "") -> None:
        """Store the buffered tail. `lost` says why the end of the output is missing, if it is.

        The tail often shows why a job failed, so it may use half of the disk's reserve.
        """
        self._has_lost_end = bool(lost)
        with suppress(OSError):  # The agent reports a file with no END frame as cut.
            while self._buffered and self._has_room(share=0.5):
                self._store_one()
            self._buffered.clear()
            self._mark_cut()
            if lost:
                self._append(OutputFrame(OutputKind.CUT, self._offset, lost.encode()))
            if not self.is_empty:
                self._append(OutputFrame(OutputKind.END, self._offset))
        if self._file is not None:
            os.close(self._file)

    def _is_at_limit(self) -> bool:
        return self._size >= self._limit_mib * MIB

    def _has_room(self, share: float = 1) -> bool:
        return has_room_for_output(self._path.parent, self._min_free_mib, share)

    def _store_one(self) -> None:
        self._mark_cut()
        self._append(frame := self._buffered[0])
        self._buffered_bytes -= self._buffered.popleft().size
        self._stored_until, self._is_cut_marked = frame.offset + len(frame.data), False

    def _mark_cut(self) -> None:
        resumes_at = self._buffered[0].offset if self._buffered else self._offset
        if resumes_at > self._stored_until and not self._is_cut_marked:
            over_limit = (
                f"the run wrote over {format_size(self._limit_mib)} (max_output_per_run), so only "
                "its start and its end are kept. To keep all of it, use --output"
            )
            reason = over_limit if self._is_at_limit() else DISK_FULL
            self._append(OutputFrame(OutputKind.CUT, self._stored_until, reason.encode()))
            self._is_cut_marked = True

    def _append(self, frame: OutputFrame) -> None:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        header = _HEADER.pack(frame.kind, frame.offset, frame.time, len(frame.data))
        try:
            write_all(self._file, header + frame.data)
        except OSError:
            os.ftruncate(self._file, self._size)
            raise
        self._size += frame.size


class OutputCapture:
    """The pipes for a run's standard output and error. The caller must close the `writers`."""

    def __init__(self, output: OutputFile, poll: "select.poll") -> None:
        self._output = output
        self._poll = poll
        (out, out_writer), (errors, errors_writer) = os.pipe(), os.pipe()
        self.writers = out_writer, errors_writer
        self._readers = {out: OutputKind.STDOUT, errors: OutputKind.STDERR}
        for reader in self._readers:
            os.set_blocking(reader, False)
            poll.register(reader, select.POLLIN)

    def copy(self) -> None:
        # Standard error is read first and stored last, so a traceback follows what was printed.
        read = [(kind, self._read(reader)) for reader, kind in reversed(self._readers.items())]
        for kind, data in reversed(read):
            self._output.write(kind, data)

    def note(self, text: str) -> None:
        self._output.write(OutputKind.STDERR, note_line(text))

    def finish(self, killed_for: str, was_tee_killed: bool) -> None:
        """Call it once no process of the run is left. The output says why it was killed, if so."""
        self.copy()
        if killed_for:
            self.note(f"the run was killed: {killed_for}.")
        self._output.close(TEE_KILLED if was_tee_killed else "")

    def close(self) -> None:
        for reader in self._readers:
            os.close(reader)

    def _read(self, reader: int) -> bytes:
        data = read_ready(reader, MAX_PIPE_BYTES)
        if data == b"":
            with suppress(KeyError):
                self._poll.unregister(reader)
        return data or b""
