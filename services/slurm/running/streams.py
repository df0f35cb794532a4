"""Copies input to several tasks, and their output into one stream, a whole line at a time."""

import os
import re
import select
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from tenure.services.client.local_terminal import write_all

CHUNK_BYTES = 65536
_WRITING = threading.Lock()
# Other processes write to the same pipe, which keeps only so much in one piece.
_ATOMIC = re.compile(rb"(?s:.{0,%d})\n|[^\n]+\n?" % (select.PIPE_BUF - 1))


class Lines:
    """A line that is longer than a chunk is not held back."""

    def __init__(self, file: int, label: bytes = b"", buffered: bool = True) -> None:
        self._file, self._label, self._buffered = file, label, buffered
        self._held = b""
        self._is_mid_line = False

    def write(self, data: bytes) -> None:
        self._held += data
        self._pass_on(self._held.rfind(b"\n") + 1)
        if not self._buffered or len(self._held) >= CHUNK_BYTES:
            self._pass_on(len(self._held))

    def close(self) -> None:
        if self._label and (self._held or self._is_mid_line):
            self._held += b"\n"
        self._pass_on(len(self._held))

    def _pass_on(self, size: int) -> None:
        data, self._held = self._held[:size], self._held[size:]
        if data and self._label:
            first = b"" if self._is_mid_line else self._label
            data = first + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
            self._is_mid_line = not data.endswith(b"\n")
        with _WRITING:
            for piece in _ATOMIC.findall(data):
                write_all(self._file, piece)


def chunks(file: int) -> Iterator[bytes]:
    with suppress(OSError):
        while data := os.read(file, CHUNK_BYTES):
            yield data


def fan_out(source: int, sinks: Sequence[Callable[[bytes], object]]) -> None:
    """In the background. Each sink gets all of the source, and then empty bytes."""

    def give(data: bytes) -> None:
        for sink in sinks:
            with suppress(OSError):  # A task need not read its input.
                sink(data)

    def copy() -> None:
        for data in chunks(source):
            give(data)
        give(b"")

    threading.Thread(target=copy, daemon=True).start()


def input_pipe() -> tuple[int, Callable[[bytes], None]]:
    """The end that a process reads, and a sink for `fan_out`."""
    reader, writer = os.pipe()
    return reader, lambda data: write_all(writer, data) if data else os.close(writer)


def shell_code(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode
