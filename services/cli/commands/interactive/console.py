"""Joins this process's standard streams, and its terminal, to something inside a run."""

import os
import select
import signal
import termios
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread

from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.services.client.exec.client import TerminalSize
from tenure.services.client.exec.process import RemoteProcess
from tenure.services.client.exec.terminal import raw_terminal, write_all

PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
USUAL_TERMINAL = TerminalSize(24, 80)

Reaction = Callable[[], None]


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def terminal_size() -> TerminalSize:
    with suppress(termios.error):
        if all(size := termios.tcgetwinsize(1)):
            return TerminalSize(*size)
    return USUAL_TERMINAL


class Console:
    """Typing the `detach_key` closes the line."""

    def __init__(
        self, entered: RemoteProcess, *, raw: bool, detach_key: bytes | None = None
    ) -> None:
        self.shown = 0  # bytes
        self.has_detached = False
        self._entered = entered
        self._raw = raw
        self._detach_key = detach_key

    def run(self) -> int:
        """Give the exit code, or raise `Cut`."""
        with ExitStack() as stack:
            stack.enter_context(self._entered)
            stack.enter_context(raw_terminal(self._raw))
            stack.enter_context(_reacting(self._reactions()))
            over, end = os.pipe()
            stack.callback(os.close, end)  # What is typed after this is for the next reader.
            Thread(target=self._pass_input, args=(over,), daemon=True).start()
            for stream, data in self._entered.output():
                self.shown += len(data)
                write_all(stream, data)
        return self._entered.wait()

    def _reactions(self) -> dict[int, Reaction]:
        entered = self._entered
        reactions: dict[int, Reaction] = {
            number: self._detach if self._detach_key else partial(entered.signal, number)
            for number in PASSED_ON
        }
        return reactions | {signal.SIGWINCH: lambda: entered.resize(*terminal_size())}

    def _pass_input(self, over: int) -> None:
        with os.fdopen(over), suppress(OSError):
            while over not in select.select([0, over], [], [])[0]:
                if not (data := os.read(0, CHUNK_BYTES)):
                    break
                if self._detach_key and self._detach_key in data:
                    self._entered.write(data.partition(self._detach_key)[0])
                    return self._detach()
                self._entered.write(data)
        return self._entered.end_input()

    def _detach(self) -> None:
        self.has_detached = True
        self._entered.close()


@contextmanager
def _reacting(reactions: Mapping[int, Reaction]) -> Iterator[None]:
    """On a thread: a handler could interrupt this one in the middle of a write to the line."""
    caught: SimpleQueue[int] = SimpleQueue()

    def react() -> None:
        while number := caught.get():
            reactions[number]()

    before = {each: signal.signal(each, lambda n, _: caught.put(n)) for each in reactions}
    Thread(target=react, daemon=True).start()
    try:
        yield
    finally:
        caught.put(0)
        for number, handler in before.items():
            signal.signal(number, handler)
