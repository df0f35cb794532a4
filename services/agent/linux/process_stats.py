"""Measures the CPU time and memory of runs, from one scan of /proc for all of them."""

import asyncio
import os
from collections import defaultdict
from typing import NamedTuple

from tenure.schemas.units import SECOND, Millis
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.supervisor.process_tree import read_proc

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class ProcessUsage(NamedTuple):
    cpu_time: Millis  # This is the total so far, and includes processes that have ended.
    memory_bytes: int


class _ProcessStat(NamedTuple):
    parent: int
    total_ticks: int  # its own CPU time, and that of the children that it has reaped
    reaped_ticks: int
    resident_pages: int


class ProcessTable:
    """The machine's processes at one moment. Making one blocks."""

    def __init__(self) -> None:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())  # noqa: PTH208
        self._all = {pid: stat for pid in pids if (stat := _read_stat(pid))}
        self._children = defaultdict(list)
        for pid, stat in self._all.items():
            self._children[stat.parent].append(pid)

    def usage_under(self, supervisor: int, earlier_cpu: Millis = 0) -> ProcessUsage | None:
        """Sums a supervisor's descendants. It is their subreaper, so detached ones count too.

        `earlier_cpu` is the CPU time of the runs that it supervised before this one.
        """
        if supervisor not in self._all:
            return None
        tree = [supervisor]
        for pid in tree:  # A pid that was reused in mid-scan could lead back to the supervisor.
            tree += (child for child in self._children[pid] if child != supervisor)
        below = [self._all[pid] for pid in tree[1:]]
        ticks = self._all[supervisor].reaped_ticks + sum(each.total_ticks for each in below)
        cpu_time = max(0, ticks * SECOND // _TICKS_PER_SECOND - earlier_cpu)
        return ProcessUsage(cpu_time, sum(each.resident_pages for each in below) * _PAGE_BYTES)


class ProcessScanner:
    """Callers that ask during a scan share its result, so many pretend hosts cost one scan."""

    def __init__(self) -> None:
        self._scan: asyncio.Task[ProcessTable] | None = None

    async def scan(self, io: IoThreads) -> ProcessTable:
        if self._scan is None or self._scan.done():
            self._scan = asyncio.create_task(io.run(ProcessTable))
        return await asyncio.shield(self._scan)


def _read_stat(pid: int) -> _ProcessStat | None:
    fields = read_proc(pid, "stat").rpartition(b")")[2].split()  # The name may itself hold a ")".
    if not fields:  # The process has ended.
        return None
    ticks = [int(each) for each in fields[11:15]]  # its user and system time, then its children's
    return _ProcessStat(int(fields[1]), sum(ticks), sum(ticks[2:]), int(fields[21]))
