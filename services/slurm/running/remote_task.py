"""An `srun`'s handles on the processes that it starts, and the monitor that waits for them.

On the same host, such a process is a child. On any other, it goes through `tenure exec`'s path.
"""

import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tenure.schemas.errors import TenureError
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.client.exec.terminal import raw_terminal, terminal_size
from tenure.services.slurm.messages import print_error
from tenure.services.slurm.notation import FORWARDED_SIGNALS
from tenure.services.slurm.running.stdio import LineWriter, fan_out, input_pipe
from tenure.services.slurm.running.tasks import KILL
from tenure.services.slurm.running.variables import is_host_specific

# The kernel may give a signal to any thread, and its handler runs only once the main thread wakes.
WAKE_SECONDS = 0.25

Files = tuple[int, int]  # for output and errors


class LocalTask:
    """It needs no API, so that a job on one host goes on through an outage."""

    def __init__(
        self, command: list[str], variables: Mapping[str, str], files: Files, has_terminal: bool
    ) -> None:
        own = {name: value for name, value in os.environ.items() if is_host_specific(name)}
        self._sink: Callable[[bytes], None] | None
        reader, self._sink = (os.dup(0), None) if has_terminal else input_pipe()
        self._process = subprocess.Popen(
            command,
            env={**own, **variables},
            stdin=reader,
            stdout=files[0],
            stderr=files[1],
            start_new_session=not has_terminal,  # Otherwise it would get Ctrl-C twice.
        )
        os.close(reader)

    def feed(self, data: bytes) -> None:
        if self._sink:
            self._sink(data)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def wait(self) -> int:
        return shell_exit_code(self._process.wait())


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
        from tenure.services.client.entering import EnteringClient  # Most steps need none.

        self._has_terminal = has_terminal
        self._streams = [LineWriter(file, buffered=buffered) for file in files]
        self._process = EnteringClient.for_job(job).enter(
            job,
            command,
            host=host,
            variables=variables,
            folder=os.getcwd() if host else None,  # noqa: PTH109
            terminal=terminal_size(0) if has_terminal else None,
            stop_with_run=host is not None,  # This gives it the run's grace.
        )

    def feed(self, data: bytes) -> None:
        self._process.write(data) if data else self._process.end_input()

    def signal(self, number: int) -> None:
        if number == signal.SIGWINCH and self._has_terminal:
            self._process.resize(*terminal_size(0))
        else:
            self._process.signal(number)

    def wait(self) -> int:
        with self._process, raw_terminal(self._has_terminal):
            for stream, data in self._process.output():
                self._streams[stream - 1].write(data)
            for lines in self._streams:
                lines.close()
            return self._process.wait()


Task = LocalTask | RemoteTask


class TaskMonitor:
    """Make it before the tasks start, so that it queues any signal that comes meanwhile."""

    def __init__(self, on_term: Callable[[], None] | None = None) -> None:
        self._events: queue.SimpleQueue[tuple[str, int]] = queue.SimpleQueue()
        self.was_signalled = False
        signal.signal(signal.SIGTTIN, lambda *_: None)
        for number in (*FORWARDED_SIGNALS, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP.
                signal.signal(number, lambda number, _: self.signal(number))
        if on_term:
            signal.signal(signal.SIGTERM, lambda *_: on_term())

    def signal(self, number: int) -> None:
        self.was_signalled |= number not in (KILL, signal.SIGKILL, signal.SIGWINCH)
        self._events.put(("signal", KILL if number == signal.SIGKILL else number))

    def run(
        self,
        tasks: Sequence[Task],
        source: int | None,
        one_fails_all: bool = False,
        on_exit: Callable[[], None] = lambda: None,
    ) -> int:
        """Copy `source` and signals to the tasks until they end. Gives their highest exit code."""
        if source is not None:
            fan_out(source, [task.feed for task in tasks])
        for task in tasks:
            threading.Thread(target=self._await, args=(task,), daemon=True).start()
        codes: list[int] = []
        while len(codes) < len(tasks):
            kind, number = self._next_event()
            if kind == "exit":
                codes.append(number)
                on_exit()
                if number and one_fails_all:
                    self.signal(KILL)
                continue
            for task in tasks:
                task.signal(number)
        return max(codes)

    def _next_event(self) -> tuple[str, int]:
        while True:
            with suppress(queue.Empty):
                return self._events.get(timeout=WAKE_SECONDS)

    def _await(self, task: Task) -> None:
        code = 1
        try:
            code = task.wait()
        except (TenureError, OSError) as error:
            self.signal(KILL)
            if not isinstance(error, BrokenPipeError):
                print_error(str(error))
        finally:
            self._events.put(("exit", code))
