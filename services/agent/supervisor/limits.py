"""A run's limits on cores and memory: how a process enters them, and whether the run passed them.

Where the host has cgroups, the kernel enforces the memory limit. Elsewhere `MemoryWatchdog` does.
"""

import math
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import boot_seconds, system_call
from tenure.services.agent.supervisor.process_tree import read_proc
from tenure.services.agent.supervisor.start_errors import CannotStart, StartBlame

OVER_LIMIT_CODE = 137  # the exit code of a run that was killed for passing a limit
MEMORY_REMEDY = "ask for more with --memory"

# The watchdog checks more often the nearer a run is to its limit.
FASTEST_GROWTH_MIB_PER_SECOND = 1024
SHORTEST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 2.0
CONFIRM_SECONDS = 0.1
REST_FACTOR = 50  # A check of a huge run is slow, so the pause is at least this many times as long.

_MPOL_PREFERRED = 1
# Mapped files are not counted, since the kernel can drop their pages.
_RESIDENT = re.compile(rb"^Rss(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^Pss_(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_PROC_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()


class RunLimits(NamedTuple):
    cgroup: str = ""
    cores: Sequence[int] = ()
    node: int | None = None  # the NUMA node to take memory from
    memory_mib: int = 0
    watch_memory: bool = False  # whether the watchdog must enforce that, for lack of a cgroup

    def enter(self) -> None:
        """Apply the limits to this process, and so to all that it starts."""
        if self.cgroup:
            _join_cgroup(self.cgroup)
        if self.cores:
            with suppress(OSError):  # The cores were taken offline, and any others will do.
                os.sched_setaffinity(0, self.cores)
        if self.node is not None:
            _prefer_memory_of(self.node)

    def set_memory_allowance(self, extra_mib: int) -> None:
        """Let the run's cgroup hold this much more than its limit. 0 takes that back."""
        if self.cgroup and self.memory_mib and not self.watch_memory:
            with suppress(OSError):
                Path(self.cgroup, "memory.max").write_text(f"{self.memory_mib + extra_mib}M")

    def describe_oom_kill(self) -> str:
        """Why the kernel killed the run for lack of memory, or "" if it did not."""
        try:
            lines = Path(self.cgroup, "memory.events").read_text() if self.cgroup else ""
        except OSError:
            return ""
        happened = {name for name, count in map(str.split, lines.splitlines()) if int(count)}
        if "oom_kill" not in happened:
            return ""
        if "oom" not in happened:
            return "the host ran out of memory"
        return f"it ran out of its {self.memory_mib:,} MiB of memory; {MEMORY_REMEDY}"


def _join_cgroup(cgroup: str) -> None:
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
    """It is only a preference. If it were bound, another run that filled the node would kill it."""
    size = 8 * (node // 64 + 1)
    with suppress(OSError):  # Containers forbid the call. The default is memory near the cores.
        mask = (1 << node).to_bytes(size, "little")
        system_call("set_mempolicy", _MPOL_PREFERRED, mask, 8 * size + 1)


class MemoryWatchdog:
    """Measures the memory of all this process's descendants."""

    def __init__(self, limits: RunLimits) -> None:
        self._limit_mib = limits.memory_mib
        self._last_excess: dict[int, int] = {}  # KiB by pid, if the last check found too much
        is_needed = limits.watch_memory and limits.memory_mib
        self.due = boot_seconds() + self._pause(0) if is_needed else math.inf

    def check(self) -> str:
        """Why the run must be killed, or "". It does nothing before it is `due`."""
        if boot_seconds() < self.due:
            return ""
        began, sizes = time.process_time(), self._kib_by_pid()
        seen = sum(sizes.values()) // 1024
        # Only memory that two checks in a row have seen counts, because a child shows all of its
        # parent's between `vfork` and `exec`.
        used = sum(min(kib, self._last_excess.get(pid, 0)) for pid, kib in sizes.items()) // 1024
        self._last_excess = sizes if seen > self._limit_mib else {}
        pause = CONFIRM_SECONDS if self._last_excess else self._pause(seen)
        self.due = boot_seconds() + max(pause, REST_FACTOR * (time.process_time() - began))
        if used <= self._limit_mib:
            return ""
        return f"it used {used:,} MiB of memory, over its {self._limit_mib:,} MiB; {MEMORY_REMEDY}"

    def _kib_by_pid(self) -> dict[int, int]:
        """RSS is cheap but counts shared pages repeatedly, so PSS must confirm an excess."""
        resident = {pid: _kib(pid, "status", _RESIDENT) or 0 for pid in _descendants(os.getpid())}
        if sum(resident.values()) // 1024 <= self._limit_mib:
            return resident
        return {pid: _proportional_kib(pid) for pid in resident}

    def _pause(self, used_mib: int) -> float:
        safe = (self._limit_mib - used_mib) / FASTEST_GROWTH_MIB_PER_SECOND
        return min(max(safe, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)


def memory_of(pids: Iterable[int]) -> int:
    """In MiB. A page that several of them share counts once."""
    return sum(map(_proportional_kib, pids)) // 1024


def _proportional_kib(pid: int) -> int:
    exact = _kib(pid, "smaps_rollup", _PROPORTIONAL)  # A process can make this file unreadable.
    return (_kib(pid, "status", _RESIDENT) or 0) if exact is None else exact


def _kib(pid: int, name: str, fields: re.Pattern[bytes]) -> int | None:
    sizes = fields.findall(read_proc(pid, name))
    return sum(map(int, sizes)) if sizes else None


def _descendants(root: int) -> Iterable[int]:
    """This runs often, so it avoids a scan of all processes if the kernel lists children."""
    if not _PROC_LISTS_CHILDREN:
        return process_tree.descendants([root])
    found = [root]
    for pid in found:
        with suppress(OSError):  # It has ended.
            for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
                found += map(int, read_proc(pid, f"task/{thread}/children").split())
    return found[1:]
