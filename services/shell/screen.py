"""A shell's terminal, and its scrollback. No client can hold the shell up: a slow one skips."""

import re
import select
import threading
from collections.abc import Iterator

from tenure.schemas.http.exec import PLAIN_TERMINAL
from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.services.agent.exec import terminals

SCROLLBACK_BYTES = 1024 * 1024
FIRST_SIZE = 24, 80

# A terminal answers these, and its answer to an old one would be typed into the shell.
_QUESTIONS = re.compile(rb"\x1b\[[?>=]?[\d;]*(?:[cn]|\$p)|\x1b\[>\d*q|\x1b\][\d;]+\?(?:\a|\x1b\\)")


class Screen:
    """An offset counts the bytes of this run. `earlier` is what the runs before it showed."""

    def __init__(self) -> None:
        self.terminal, self.its_end = terminals.open_terminal(*FIRST_SIZE)
        self.earlier = b""
        self.end = 0
        self.exit_code: int | None = None
        self.changed = threading.Condition()
        self._recent = bytearray()

    def record(self) -> None:
        """Until no process has the terminal."""
        while select.select([self.terminal], [], []):
            if (data := terminals.read_some(self.terminal)) == b"":
                return
            self._add(data or b"")

    def say(self, text: str) -> None:
        """Tell whoever is attached or attaches later, and the job's output."""
        text = "".join(each if each.isprintable() else "?" for each in text)
        print(text, flush=True)
        start = b"\r\n" if self._recent and not self._recent.endswith(b"\n") else b""
        self._add(b"%s\x1b[1m[tenure] %s\x1b[0m\r\n" % (start, text.encode()))

    def close(self, exit_code: int) -> None:
        with self.changed:
            self.exit_code = exit_code
            self.changed.notify_all()

    def scrollback(self) -> bytes:
        with self.changed:
            whole = self.earlier + self._recent
        if len(whole) > SCROLLBACK_BYTES:  # A line's start is not inside an escape sequence.
            whole = whole[whole.find(b"\n", -SCROLLBACK_BYTES) + 1 :][-SCROLLBACK_BYTES:]
        return _QUESTIONS.sub(b"", whole)

    def carry_on_from(self, scrollback: bytes) -> None:
        self.earlier = scrollback + PLAIN_TERMINAL + b"\r\n"

    def follow(self, offset: int, stop: threading.Event) -> Iterator[bytes]:
        """All from an offset on, until the screen is closed."""
        while True:
            with self.changed:
                while offset >= self.end and self.exit_code is None and not stop.is_set():
                    self.changed.wait()
                first = self.end - len(self._recent)
                offset = max(offset, first)
                data = bytes(self._recent[offset - first : offset - first + CHUNK_BYTES])
            if not data or stop.is_set():
                return
            offset += len(data)
            yield data

    def _add(self, data: bytes) -> None:
        with self.changed:
            self._recent += data
            del self._recent[:-SCROLLBACK_BYTES]
            self.end += len(data)
            self.changed.notify_all()
