"""Joins this process's standard streams, terminal and signals to a process inside a run."""

import os
import select
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread

from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.services.client.exec.process import RemoteProcess
from tenure.services.client.exec.terminal import raw_terminal, terminal_size, write_all

FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)

Handler = Callable[[], None]


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


class Console:
    """Typing `detach_key` closes the session. With one, so does any forwarded signal."""

    def __init__(
        self, process: RemoteProcess, *, raw: bool, detach_key: bytes | None = None
    ) -> None:
        self.bytes_shown = 0
        self.has_detached = False
        self._process = process
        self._raw = raw
        self._detach_key = detach_key

    def run(self) -> int:
        """Return the exit code. Raise `Disconnected` if the stream breaks first."""
        with ExitStack() as stack:
            stack.enter_context(self._process)
            stack.enter_context(raw_terminal(self._raw))
            stack.enter_context(_handling_signals(self._signal_handlers()))
            stop_reader, stop_writer = os.pipe()
            stack.callback(os.close, stop_writer)  # Closing the pipe stops the input thread.
            Thread(target=self._forward_input, args=(stop_reader,), daemon=True).start()
            for stream, data in self._process.output():
                self.bytes_shown += len(data)
                write_all(stream, data)
        return self._process.wait()

    def _signal_handlers(self) -> dict[int, Handler]:
        process = self._process
        handlers: dict[int, Handler] = {
            number: self._detach if self._detach_key else partial(process.signal, number)
            for number in FORWARDED_SIGNALS
        }
        return handlers | {signal.SIGWINCH: lambda: process.resize(*terminal_size())}

    def _forward_input(self, stop_reader: int) -> None:
        with os.fdopen(stop_reader), suppress(OSError):
            while stop_reader not in select.select([0, stop_reader], [], [])[0]:
                if not (data := os.read(0, CHUNK_BYTES)):
                    break
                if self._detach_key and self._detach_key in data:
                    self._process.write(data.partition(self._detach_key)[0])
                    return self._detach()
                self._process.write(data)
        return self._process.end_input()

    def _detach(self) -> None:
        self.has_detached = True
        self._process.close()


@contextmanager
def _handling_signals(handlers: Mapping[int, Handler]) -> Iterator[None]:
    """Run the handlers on a thread. A real handler could interrupt a write to the stream."""
    caught: SimpleQueue[int] = SimpleQueue()

    def handle() -> None:
        while number := caught.get():
            handlers[number]()

    before = {each: signal.signal(each, lambda n, _: caught.put(n)) for each in handlers}
    Thread(target=handle, daemon=True).start()
    try:
        yield
    finally:
        caught.put(0)
        for number, handler in before.items():
            signal.signal(number, handler)
