"""Watches a host's runs for what their assignments do not show yet, and has that reported.

There are two such milestones: an endpoint has begun to listen, and a leader has succeeded while
other roles go on. It connects to nothing: the kernel says who listens on a port.
"""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tenure.schemas.assignment import AssignedRun, Assignment, Order
from tenure.schemas.events import MilestonesReached
from tenure.schemas.jobs import Milestones
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs.run import LocalRun
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunFolder

POLL_SECONDS = 0.5
_LISTENING = "0A"  # a socket's state in /proc/net/tcp


class MilestoneWatcher:
    def __init__(
        self,
        host: str,
        runs: Mapping[RunId, LocalRun],
        io: IoThreads,
        on_change: Callable[[], None],
    ) -> None:
        self._host, self._runs, self._io, self._on_change = host, runs, io, on_change
        self._watched: dict[RunId, AssignedRun] = {}
        self._reached: dict[RunId, Milestones] = {}
        self._has_work = asyncio.Event()

    def pending_reports(self, assignment: Assignment) -> list[MilestonesReached]:
        going_on = (run for run in assignment.runs if run.order is Order.RUN)
        watched = {RunId.of(run): run for run in going_on if _has_more_to_reach(run, self._host)}
        self._watched = watched
        self._reached = {id: each for id, each in self._reached.items() if id in watched}
        (self._has_work.set if watched else self._has_work.clear)()
        return [
            MilestonesReached(*id, self._host, reached)
            for id, reached in self._reached.items()
            if reached != watched[id].milestones
        ]

    async def run(self) -> None:
        while await self._has_work.wait():
            await asyncio.sleep(POLL_SECONDS)
            for id, assigned in list(self._watched.items()):
                if (local := self._runs.get(id)) and local.is_alive:
                    with suppress(OSError):  # The next look tries again.
                        await self._look_at(id, assigned, local.supervisor.folder)

    async def _look_at(self, id: RunId, assigned: AssignedRun, folder: RunFolder) -> None:
        reached = await self._io.run(_reached, assigned, self._host, folder)
        if reached != self._reached.get(id, assigned.milestones):
            self._reached[id] = reached
            self._on_change()


def _ports_here(run: AssignedRun, host: str) -> dict[str, int]:
    endpoints = run.rendezvous.endpoints if run.rendezvous else ()
    return {each.name: each.port for each in endpoints if each.host == host}


def _has_more_to_reach(run: AssignedRun, host: str) -> bool:
    roles = run.rendezvous.roles if run.rendezvous else ()
    shares_with_leader = len(run.roles) > 1 and any(r.leader and host in r.hosts for r in roles)
    if shares_with_leader and not run.milestones.leader_succeeded:
        return True
    return len(run.milestones.listening) < len(_ports_here(run, host))


def _reached(run: AssignedRun, host: str, folder: RunFolder) -> Milestones:
    known, ports = run.milestones.listening, _ports_here(run, host).items()
    listening = tuple(name for name, port in ports if name in known or _listens(folder, port))
    return Milestones(listening, folder.leader_succeeded.exists())


def _listens(folder: RunFolder, port: int) -> bool:
    """Whether one of the run's own processes does, and not some other job's."""
    if not (sockets := _sockets_listening_on(port)) or not (record := folder.read()).supervisor:
        return False
    pids = process_tree.descendants([record.supervisor])
    for pid in {*pids, *process_tree.with_variable(TAG_VARIABLE, record.tag)}:
        with suppress(OSError):  # It may have ended.
            for file in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if os.readlink(file) in sockets:  # noqa: PTH115
                        return True
    return False


def _sockets_listening_on(port: int) -> set[str]:
    """As the links in /proc/PID/fd name them."""
    tables = (read_text(Path("/proc/net", name)).splitlines()[1:] for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table)
    return {
        f"socket:[{row[9]}]"
        for row in rows
        if row[3] == _LISTENING and int(row[1].rpartition(":")[2], 16) == port
    }
