"""Measures the CPU time and RAM of runs. All the hosts of a process share one pass over /proc."""

import asyncio
import os
from collections import defaultdict
from typing import NamedTuple

from tenure.schemas.units import SECOND, Millis
from tenure.services.agent.blocking_call import IoThreads

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class ProcessUsage(NamedTuple):
    """`cpu_time` is all so far, of processes that have ended too."""

    cpu_time: Millis
    memory_bytes: int


class _Process(NamedTuple):
    parent: int
    own_ticks: int
    reaped_ticks: int
    resident_pages: int


class ProcessTable:
    """The machine's processes at one moment. To make one blocks."""

    def __init__(self) -> None:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())  # noqa: PTH208
        self._all = {pid: process for pid in pids if (process := _inspect(pid))}
        self._children = defaultdict(list)
        for pid, process in self._all.items():
            self._children[process.parent].append(pid)

    def below(self, supervisor: int, earlier_cpu: Millis = 0) -> ProcessUsage | None:
        """A supervisor inherits its run's orphans, so nothing escapes by being detached.

        `earlier_cpu` is what it had reaped before this run.
        """
        if supervisor not in self._all:
            return None
        ticks, pages = self._all[supervisor].reaped_ticks, 0
        seen, waiting = {supervisor}, list(self._children[supervisor])
        while waiting:
            if (pid := waiting.pop()) not in seen:  # A pid reused in mid-pass could make a ring.
                seen.add(pid)
                process = self._all[pid]
                ticks += process.own_ticks + process.reaped_ticks
                pages += process.resident_pages
                waiting += self._children[pid]
        return ProcessUsage(
            max(0, ticks * SECOND // _TICKS_PER_SECOND - earlier_cpu), pages * _PAGE_BYTES
        )


class ProcessScanner:
    def __init__(self) -> None:
        self._taking: asyncio.Task[ProcessTable] | None = None

    async def take(self, disk: IoThreads) -> ProcessTable:
        """Those who ask during a pass get that one."""
        if self._taking is None or self._taking.done():
            self._taking = asyncio.create_task(disk.do(ProcessTable))
        return await asyncio.shield(self._taking)


def _inspect(pid: int) -> _Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            fields = file.read().rpartition(b")")[2].split()  # The name may hold a ")" itself.
    except OSError:  # It has ended.
        return None
    if not fields:
        return None
    user, system, reaped_user, reaped_system = map(int, fields[11:15])
    return _Process(int(fields[1]), user + system, reaped_user + reaped_system, int(fields[21]))
