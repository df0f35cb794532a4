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
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

import msgspec

from tenure.schemas.errors import TenureError
from tenure.schemas.frozen import Frozen
from tenure.services.agent.runs.slurm_steps import MPI_PREFIXES
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.containers import Invocation
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.slurm.container_options import ContainerOptions
from tenure.services.slurm.file_patterns import expand_path
from tenure.services.slurm.messages import set_command
from tenure.services.slurm.notation import FORWARDED_SIGNALS
from tenure.services.slurm.plan import PREFIX, STOP
from tenure.services.slurm.running import stdio, variables
from tenure.services.slurm.running.link import LinkAddress, TaskEnded
from tenure.services.slurm.running.mpi.folder import SharedFolder
from tenure.services.slurm.running.mpi.service import MpiService
from tenure.services.slurm.running.mpi.world import World
from tenure.services.slurm.running.uplink import Uplink
from tenure.services.slurm.step_records import Use, wait_and_measure

if TYPE_CHECKING:
    from tenure.services.slurm.running.container import Container

SPEC_VARIABLE = f"{PREFIX}ORDERS"
KILL = signal.SIGHUP
FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
POLL_SECONDS = 0.2
MAX_PIPE_BYTES = 1024 * 1024
_NOT_INHERITED = (PREFIX, "SLURM_STEP_GPUS", *MPI_PREFIXES)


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
    folder: str = "."
    hosts: Sequence[str] = ()  # of the whole step
    ranks: Sequence[Sequence[int]] = ()  # of each of those
    cpus: int = 0  # the step's on this host, as are `gpus`
    gpus: tuple[int, ...] | None = None
    link: LinkAddress | None = None
    mpi: str | None = None  # as --mpi has it. With None, no server is offered.
    is_launcher: bool = False  # The tasks are mpirun's daemons.
    container: ContainerOptions | None = None


class TaskRunner:
    def __init__(self, spec: TaskSpec) -> None:
        self._spec = spec
        in_a_row = range(spec.first_rank, spec.first_rank + len(spec.gpus_of_tasks))
        self._ranks = spec.ranks[spec.node] if spec.ranks else in_a_row
        self._events: queue.SimpleQueue[int | tuple[int, int]] = queue.SimpleQueue()
        self._pids: dict[int, int] = {}
        self._codes: dict[int, int] = {}
        self._uses: dict[int, Use] = {}
        self._signalled: dict[int, list[process_tree.Process]] = {}
        self._copiers: list[threading.Thread] = []
        self._files: dict[str, int] = {}
        self._all_ended = threading.Event()
        self._uplink: Uplink | None = None
        self._mpi: MpiService | None = None
        self._for_daemons: dict[str, str] = {}
        self._container: Container | None = None

    def run(self) -> int:
        signal.signal(STOP, lambda *_: None)  # The main process decides what the tasks get.
        if self._spec.umask >= 0:
            os.umask(self._spec.umask)
        parent = os.getppid()
        with ExitStack() as stack:
            try:
                self._prepare(stack)
            except (TenureError, OSError) as error:
                _print_error(f"srun: error: {os.environ['TENURE_HOST']}: {error}")
                self._report_end(self._ranks[0], 1)
                return 1
            return self._run_tasks(parent)

    def _prepare(self, stack: ExitStack) -> None:
        spec = self._spec
        if not spec.container:
            self._queue_signals()
        if spec.link:
            self._uplink = stack.enter_context(closing(Uplink(spec.link, spec.node, self._fail)))
        os.chdir(spec.folder)
        folder = stack.enter_context(closing(SharedFolder()))
        if spec.is_launcher:
            folder.make()
            self._for_daemons = folder.variables
        if self._uplink and spec.mpi is not None:
            name = f"tenure-{os.environ['SLURM_JOB_ID']}-{os.environ.get('SLURM_STEP_ID', 0)}"
            world = World(name, spec.hosts, spec.ranks, spec.node, self._uplink)
            is_root = bool(spec.container and spec.container.is_root)
            self._mpi = MpiService(world, spec.mpi, folder, is_root)
        if spec.container:  # Fetching an image may take minutes, and a signal must end that.
            from tenure.services.slurm.running.container import Container

            for number in (signal.SIGINT, signal.SIGTERM, KILL):
                signal.signal(number, self._give_up)
            container = Container(spec.container, self._variables(self._ranks[0]))
            self._container = stack.enter_context(closing(container))
            self._queue_signals()

    def _queue_signals(self) -> None:
        for number in (*FORWARDED_SIGNALS, KILL):
            signal.signal(number, lambda number, _: self._events.put(number))

    def _give_up(self, number: int, _: object) -> None:
        process_tree.send_signal(process_tree.descendants([os.getpid()]), signal.SIGKILL)
        sys.exit(128 + number)

    def _fail(self, reason: str) -> None:
        _print_error(f"srun: error: {os.environ['TENURE_HOST']}: {reason}")
        self._events.put(KILL)

    def _run_tasks(self, parent: int) -> int:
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
        command = Invocation(spec.command, env)
        if self._container:
            command = self._container.invocation(rank, command, spec.has_terminal and os.isatty(0))
        ends: list[int] = []
        try:
            ends += (self._output(stream, rank, env) for stream in (1, 2))
            task = subprocess.Popen(
                command.argv,
                env=command.environment,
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
            threading.Thread(target=self._await_task, args=(rank, task)).start()
        for end in ends:
            os.close(end)

    def _await_task(self, rank: int, task: subprocess.Popen[bytes]) -> None:
        code, self._uses[rank] = wait_and_measure(task)
        self._events.put((rank, code))

    def _variables(self, rank: int) -> dict[str, str]:
        spec, names = self._spec, set(self._spec.names)
        kept = (name for name in os.environ if name in names or variables.is_host_specific(name))
        gpus = spec.gpus_of_tasks[self._ranks.index(rank)]
        own = {name: os.environ[name] for name in kept if not name.startswith(_NOT_INHERITED)}
        own |= variables.of_step_on_host(spec.cpus, spec.gpus)
        own |= variables.of_task(spec.node, self._ranks, rank, gpus)
        return own | (self._mpi.variables(rank) if self._mpi else self._for_daemons)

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
        if task and self._container:
            task = self._container.find(rank) or task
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
        self._report_end(rank, shell_exit_code(code))

    def _report_end(self, rank: int, code: int) -> None:
        if self._uplink:
            self._uplink.send(TaskEnded(rank, code, self._uses.get(rank)))

    def _kill(self) -> None:
        any_running = self._pids.keys() - self._codes.keys()
        below = process_tree.descendants([os.getpid()]) if any_running else []
        if self._container:
            below = self._container.processes(self._pids)
        groups = [] if self._spec.has_terminal else [-pid for pid in self._pids.values()]
        process_tree.send_signal([*below, *groups], signal.SIGKILL)
        self._signalled.clear()


def _print_error(line: str) -> None:
    with suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="backslashreplace"))


if __name__ == "__main__":
    set_command("srun")
    sys.exit(TaskRunner(msgspec.json.decode(os.environ[SPEC_VARIABLE], type=TaskSpec)).run())
