"""Keeps a run's output within its limit: the head, a line that says what was cut, and a tail.

The file only grows, so it can be shipped by offset. Nothing here ever makes the job wait or fail.
"""

import os
from contextlib import suppress
from pathlib import Path

from tenure.schemas.limits import MAX_OUTPUT_BYTES

TAIL_BYTES = 1024 * 1024
NOTE_BYTES = 512  # room for the lines that tell of a cut


class OutputFile:
    def __init__(self, path: Path, limit: int = MAX_OUTPUT_BYTES, tail: int = TAIL_BYTES) -> None:
        self._path = path
        self._file: int | None = None  # until there is something to keep
        self._limit = limit
        self._head = limit - tail
        self._tail = tail
        self._size = 0
        self._held = bytearray()  # past the head, or refused by a full disk
        self._cut = 0
        self._over_limit = False

    @property
    def is_empty(self) -> bool:
        return not self._size

    def write(self, data: bytes) -> None:
        self._held += data
        self._store(self._head)
        if self._size >= self._head and self._size + len(self._held) > self._limit:
            self._note_limit()
        self._hold_only(self._tail)

    def close(self) -> None:
        if self._cut or self._over_limit:
            self._hold_only(self._tail - NOTE_BYTES)
        self._store(self._limit)
        if self._file is not None:
            os.close(self._file)

    def _hold_only(self, most: int) -> None:
        excess = max(0, len(self._held) - most)
        del self._held[:excess]
        self._cut += excess

    def _note_limit(self) -> None:
        if not self._over_limit:
            self._over_limit = True
            with suppress(OSError):
                self._note(
                    f"the output has passed its limit of {self._limit:,} bytes. Its end will "
                    "follow when the run is over. To keep all of it, write it to a file."
                )

    def _store(self, up_to: int) -> None:
        with suppress(OSError):  # The disk is full: hold on to the end, and try again later.
            if self._cut and self._size < up_to:
                cause = "over the limit" if self._over_limit else "the host's disk was full"
                self._note(f"{self._cut:,} bytes were cut here: {cause}.")
                self._cut = 0
            while self._held and self._size < up_to:
                del self._held[: self._append(self._held[: up_to - self._size])]

    def _note(self, text: str) -> None:
        self._append(f"\n[tenure: {text}]\n".encode())

    def _append(self, data: bytes | bytearray) -> int:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        written = os.write(self._file, data)
        self._size += written
        return written
