"""A step's process on one host, whether that is this one or another, and attending to several."""

import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from tenure.schemas.errors import TenureError
from tenure.services.client.exec.terminal import raw_terminal
from tenure.services.slurm.messages import Voice
from tenure.services.slurm.notation import FORWARDED_SIGNALS
from tenure.services.slurm.running.stdio import LineWriter, fan_out, input_pipe, shell_code
from tenure.services.slurm.running.tasks import KILL
from tenure.services.slurm.running.variables import is_of_the_host

if TYPE_CHECKING:
    pass

Files = tuple[int, int]  # for output and errors


class TaskHandle(Protocol):
    def feed(self, data: bytes) -> None: ...
    def signal(self, number: int) -> None: ...
    def wait(self) -> int: ...


class LocalTask:
    """It needs no API, so that a job on one host goes on through an outage."""

    def __init__(
        self, command: list[str], variables: Mapping[str, str], files: Files, has_terminal: bool
    ) -> None:
        own = {name: value for name, value in os.environ.items() if is_of_the_host(name)}
        self._sink: Callable[[bytes], None] | None
        reader, self._sink = (os.dup(0), None) if has_terminal else input_pipe()
        self._process = subprocess.Popen(
            command,
            env={**own, **variables},
            stdin=reader,
            stdout=files[0],
            stderr=files[1],
            start_new_session=not has_terminal,  # or it would get Ctrl-C twice
        )
        os.close(reader)

    def feed(self, data: bytes) -> None:
        if self._sink:
            self._sink(data)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def wait(self) -> int:
        return shell_code(self._process.wait())


class RemoteTask:
    def __init__(
        self,
        job: int,
        host: str | None,
        command: list[str],
        variables: Mapping[str, str],
        files: Files,
        has_terminal: bool,
        buffered: bool = False,
    ) -> None:
        from tenure.services.client.exec.client import ExecClient

        self._has_terminal = has_terminal
        self._streams = [LineWriter(file, buffered=buffered) for file in files]
        self._entered = ExecClient.for_job(job).enter(
            job,
            command,
            host=host,
            variables=variables,
            folder=os.getcwd() if host else None,  # noqa: PTH109
            terminal=_terminal() if has_terminal else None,
            stop_with_run=host is not None,  # That is what gives it the grace.
        )

    def feed(self, data: bytes) -> None:
        self._entered.write(data) if data else self._entered.end_input()

    def signal(self, number: int) -> None:
        if number == signal.SIGWINCH and self._has_terminal:
            self._entered.resize(*_terminal())
        else:
            self._entered.signal(number)

    def wait(self) -> int:
        with self._entered, raw_terminal(self._has_terminal):
            for stream, data in self._entered.output():
                self._streams[stream - 1].write(data)
            for lines in self._streams:
                lines.close()
            return self._entered.wait()


class TaskMonitor:
    """Make it before the legs start, so that it misses no signal meanwhile."""

    def __init__(self, voice: Voice, on_term: Callable[[], None] | None = None) -> None:
        self._voice = voice
        self._events: queue.SimpleQueue[tuple[str, int]] = queue.SimpleQueue()
        signal.signal(signal.SIGTTIN, lambda *_: None)
        for number in (*FORWARDED_SIGNALS, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self.signal(number))
        if on_term:
            signal.signal(signal.SIGTERM, lambda *_: on_term())

    def signal(self, number: int) -> None:
        self._events.put(("signal", KILL if number == signal.SIGKILL else number))

    def attend(
        self, legs: Sequence[TaskHandle], source: int | None, one_fails_all: bool = False
    ) -> int:
        """Feed them from the source, take signals to them, and give their highest exit code."""
        if source is not None:
            fan_out(source, [leg.feed for leg in legs])
        for leg in legs:
            threading.Thread(target=self._await, args=(leg,), daemon=True).start()
        codes: list[int] = []
        while len(codes) < len(legs):
            kind, number = self._events.get()
            if kind == "exit":
                codes.append(number)
                if number and one_fails_all:
                    self.signal(KILL)
                continue
            for leg in legs:
                leg.signal(number)
        return max(codes)

    def _await(self, leg: TaskHandle) -> None:
        code = 1
        try:
            code = leg.wait()
        except (TenureError, OSError) as error:
            self.signal(KILL)
            if not isinstance(error, BrokenPipeError):
                self._voice.error(str(error))
        finally:
            self._events.put(("exit", code))


def _terminal() -> "TerminalSize":
    from tenure.services.client.exec.client import TerminalSize

    with suppress(OSError):
        columns, rows = os.get_terminal_size(0)
        return TerminalSize(rows or 24, columns or 80)
    return TerminalSize(24, 80)
