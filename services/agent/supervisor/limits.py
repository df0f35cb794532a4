"""A run's limits as its supervisor sees them: how to enter them, and whether they were passed."""

import math
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.schemas import out_of_memory
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import boot_seconds, system_call
from tenure.services.agent.supervisor.start_errors import CannotStart, StartBlame

OVERSTEPPED = 137  # the exit code of a run that was killed for passing a limit

_MPOL_PREFERRED = 1


class RunLimits(NamedTuple):
    """`node` is the NUMA node to take memory from. With `watch_memory`, no cgroup limits that."""

    cgroup: str = ""
    cores: Sequence[int] = ()
    node: int | None = None
    memory_mib: int = 0
    watch_memory: bool = False

    def enter(self) -> None:
        """For this process and all that it starts."""
        if self.cgroup:
            _join(self.cgroup)
        if self.cores:
            with suppress(OSError):  # The cores were taken offline, and any other will do.
                os.sched_setaffinity(0, self.cores)
        if self.node is not None:
            _prefer_memory_of(self.node)

    def killed_for_memory(self) -> str:
        """Why the kernel killed the run, if it did."""
        try:
            lines = Path(self.cgroup, "memory.events").read_text() if self.cgroup else ""
        except OSError:
            return ""
        happened = {name for name, count in map(str.split, lines.splitlines()) if int(count)}
        if "oom_kill" not in happened:
            return ""
        if "oom" not in happened:
            return out_of_memory.ON_THE_HOST
        return f"it ran out of its {self.memory_mib:,} MiB of memory; {out_of_memory.REMEDY}"


def _join(cgroup: str) -> None:
    try:
        Path(cgroup, "cgroup.procs").write_text("0")
    except OSError as error:
        raise CannotStart(
            "it cannot be put in its cgroup",
            f"the run cannot be put in its cgroup: {error.strerror}. Ask an administrator to "
            "start the agent inside the tree of cgroups that is delegated to it.",
            blame=StartBlame.HOST,
        ) from error


def _prefer_memory_of(node: int) -> None:
    """Not bound to it: a neighbour that filled the node would get this run killed."""
    size = 8 * (node // 64 + 1)
    with suppress(OSError):  # Containers forbid it, and memory near the cores is the default.
        mask = (1 << node).to_bytes(size, "little")
        system_call("set_mempolicy", _MPOL_PREFERRED, mask, 8 * size + 1)


# MERGED: Watches the memory of all that is below a supervisor, where no cgroup limits it.

# It looks the more often, the nearer the run is to its limit.
FASTEST_GROWTH_MIB_PER_SECOND = 1024
SHORTEST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 2.0
SECOND_LOOK_SECONDS = 0.1
REST_FACTOR = 50  # times the CPU time of a look, which is long for a run with vast memory

# Files that it has mapped are not counted, since the kernel can drop those pages.
_RESIDENT = re.compile(rb"^Rss(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^Pss_(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()


class MemoryWatchdog:
    def __init__(self, limits: RunLimits) -> None:
        self._limit_mib = limits.memory_mib
        self._suspects: dict[int, int] = {}  # KiB by pid, if the last look found too much
        is_needed = limits.watch_memory and limits.memory_mib
        self.due = boot_seconds() + self._pause(0) if is_needed else math.inf

    def look(self) -> str:
        """Why the run must end, if it must. It does nothing before it is `due`."""
        if boot_seconds() < self.due:
            return ""
        began, sizes = time.process_time(), self._sizes()
        # It takes two looks: between `vfork` and `exec`, a child shows all its parent's memory.
        used = sum(min(kib, self._suspects.get(pid, 0)) for pid, kib in sizes.items()) // 1024
        seen = sum(sizes.values()) // 1024
        self._suspects = sizes if seen > self._limit_mib else {}
        pause = SECOND_LOOK_SECONDS if self._suspects else self._pause(seen)
        self.due = boot_seconds() + max(pause, REST_FACTOR * (time.process_time() - began))
        if used <= self._limit_mib:
            return ""
        return (
            f"it used {used:,} MiB of memory, over its {self._limit_mib:,} MiB; "
            f"{out_of_memory.REMEDY}"
        )

    def _sizes(self) -> dict[int, int]:
        """The quick sum counts pages that forked workers share once for each, so it only clears."""
        resident = {pid: _kib(pid, "status", _RESIDENT) or 0 for pid in _below(os.getpid())}
        if sum(resident.values()) // 1024 <= self._limit_mib:
            return resident
        return {pid: _proportional_kib(pid) for pid in resident}

    def _pause(self, used_mib: int) -> float:
        safe = (self._limit_mib - used_mib) / FASTEST_GROWTH_MIB_PER_SECOND
        return min(max(safe, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)


def _proportional_kib(pid: int) -> int:
    exact = _kib(pid, "smaps_rollup", _PROPORTIONAL)  # A process can close this one to us.
    return (_kib(pid, "status", _RESIDENT) or 0) if exact is None else exact


def _kib(pid: int, name: str, fields: re.Pattern[bytes]) -> int | None:
    sizes = fields.findall(_read(f"/proc/{pid}/{name}"))
    return sum(map(int, sizes)) if sizes else None


def _below(root: int) -> Iterable[int]:
    """Without a pass over all the machine's processes, if the kernel allows."""
    if not _LISTS_CHILDREN:
        return process_tree.descendants([root])
    found = [root]
    for pid in found:
        with suppress(OSError):  # It has ended.
            for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found[1:]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""
