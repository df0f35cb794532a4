"""This process's own terminal and streams, for a command that joins them to a run's."""

import os
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple


@contextmanager
def raw_terminal(is_wanted: bool) -> Iterator[None]:
    """If standard input is a terminal, pass on each key as it is typed."""
    if not (is_wanted and os.isatty(0)):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal is gone.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def write_all(file: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(file, data) :]
        except BlockingIOError:  # A process that shares the file has made it non-blocking.
            select.select([], [file], [])


class TerminalSize(NamedTuple):
    rows: int
    columns: int


def terminal_size(file: int = 1) -> TerminalSize:
    with suppress(termios.error):
        if all(size := termios.tcgetwinsize(file)):
            return TerminalSize(*size)
    return TerminalSize(24, 80)
