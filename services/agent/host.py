"""One host's agent: keeps asking the reconciler what is to be done, and does it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.hosts import Assignment, HostSpec, Order
from tenure.services.agent import reconciler as r
from tenure.services.agent.heartbeat import Heart
from tenure.services.agent.link import Rejected, pauses
from tenure.services.agent.run import Means, Run
from tenure.services.agent.state_folder import HostFolder
from tenure.services.agent.supervision.run_folder import Control

FIRST_REPEAT_SECONDS = 4.0  # of a message that was taken, and has had no effect yet
LONGEST_REPEAT_SECONDS = 60.0

_CONTROLS = {Order.PREEMPT: Control.PREEMPT, Order.STOP: Control.STOP}

logger = logging.getLogger(__name__)


class HostAgent:
    def __init__(self, spec: HostSpec, state_folder: Path, means: Means) -> None:
        self.spec = spec
        self.joined = asyncio.Event()
        self._folder = HostFolder(state_folder, spec.name)
        self._means = means
        self._heart = Heart(spec.name, means.link)
        self._floor = r.Floor()
        self._runs: dict[r.RunId, Run] = {}
        self._lives: dict[r.RunId, asyncio.Task[None]] = {}
        self._assignment: Assignment | None = None
        self._wanted: list[r.Action] = []
        self._sending: set[r.Action] = set()
        self._changed = asyncio.Event()
        self._may_ship = asyncio.Event()  # once the API is known to be of the records' cluster
        self._writing = asyncio.Lock()  # Floors reach the disk in the order they were raised.
        self._tasks = asyncio.TaskGroup()

    def assign(self, assignment: Assignment) -> None:
        held = self._assignment
        if held and held.cluster == assignment.cluster and held.step > assignment.step:
            return
        if held is None and self._is_behind(assignment):
            logger.warning(
                "the cluster is at step %d, and %s has already acted on step %d, so it waits. If "
                "the cluster was restored from a backup, stop the agent and delete %s.",
                *(assignment.step, self.spec.name, self._floor.step, self._folder.path),
            )
        self._assignment = assignment
        self._heart.set_pace(assignment.heartbeat_every)
        self._changed.set()

    def open(self) -> None:
        """Read the records, and adopt the runs of an earlier agent. This blocks."""
        agent, self._floor = self._folder.open()
        self.spec = replace(self.spec, agent=agent)
        for id in self._folder.runs():
            run = self._new_run(id)
            if (record := run.process.adopt()) is not None:
                run.gpus = record.gpus
                self._runs[id] = run

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._heart.run())
            for id, run in self._runs.items():
                self._lives[id] = self._tasks.create_task(run.watch(self._may_ship))
            while await self._changed.wait():
                self._changed.clear()
                if self._assignment is not None:
                    await self._reconcile(self._assignment)

    def close(self) -> None:
        for run in self._runs.values():
            run.process.close()

    async def _reconcile(self, assignment: Assignment) -> None:
        if assignment.cluster != self._floor.cluster:
            self._may_ship.clear()
        elif not self._is_behind(assignment):
            self._may_ship.set()
            if assignment.joined == self.spec:
                self.joined.set()
        runs = {id: run.local for id, run in self._runs.items()}
        now = r.Situation(self.spec, self._floor, runs, assignment, self.joined.is_set())
        self._wanted = r.reconcile(now)
        for action in self._wanted:
            await self._act(action)

    async def _act(self, action: r.Action) -> None:
        match action:
            case r.Launch(assigned):
                id = r.RunId(assigned.job, assigned.run)
                run = self._runs[id] = self._new_run(id)
                run.gpus = assigned.gpus
                self._lives[id] = self._tasks.create_task(run.launch(assigned, self._may_ship))
            case r.Withdraw(id):
                run = self._runs[id] = self._new_run(id)
                self._lives[id] = self._tasks.create_task(run.give_back())
            case r.Tell(id, order):
                self._runs[id].tell(_CONTROLS[order])
            case r.Kill(id):
                self._runs[id].tell(Control.KILL)
            case r.Report(exit):
                self._keep_sending(action, partial(self._means.link.report, exit))
            case r.Join(spec):
                self._keep_sending(action, partial(self._means.link.join, spec))
            case r.Forget(ids, floor):
                self._floor = floor
                for id in ids:
                    del self._runs[id], self._lives[id]
                self._tasks.create_task(self._forget(action))
            case r.Enter(floor):
                await self._enter(floor)
            case r.GiveUp():
                raise TenureError(
                    f"another agent has joined as {self.spec.name}, so this one has killed its "
                    "runs. Give each machine a name and a token of its own."
                )

    def _new_run(self, id: r.RunId) -> Run:
        return Run(self.spec.name, id, self._folder.folder_of(id), self._means, self._changed.set)

    def _is_behind(self, assignment: Assignment) -> bool:
        return assignment.cluster == self._floor.cluster and assignment.step < self._floor.step

    def _keep_sending(self, action: r.Action, send: Callable[[], Awaitable[None]]) -> None:
        if action not in self._sending:
            self._sending.add(action)
            self._tasks.create_task(self._send_while_wanted(action, send))

    async def _send_while_wanted(
        self, action: r.Action, send: Callable[[], Awaitable[None]]
    ) -> None:
        retries, repeats = pauses(), pauses(FIRST_REPEAT_SECONDS, LONGEST_REPEAT_SECONDS)
        while action in self._wanted:
            try:
                await send()
            except Unavailable:
                await asyncio.sleep(next(retries))
                continue
            except Rejected as fault:
                logger.warning("%s: %s", self.spec.name, fault)
            await asyncio.sleep(next(repeats))
        self._sending.remove(action)

    async def _forget(self, forget: r.Forget) -> None:
        try:
            async with self._writing:
                agent = self.spec.agent
                await self._means.disk.do(self._folder.forget, agent, forget.floor, forget.ids)
        except Unavailable as fault:  # The records stay, and the next agent forgets them.
            logger.warning("%s", fault)

    async def _enter(self, floor: r.Floor) -> None:
        if self._floor.cluster:
            logger.warning("%s has left another cluster, and killed its runs", self.spec.name)
        while self._lives:
            self._lives.popitem()[1].cancel()
        self._runs.clear()
        async with self._writing:
            agent = await self._means.disk.do(
                self._folder.enter, self.spec.agent, self._floor, floor
            )
        self.spec, self._floor = replace(self.spec, agent=agent), floor
        self.joined.clear()
        self._changed.set()
