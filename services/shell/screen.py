"""A shell's terminal and its scrollback. A slow client skips output, and never blocks it."""

import re
import select
import threading
from collections.abc import Iterator

from tenure.schemas.http.exec import PLAIN_TERMINAL
from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.services.agent.exec import terminals

SCROLLBACK_BYTES = 1024 * 1024
FIRST_SIZE = 24, 80

# A terminal replies to these. If one were replayed, the reply would be typed into the shell.
_QUERIES = re.compile(rb"\x1b\[[?>=]?[\d;]*(?:[cn]|\$p)|\x1b\[>\d*q|\x1b\][\d;]+\?(?:\a|\x1b\\)")


class Screen:
    """Offsets count the bytes that the terminal has shown, and `end` is the latest.

    It opens a terminal, unless it is given a parked shell's. Only a new one has a `shell_end`.
    """

    def __init__(self, terminal: int | None = None, end: int = 0) -> None:
        if terminal is None:
            terminal, self.shell_end = terminals.open_terminal(*FIRST_SIZE)
        self.terminal = terminal
        self._earlier = b""  # the scrollback of earlier runs
        self.end = end
        self.exit_code: int | None = None
        self.changed = threading.Condition()
        self._recent = bytearray()

    @property
    def start(self) -> int:
        """The earliest offset that can still be followed."""
        return self.end - len(self._recent)

    def record(self) -> None:
        """Copy the terminal's output into the scrollback, until no process has it open."""
        while select.select([self.terminal], [], []):
            with self.changed:  # Parking must not come between the read and the add.
                if (data := terminals.read_some(self.terminal)) == b"":
                    return
                self._add(data or b"")

    def say(self, text: str) -> None:
        """Show a message on the screen, and in the job's output."""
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
            whole = self._earlier + self._recent
        if len(whole) > SCROLLBACK_BYTES:  # Cut at a line break, not inside an escape sequence.
            whole = whole[whole.find(b"\n", -SCROLLBACK_BYTES) + 1 :][-SCROLLBACK_BYTES:]
        return _QUERIES.sub(b"", whole)

    def restore(self, scrollback: bytes) -> None:
        self._earlier = scrollback + PLAIN_TERMINAL + b"\r\n"

    def go_on_from(self, scrollback: bytes) -> None:
        """The programs that set the terminal's modes are still running, so those are not reset."""
        self._earlier = scrollback + b"\r\n"

    def follow(self, offset: int, stop: threading.Event) -> Iterator[bytes]:
        """Yield the output from an offset on, until the screen is closed or `stop` is set."""
        while True:
            with self.changed:
                while offset >= self.end and self.exit_code is None and not stop.is_set():
                    self.changed.wait()
                first = self.start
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
