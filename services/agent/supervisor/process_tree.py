"""Finds a run's processes in /proc, and sends a stop signal to those that should get it.

A stop signal goes past shells, torchrun and `accelerate launch` to the programs that they started.
It never goes to the whole tree, because a trainer needs its data loaders until it has saved.
"""

import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"}
# These get no stop signal. In `train | tee log`, the trainer would die of SIGPIPE while it saves.
FILTERS = {"awk", "cat", "cut", "gawk", "grep", "gzip", "logger", "mawk", "sed", "tee", "tr", "ts"}
TORCHRUN = {"torchrun", "torch.distributed.run", "torch.distributed.launch"}
ACCELERATE_LAUNCH = {"accelerate-launch", "accelerate.commands.launch"}


class Process(NamedTuple):
    pid: int
    parent: int
    start: int  # in ticks since boot. It tells this process from a later one with the same pid.
    name: str

    def exists(self) -> bool:
        now = inspect(self.pid)
        return now is not None and now.start == self.start

    def has_ended(self) -> bool:
        """A zombie counts, because a frozen parent cannot reap it."""
        return self._state() == b"Z" or not self.exists()

    def is_stopped(self) -> bool:
        return self._state() == b"T"

    def argv(self) -> list[str]:
        return os.fsdecode(read_proc(self.pid, "cmdline")).split("\0")[:-1]

    def readlink(self, name: str) -> str:
        try:
            return str(Path(f"/proc/{self.pid}/{name}").readlink())
        except OSError:
            return ""

    def catches(self, number: int) -> bool:
        return self._is_in_mask(b"\nSigCgt:", number)

    def ignores(self, number: int) -> bool:
        return self._is_in_mask(b"\nSigIgn:", number)

    def _state(self) -> bytes:
        return read_proc(self.pid, "stat").rpartition(b")")[2][1:2]

    def _is_in_mask(self, field: bytes, number: int) -> bool:
        mask = read_proc(self.pid, "status").partition(field)[2].partition(b"\n")[0]
        return bool(int(mask or b"0", 16) >> number - 1 & 1)


def read_proc(pid: int, name: str) -> bytes:
    """A file of /proc/PID. It is empty if the process has ended, or belongs to another user."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def inspect(pid: int) -> Process | None:
    head, _, tail = read_proc(pid, "stat").rpartition(b")")  # The name may hold a ")" itself.
    if not tail:
        return None
    fields = tail.split()
    return Process(pid, int(fields[1]), int(fields[19]), os.fsdecode(head.partition(b"(")[2]))


def all_processes() -> list[Process]:
    found = (inspect(int(entry.name)) for entry in os.scandir("/proc") if entry.name.isdigit())
    return [process for process in found if process]


def children_of(pid: int) -> list[Process]:
    return [process for process in all_processes() if process.parent == pid]


def descendants(roots: Iterable[int], sparing: Collection[int] = ()) -> list[int]:
    """Everything below the roots, parents first, but for the spared processes and their own."""
    children = defaultdict(list)
    for process in all_processes():
        if process.pid not in sparing:
            children[process.parent].append(process.pid)
    found = [child for root in roots for child in children.pop(root, ())]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def with_variable(name: str, value: str) -> list[int]:
    """The processes that were started with this in their environment, and their descendants."""
    entry = f"{name}={value}".encode()
    pids = (process.pid for process in all_processes())
    marked = [pid for pid in pids if entry in read_proc(pid, "environ").split(b"\0")]
    return marked + descendants(marked)


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_command(leader: int) -> None:
    """Kill a command's process group, and descendants that have left it, as `timeout`'s do."""
    send_signal([-leader, *descendants([leader])], signal.SIGKILL)


def send_stop_signal(
    mains: Iterable[Process], number: int, shells_last: bool = False
) -> Iterator[list[Process]]:
    """Signal in waves, and yield each. Let a wave's processes end before asking for the next.

    A shell gets the signal too, so that it does not start its next command. In a container, a
    shell's exit kills all below it, so with `shells_last` it stays frozen until those have ended.
    Otherwise there is only one wave.
    """
    recipients = [each for main in mains for each in _recipients(main)]
    shells = [each for each in recipients if shells_last and _is_shell(each)]
    others = [each for each in recipients if each not in shells]
    for wave in (others, *([shell] for shell in shells)):
        for process in wave:
            send_signal([process.pid], number)
            send_signal([process.pid], signal.SIGCONT)
        yield wave


def send_warning(main: Process, number: int) -> bool:
    """Send the signal of --warn-before. Returns whether it reached a process that heeds it.

    The run is meant to go on, so a shell that would die of the signal does not get it.
    """
    reached = False
    for process in _recipients(main):
        if not _is_shell(process) or _has_trap(process, number):
            reached |= not (process.has_ended() or process.ignores(number))
            send_signal([process.pid], number)
        send_signal([process.pid], signal.SIGCONT)
    return reached


def accelerate_flags_start(argv: Sequence[str]) -> int | None:
    """Where the flags of `accelerate launch` begin, or None if the command is something else."""
    at = _script_index(argv)
    name, *rest = [Path(word).name for word in argv[at : at + 2]] or [""]
    if name == "accelerate" and rest == ["launch"]:
        return at + 2
    return at + 1 if name in ACCELERATE_LAUNCH else None


def _recipients(process: Process) -> Iterator[Process]:
    """The processes to signal, children first. It leaves the shells among them frozen."""
    is_shell = _is_shell(process)
    if not (is_shell or _is_launcher(process)):
        yield process
        return
    send_signal([process.pid], signal.SIGSTOP)  # Or it could start a child that we would miss.
    children = children_of(process.pid)
    for child in children:
        if not (child.name in FILTERS and child.readlink("fd/0").startswith("pipe:")):
            yield from _recipients(child)
    if is_shell or not children:
        yield process
    else:  # A launcher would signal the data loaders too, and kill everything within 30 seconds.
        send_signal([process.pid], signal.SIGCONT)


def _is_shell(process: Process) -> bool:
    program = Path(process.readlink("exe").removesuffix(" (deleted)")).name
    if program == "busybox":
        return any(Path(word).name in ("sh", "ash") for word in process.argv()[:2])
    return program in SHELLS


def _is_launcher(process: Process) -> bool:
    argv = process.argv() or [""]
    is_torchrun = Path(argv[_script_index(argv)]).name in TORCHRUN
    return is_torchrun or accelerate_flags_start(argv) is not None


def _script_index(argv: Sequence[str]) -> int:
    """Where the script or module is if the program is Python, and otherwise 0."""
    if not (argv and Path(argv[0]).name.startswith("python")):
        return 0
    return next((at for at, word in enumerate(argv) if at and not word.startswith("-")), 0)


def _has_trap(shell: Process, number: int) -> bool:
    """With a trap on EXIT, bash catches every fatal signal, SIGSYS too, and may then still die."""
    return shell.catches(number) and not shell.catches(signal.SIGSYS)
