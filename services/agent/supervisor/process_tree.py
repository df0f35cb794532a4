"""Finds a run's processes in /proc, and signals them."""

import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class Process(NamedTuple):
    """`start` is in ticks since boot, and tells this process from a later one with its pid."""

    pid: int
    parent: int
    start: int
    name: str

    def exists(self) -> bool:
        now = inspect(self.pid)
        return now is not None and now.start == self.start

    def has_ended(self) -> bool:
        """A frozen parent leaves it a zombie."""
        return _read(self.pid, "stat").rpartition(b")")[2].startswith(b" Z") or not self.exists()

    def is_stopped(self) -> bool:
        return _read(self.pid, "stat").rpartition(b")")[2].startswith(b" T")

    def argv(self) -> list[str]:
        return os.fsdecode(_read(self.pid, "cmdline")).split("\0")[:-1]

    def link(self, name: str) -> str:
        try:
            return str(Path(f"{_PROC}/{self.pid}/{name}").readlink())
        except OSError:
            return ""

    def catches(self, number: int) -> bool:
        return self._is_in_mask(b"\nSigCgt:", number)

    def ignores(self, number: int) -> bool:
        return self._is_in_mask(b"\nSigIgn:", number)

    def _is_in_mask(self, field: bytes, number: int) -> bool:
        mask = _read(self.pid, "status").partition(field)[2].partition(b"\n")[0]
        return bool(int(mask or b"0", 16) >> number - 1 & 1)


def inspect(pid: int) -> Process | None:
    head, _, tail = _read(pid, "stat").rpartition(b")")  # The name may hold a ")" itself.
    if not tail:
        return None
    fields = tail.split()
    return Process(pid, int(fields[1]), int(fields[19]), os.fsdecode(head.partition(b"(")[2]))


def all_processes() -> list[Process]:
    found = (inspect(int(entry.name)) for entry in os.scandir(_PROC) if entry.name.isdigit())
    return [process for process in found if process]


def descendants(roots: Iterable[int], sparing: Collection[int] = ()) -> list[int]:
    """Everything below the roots, but for the spared processes and what is below them."""
    children = defaultdict(list)
    for process in all_processes():
        if process.pid not in sparing:
            children[process.parent].append(process.pid)
    found = [child for root in roots for child in children.pop(root, ())]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def with_variable(variable: str, value: str) -> list[int]:
    """The processes that were started with this in their environment, and their descendants."""
    entry = f"{variable}={value}".encode()
    pids = (process.pid for process in all_processes())
    marked = [pid for pid in pids if entry in _read(pid, "environ").split(b"\0")]
    return marked + descendants(marked)


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _read(pid: int, name: str) -> bytes:
    try:
        return Path(f"{_PROC}/{pid}/{name}").read_bytes()
    except OSError:  # It has ended, or is another user's.
        return b""


# MERGED: Takes a stop signal to those that should have it: past shells and torchrun, to the trainers.
# MERGED:
# MERGED: Never to the whole tree: a trainer needs its data loaders until it has saved.

SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"}
# In `train | tee log`, a stopped filter would kill the trainer by SIGPIPE while it saves.
FILTERS = {"awk", "cat", "cut", "gawk", "grep", "gzip", "logger", "mawk", "sed", "tee", "tr", "ts"}
TORCHRUN = {"torchrun", "torch.distributed.run", "torch.distributed.launch"}


def send_stop_signal(
    mains: Iterable[Process], number: int, shells_last: bool
) -> Iterator[list[Process]]:
    """Signal in waves. Take the next only when all of this one have ended.

    A shell gets the signal too, so that it starts no next command. Where its end would be the end
    of all below it, as in a container, it stays frozen until its turn.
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
    """Whether the signal reached any process that does not ignore it.

    The run is to go on, so a shell that would die of the signal is passed over.
    """
    reached = False
    for process in _recipients(main):
        if not _is_shell(process) or _has_trap(process, number):
            reached |= not (process.has_ended() or process.ignores(number))
            send_signal([process.pid], number)
        send_signal([process.pid], signal.SIGCONT)
    return reached


def _recipients(process: Process) -> Iterator[Process]:
    """Each comes after those below it. Shells are left frozen."""
    is_shell = _is_shell(process)
    if not (is_shell or _is_torchrun(process)):
        yield process
        return
    send_signal([process.pid], signal.SIGSTOP)  # so that it starts nothing behind our back
    children = [each for each in all_processes() if each.parent == process.pid]
    for child in children:
        if not _is_filter(child):
            yield from _recipients(child)
    if is_shell or not children:
        yield process
    else:  # torchrun would pass it on to the data loaders too, and kill all 30 seconds later.
        send_signal([process.pid], signal.SIGCONT)


def _is_shell(process: Process) -> bool:
    program = Path(process.link("exe").removesuffix(" (deleted)")).name
    return program in SHELLS and (program != "busybox" or _is_busybox_shell(process))


def _is_busybox_shell(process: Process) -> bool:
    return any(Path(word).name in ("sh", "ash") for word in process.argv()[:2])


def _is_torchrun(process: Process) -> bool:
    program, *words = process.argv() or [""]
    script = next((word for word in words if not word.startswith("-")), "")
    return Path(program).name.startswith("python") and Path(script).name in TORCHRUN


def _is_filter(process: Process) -> bool:
    return process.name in FILTERS and process.link("fd/0").startswith("pipe:")


def _has_trap(shell: Process, number: int) -> bool:
    """With a trap on EXIT, bash catches every fatal signal, and whether it then dies is unknown."""
    return shell.catches(number) and not shell.catches(signal.SIGSYS)
