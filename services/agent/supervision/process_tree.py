"""Finds a run's processes in /proc, and signals them."""

import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"}
# In `train | tee log`, a stopped filter would kill the trainer by SIGPIPE while it saves.
FILTERS = {"awk", "cat", "cut", "gawk", "grep", "gzip", "logger", "mawk", "sed", "tee", "tr", "ts"}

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


def carrying(variable: str, value: str) -> list[int]:
    """The processes that were started with this in their environment, and their descendants."""
    entry = f"{variable}={value}".encode()
    pids = (process.pid for process in all_processes())
    marked = [pid for pid in pids if entry in _read(pid, "environ").split(b"\0")]
    return marked + descendants(marked)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def send_stop_signal(process: Process) -> list[Process]:
    """Signal a process and, since a shell passes nothing on, the commands that it waits for.

    Never the whole tree: a trainer needs its data loaders until it has saved.
    """
    signalled = [process]
    if Path(_link(process.pid, "exe").removesuffix(" (deleted)")).name in SHELLS:
        send([process.pid], signal.SIGSTOP)  # so that it starts no command behind our back
        for child in all_processes():
            if child.parent == process.pid and not _is_filter(child):
                signalled += send_stop_signal(child)
    send([process.pid], signal.SIGTERM)
    send([process.pid], signal.SIGCONT)
    return signalled


def _is_filter(process: Process) -> bool:
    return process.name in FILTERS and _link(process.pid, "fd/0").startswith("pipe:")


def _read(pid: int, name: str) -> bytes:
    try:
        return Path(f"{_PROC}/{pid}/{name}").read_bytes()
    except OSError:  # It has ended, or is another user's.
        return b""


def _link(pid: int, name: str) -> str:
    try:
        return str(Path(f"{_PROC}/{pid}/{name}").readlink())
    except OSError:
        return ""
