"""Pseudo-terminals, for `tenure exec` and for shells."""

import fcntl
import os
import select
import termios
from contextlib import suppress

from tenure.schemas.http.exec_stream import CHUNK_BYTES

_IUTF8 = 0o40000  # With this, a backspace erases a whole character.


def open_terminal(rows: int, columns: int) -> tuple[int, int]:
    """Returns our end, which does not block, and the end for the process."""
    ours, its = os.openpty()
    input_modes, *others = termios.tcgetattr(its)
    termios.tcsetattr(its, termios.TCSANOW, [input_modes | _IUTF8, *others])
    os.set_blocking(ours, False)
    resize(ours, rows, columns)
    return ours, its


def resize(terminal: int, rows: int, columns: int) -> None:
    with suppress(termios.error, OverflowError):
        termios.tcsetwinsize(terminal, (rows, columns))


def take_terminal() -> None:
    """Make standard input the controlling terminal of this new session."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def read_some(file: int) -> bytes | None:
    """Returns None if there is no data yet, and b"" at the end, which a pty reports as an error."""
    try:
        return os.read(file, CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def write_all(file: int, data: bytes) -> None:
    """If the other end has closed, the rest of the data is dropped."""
    poll = select.poll()
    poll.register(file, select.POLLOUT)
    with suppress(OSError):
        while data and poll.poll()[0][1] == select.POLLOUT:
            with suppress(BlockingIOError):
                data = data[os.write(file, data) :]
