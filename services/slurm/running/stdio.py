"""The standard streams of scripts and tasks: input that is copied to every task, and output that
is merged a whole line at a time.
"""

import os
import re
import select
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tenure.services.client.exec.terminal import write_all

CHUNK_BYTES = 65536
_WRITING = threading.Lock()
# Other processes write to the same pipe, and only a write of up to PIPE_BUF bytes is atomic.
_ATOMIC = re.compile(rb"(?s:.{0,%d})\n|[^\n]+\n?" % (select.PIPE_BUF - 1))


class LineWriter:
    """Writes whole lines, each after the label. A line longer than a chunk goes in parts."""

    def __init__(self, file: int, label: bytes = b"", buffered: bool = True) -> None:
        self._file, self._label, self._buffered = file, label, buffered
        self._buffer = b""
        self._is_mid_line = False

    def write(self, data: bytes) -> None:
        self._buffer += data
        self._flush(self._buffer.rfind(b"\n") + 1)
        if not self._buffered or len(self._buffer) >= CHUNK_BYTES:
            self._flush(len(self._buffer))

    def close(self) -> None:
        if self._label and (self._buffer or self._is_mid_line):
            self._buffer += b"\n"
        self._flush(len(self._buffer))

    def _flush(self, size: int) -> None:
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        if data and self._label:
            first = b"" if self._is_mid_line else self._label
            data = first + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
            self._is_mid_line = not data.endswith(b"\n")
        with _WRITING:
            for piece in _ATOMIC.findall(data):
                write_all(self._file, piece)


def fan_out(source: int, sinks: Sequence[Callable[[bytes], object]]) -> None:
    """Start a thread that gives each sink all of the source, and then b"" for its end."""

    def give(data: bytes) -> None:
        for sink in sinks:
            with suppress(OSError):  # A task need not read its input.
                sink(data)

    def copy() -> None:
        with suppress(OSError):
            while data := os.read(source, CHUNK_BYTES):
                give(data)
        give(b"")

    threading.Thread(target=copy, daemon=True).start()


def input_pipe() -> tuple[int, Callable[[bytes], None]]:
    """The end that a process reads, and a sink for `fan_out`."""
    reader, writer = os.pipe()
    return reader, lambda data: write_all(writer, data) if data else os.close(writer)


def appends(open_mode: str, variables: Mapping[str, str]) -> bool:
    """Unlike in Slurm, a job that is requeued keeps its earlier output unless it says otherwise."""
    mode = open_mode or variables.get("SLURM_OPEN_MODE")
    return mode.startswith("a") if mode else "SLURM_RESTART_COUNT" in variables


def open_output(path: str, append: bool) -> int:
    """Writes always go to the end, as several processes may share the file."""
    path = os.devnull if path == "none" else path
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)  # noqa: PTH103, PTH120
    mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    return os.open(path, mode, 0o666)
