"""Measures the CPU time and memory of runs, from one scan of /proc for all of them."""

import asyncio
import os
from collections import defaultdict
from typing import NamedTuple

from tenure.schemas.units import SECOND, Millis
from tenure.services.agent.blocking_call import IoThreads

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class ProcessUsage(NamedTuple):
    cpu_time: Millis  # This is the total so far, and includes processes that have ended.
    memory_bytes: int


class _ProcessStat(NamedTuple):
    parent: int
    own_ticks: int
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
        ticks, pages = self._all[supervisor].reaped_ticks, 0
        seen, to_visit = {supervisor}, list(self._children[supervisor])
        while to_visit:
            if (pid := to_visit.pop()) not in seen:  # A pid reused in mid-scan could make a cycle.
                seen.add(pid)
                stat = self._all[pid]
                ticks += stat.own_ticks + stat.reaped_ticks
                pages += stat.resident_pages
                to_visit += self._children[pid]
        cpu_time = max(0, ticks * SECOND // _TICKS_PER_SECOND - earlier_cpu)
        return ProcessUsage(cpu_time, pages * _PAGE_BYTES)


class ProcessScanner:
    """Callers that ask during a scan share its result, so many pretend hosts cost one scan."""

    def __init__(self) -> None:
        self._scan: asyncio.Task[ProcessTable] | None = None

    async def scan(self, io: IoThreads) -> ProcessTable:
        if self._scan is None or self._scan.done():
            self._scan = asyncio.create_task(io.run(ProcessTable))
        return await asyncio.shield(self._scan)


def _read_stat(pid: int) -> _ProcessStat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            fields = file.read().rpartition(b")")[2].split()  # The name may itself contain ")".
    except OSError:  # The process has ended.
        return None
    if not fields:
        return None
    user, system, reaped_user, reaped_system = map(int, fields[11:15])
    return _ProcessStat(int(fields[1]), user + system, reaped_user + reaped_system, int(fields[21]))
