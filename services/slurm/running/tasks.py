"""A step's tasks on one host: starts them, labels their output, and forwards signals to them.

SIGHUP kills them. It also comes when the connection to `srun` ends. The exit code is their highest.
"""

import os
import queue
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import msgspec

from tenure.schemas.frozen import Frozen
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.slurm.file_patterns import expand_path
from tenure.services.slurm.notation import FORWARDED_SIGNALS
from tenure.services.slurm.plan import PREFIX, STOP
from tenure.services.slurm.running import stdio, variables

SPEC_VARIABLE = f"{PREFIX}ORDERS"
KILL = signal.SIGHUP
FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
POLL_SECONDS = 0.2
MAX_PIPE_BYTES = 1024 * 1024


class TaskSpec(Frozen, frozen=True):
    """`names` are the variables that srun sent. `files` are patterns for output and errors."""

    command: list[str]
    names: list[str]
    node: int
    first_rank: int
    gpus_of_tasks: tuple[tuple[int, ...] | None, ...]
    files: tuple[str, str]
    append: bool
    label_width: int
    buffered: bool
    has_terminal: bool
    one_fails_all: bool
    umask: int = -1  # that of srun; -1 leaves the job's


class TaskRunner:
    def __init__(self, spec: TaskSpec) -> None:
        self._spec = spec
        self._ranks = range(spec.first_rank, spec.first_rank + len(spec.gpus_of_tasks))
        self._events: queue.SimpleQueue[int | tuple[int, int]] = queue.SimpleQueue()
        self._pids: dict[int, int] = {}
        self._codes: dict[int, int] = {}
        self._signalled: dict[int, list[process_tree.Process]] = {}
        self._copiers: list[threading.Thread] = []
        self._files: dict[str, int] = {}
        self._all_ended = threading.Event()

    def run(self) -> int:
        signal.signal(STOP, lambda *_: None)  # The main process decides what the tasks get.
        for number in (*FORWARDED_SIGNALS, KILL):
            signal.signal(number, lambda number, _: self._events.put(number))
        if self._spec.umask >= 0:
            os.umask(self._spec.umask)
        parent = os.getppid()
        self._start_all()
        while self._is_anything_left():
            with suppress(queue.Empty):
                self._handle(self._events.get(timeout=POLL_SECONDS))
            if os.getppid() != parent:
                self._kill()
        self._kill()
        self._all_ended.set()
        for copier in self._copiers:
            copier.join()
        return max(map(shell_exit_code, self._codes.values()))

    def _start_all(self) -> None:
        if len(self._ranks) == 1:
            return self._start(self._ranks[0], sys.stdin.fileno())
        pipes = [stdio.input_pipe() for _ in self._ranks]
        for rank, (reader, _) in zip(self._ranks, pipes, strict=True):
            self._start(rank, reader)
            os.close(reader)
        return stdio.fan_out(sys.stdin.fileno(), [sink for _, sink in pipes])

    def _start(self, rank: int, stdin: int) -> None:
        spec, env = self._spec, self._variables(rank)
        ends: list[int] = []
        try:
            ends += (self._output(stream, rank, env) for stream in (1, 2))
            task = subprocess.Popen(
                spec.command,
                env=env,
                stdin=stdin,
                stdout=ends[0],
                stderr=ends[1],
                start_new_session=not spec.has_terminal,
            )
        except OSError as error:
            call = "execve()" if ends else "open()"
            _print_error(f"slurmstepd: error: {call}: {error.filename}: {error.strerror}")
            self._events.put((rank, error.errno or 1))
        else:
            self._pids[rank] = task.pid
            threading.Thread(target=lambda: self._events.put((rank, task.wait()))).start()
        for end in ends:
            os.close(end)

    def _variables(self, rank: int) -> dict[str, str]:
        spec, names = self._spec, set(self._spec.names)
        kept = (name for name in os.environ if name in names or variables.is_host_specific(name))
        gpus = spec.gpus_of_tasks[rank - spec.first_rank]
        inherited = {name: os.environ[name] for name in kept if not name.startswith(PREFIX)}
        return inherited | variables.of_task(spec.node, self._ranks, rank, gpus)

    def _output(self, stream: int, rank: int, env: dict[str, str]) -> int:
        """The file descriptor to which the task is to write this stream."""
        spec, file = self._spec, stream
        if pattern := spec.files[stream - 1]:
            if (name := expand_path(pattern, env)) not in self._files:
                self._files[name] = stdio.open_output(name, spec.append)
            file = self._files[name]
        if not (spec.label_width or spec.buffered):
            return os.dup(file)
        label = f"{rank:{spec.label_width}}: ".encode() if spec.label_width else b""
        reader, writer = os.pipe()
        lines = stdio.LineWriter(file, label, spec.buffered)
        self._copiers.append(threading.Thread(target=self._copy, args=(reader, lines)))
        self._copiers[-1].start()
        return writer

    def _copy(self, reader: int, lines: stdio.LineWriter) -> None:
        """A daemon that a task left may hold the pipe open, so this does not wait for its end."""
        pipe = select.poll()
        pipe.register(reader, select.POLLIN)
        with suppress(OSError):  # With its pipe closed, the task learns that nobody reads.
            while not self._all_ended.is_set():
                if pipe.poll(POLL_SECONDS * 1000):
                    if not (data := os.read(reader, stdio.CHUNK_BYTES)):
                        break
                    lines.write(data)
            if pipe.poll(0):
                lines.write(os.read(reader, MAX_PIPE_BYTES))
            lines.close()
        os.close(reader)

    def _handle(self, event: int | tuple[int, int]) -> None:
        if isinstance(event, tuple):
            self._record_exit(*event)
        elif event == KILL:
            self._kill()
        elif not (self._spec.has_terminal and event in FROM_A_TERMINAL):
            for rank in self._pids:
                self._signal(rank, event)

    def _signal(self, rank: int, number: int) -> None:
        """If the task is a shell that died of an earlier signal, its children get this one."""
        task = None if rank in self._codes else process_tree.inspect(self._pids[rank])
        (signalled,) = process_tree.send_stop_signal([task] if task else [], number)
        pids = {each.pid for each in signalled}
        left = [e for e in self._signalled.get(rank, ()) if e.pid not in pids and e.exists()]
        process_tree.send_signal([each.pid for each in left], number)
        self._signalled[rank] = signalled + left

    def _is_anything_left(self) -> bool:
        signalled = (process for each in self._signalled.values() for process in each)
        return len(self._codes) < len(self._ranks) or any(each.exists() for each in signalled)

    def _record_exit(self, rank: int, code: int) -> None:
        self._codes[rank] = code
        if code >= 0:  # A shell dies of a signal at once, while its trainer may still be saving.
            self._signalled.pop(rank, None)
        if code:
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            _print_error(f"srun: error: {os.environ['TENURE_HOST']}: task {rank}: {how}")
            if self._spec.one_fails_all:
                self._kill()

    def _kill(self) -> None:
        any_running = self._pids.keys() - self._codes.keys()
        below = process_tree.descendants([os.getpid()]) if any_running else []
        groups = [] if self._spec.has_terminal else [-pid for pid in self._pids.values()]
        process_tree.send_signal([*below, *groups], signal.SIGKILL)
        self._signalled.clear()


def _print_error(line: str) -> None:
    with suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="backslashreplace"))


if __name__ == "__main__":
    sys.exit(TaskRunner(msgspec.json.decode(os.environ[SPEC_VARIABLE], type=TaskSpec)).run())
