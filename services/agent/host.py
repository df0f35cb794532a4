"""One host's agent: keeps asking the reconciler what is to be done, and does it."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import assert_never

from msgspec.structs import replace

from tenure.schemas.assignment import Assignment, Order
from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.hosts import HostSpec
from tenure.services.agent import reconciler as r
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.health.monitor import HealthMonitor
from tenure.services.agent.heartbeat import Heartbeater, heartbeat_pace, renewable, still_held
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.patience import pauses
from tenure.services.agent.reconciler import Action, SendJoin, SendReport
from tenure.services.agent.runs.fencing import contact_until
from tenure.services.agent.runs.grant import Grant, grant_for
from tenure.services.agent.runs.run import AgentContext, LocalRun
from tenure.services.agent.state_folder import HostFolder
from tenure.services.agent.supervisor.control import Control
from tenure.services.agent.supervisor.fence import Fence
from tenure.services.agent.supervisor.run_folder import RunFolder
from tenure.services.agent.usage.sampler import Sampler

FORGET_AFTER_SECONDS = 0.1  # Records gather for one sync, and the next launch has the disk first.
_CONTROLS = {Order.PREEMPT: Control.PREEMPT, Order.STOP: Control.STOP}

logger = logging.getLogger(__name__)


class HostAgent:
    def __init__(self, spec: HostSpec, state_folder: Path, means: AgentContext) -> None:
        self.spec = spec
        self.joined = asyncio.Event()
        self.busy = asyncio.Event()  # while it is assigned any run
        self._folder = HostFolder(state_folder, spec.name)
        self._means = means
        self._heart = Heartbeater(spec.name, means.link, self._note_heartbeat)
        self._contact_until = 0.0
        self._floor = r.Watermark()
        self._runs: dict[r.RunId, LocalRun] = {}
        self._lives: dict[r.RunId, asyncio.Task[None]] = {}
        self._forgotten: list[r.RunId] = []  # Their records are yet to be deleted.
        self._assignment: Assignment | None = None
        self._changed = asyncio.Event()
        self._may_ship = asyncio.Event()  # once the API is known to be of the records' cluster
        self._writing = asyncio.Lock()  # Floors reach the disk in the order they were raised.
        self._tasks = asyncio.TaskGroup()
        self._outbox = Outbox(means.link, self._tasks)
        self._doctor = HealthMonitor(
            spec.name, self._folder.path, self._runs, means, self._changed.set
        )
        self._watchers = (
            self._doctor,
            Sampler(spec.name, self._runs, means, self._changed.set),
        )

    def assign(self, assignment: Assignment) -> None:
        newest = self._assignment or self._floor
        is_same_journal = (assignment.cluster, assignment.log) == (newest.cluster, newest.log)
        if is_same_journal and assignment.step < newest.step:
            logger.warning(
                "%s ignores an assignment of step %d, since it has seen step %d. If the log was "
                "replaced by an older copy of itself, stop the agent and delete %s.",
                *(self.spec.name, assignment.step, newest.step, self._folder.path),
                extra={"host": self.spec.name, "step": assignment.step},
            )
            return
        if self._assignment is None and assignment.runs:
            self._heart.hurry()  # Their supervisors heard nothing while the agent was away.
        self._assignment = assignment
        (self.busy.set if assignment.runs else self.busy.clear)()
        self._heart.set_pace(heartbeat_pace(assignment))
        self._changed.set()

    def folder_of(self, id: r.RunId) -> RunFolder | None:
        """None unless the run is assigned here."""
        assigned = self._assignment.runs if self._assignment else ()
        return self._folder.folder_of(id) if any((a.job, a.run) == id for a in assigned) else None

    def open(self) -> None:
        """Read the records, and adopt the runs of an earlier agent. This blocks."""
        agent, self._floor = self._folder.open()
        self.spec = replace(self.spec, agent=agent)
        for id in self._folder.runs():
            run = self._new_run(id)
            if (record := run.process.adopt()) is not None:
                run.grant = Grant.load(run.process.folder.grant, record.gpus)
                run.fencing.adopt(Fence.load(run.process.folder.fence))
                self._runs[id] = run

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._heart.run())
            for watcher in self._watchers:
                self._tasks.create_task(watcher.run())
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
        if r.are_records_void(self._floor, self.spec.agent, assignment):
            self._may_ship.clear()
        else:
            self._may_ship.set()
            for assigned in assignment.runs:
                if run := self._runs.get(r.RunId(assigned.job, assigned.run)):
                    run.fencing.note_lost_on(assigned.lost_on)
            if assignment.joined == self.spec:
                self.joined.set()
        self.spec = self._doctor.recount(self.spec, assignment)
        runs = {id: run.local for id, run in self._runs.items()}
        checks = self._doctor.checks(assignment)
        now = r.Situation(self.spec, self._floor, runs, assignment, self.joined.is_set(), checks)
        actions = r.reconcile(now)
        if assignment.cluster == self._floor.cluster and assignment.joined == self.spec:
            actions += [
                r.SendReport(each) for w in self._watchers for each in w.reports(assignment)
            ]
        self._outbox.hold(actions)
        for action in actions:
            await self._act(action)

    async def _act(self, action: r.Action) -> None:
        match action:
            case r.LaunchRun(assigned):
                id = r.RunId(assigned.job, assigned.run)
                others = (run.grant for run in self._runs.values() if run.local.alive)
                grant = grant_for(assigned, self.spec, self._means.machine, others)
                run = self._runs[id] = self._new_run(id)
                run.grant = grant
                run.fencing.begin(self._floor.cluster, self._contact_until)
                self._lives[id] = self._tasks.create_task(run.launch(assigned, self._may_ship))
                if assigned.lease_term:
                    self._heart.hurry()  # It waits for its lease.
            case r.WithdrawRun(id):
                run = self._runs[id] = self._new_run(id)
                self._lives[id] = self._tasks.create_task(run.give_back(self._may_ship))
            case r.StopRun(id, order):
                self._runs[id].tell(_CONTROLS[order])
            case r.KillRun(id):
                self._runs[id].tell(Control.KILL)
            case r.CheckHost(id):
                self._doctor.check_after(self._runs[id])
            case r.RemoveMarkers(id):
                self._runs[id].fencing.remove_own_markers()
            case r.ForgetRuns(ids, floor):
                self._floor = floor
                for id in ids:
                    del self._runs[id], self._lives[id]
                if not self._forgotten:
                    self._tasks.create_task(self._forget())
                self._forgotten += ids
            case r.SwitchCluster(floor):
                await self._enter(floor)
            case r.ExitGivenBack():
                raise TenureError(
                    f"{self.spec.name} was given back to its provider, or its pool never asked "
                    "for it, so its agent ends. To keep the machine, join under another name."
                )
            case r.ExitNameTaken():
                raise TenureError(
                    f"another agent has joined as {self.spec.name}, so this one has killed its "
                    "runs. Give each machine a name and a token of its own."
                )
            case r.SendJoin() | r.SendReport():
                pass  # The outbox sends these.
            case _:
                assert_never(action)

    async def _note_heartbeat(self, heartbeat_sent: float) -> None:
        if self._assignment is None:
            return
        self._contact_until = until = contact_until(heartbeat_sent, self._assignment)
        if self._assignment.runs:
            fresh = await self._means.link.fresh_assignment(self.spec.name)
            for held in still_held(fresh, self.spec.agent, self._floor):
                if run := self._runs.get(r.RunId(held.job, held.run)):
                    run.note_contact(until)
            for id in self._runs.keys() & renewable(fresh, self.spec.agent, self._floor):
                self._runs[id].renew(heartbeat_sent)

    def _new_run(self, id: r.RunId) -> LocalRun:
        return LocalRun(self.spec, id, self._folder.folder_of(id), self._means, self._changed.set)

    async def _forget(self) -> None:
        await asyncio.sleep(FORGET_AFTER_SECONDS)
        try:
            async with self._writing:
                ids, self._forgotten = self._forgotten, []
                await self._means.disk.do(self._folder.forget, self.spec.agent, self._floor, ids)
        except Unavailable as fault:  # The records stay, and the next agent forgets them.
            logger.warning("%s", fault, extra={"host": self.spec.name})

    async def _enter(self, floor: r.Watermark) -> None:
        if self._floor.cluster:
            logger.warning(
                "%s has killed its runs, since this is another cluster or a restored one",
                self.spec.name,
                extra={"host": self.spec.name},
            )
        while self._lives:
            self._lives.popitem()[1].cancel()
        self._runs.clear()
        async with self._writing:
            self._forgotten = []  # These go with the rest, and their ids may soon be in use again.
            agent = await self._means.disk.do(
                self._folder.enter, self.spec.agent, self._floor, floor
            )
            self.spec, self._floor = replace(self.spec, agent=agent), floor
        self.joined.clear()
        self._changed.set()


# MERGED: Sends a host's joins and reports, again and again, until the reconciler no longer asks.

FIRST_REPEAT_SECONDS = 4.0  # of a message that was taken, and has had no effect yet
LONGEST_REPEAT_SECONDS = 60.0


class Outbox:
    def __init__(self, link: ControlLink, tasks: asyncio.TaskGroup) -> None:
        self._link = link
        self._tasks = tasks
        self._settled: dict[SendJoin | SendReport, asyncio.Event] = {}

    def hold(self, actions: Sequence[Action]) -> None:
        """Send the messages among these actions, and no others."""
        messages = [action for action in actions if isinstance(action, SendJoin | SendReport)]
        for message in self._settled.keys() - messages:
            self._settled.pop(message).set()
        for message in messages:
            if message not in self._settled:
                settled = self._settled[message] = asyncio.Event()
                self._tasks.create_task(self._repeat(message, settled))

    async def _repeat(self, message: SendJoin | SendReport, settled: asyncio.Event) -> None:
        retries, repeats = pauses(), pauses(FIRST_REPEAT_SECONDS, LONGEST_REPEAT_SECONDS)
        while not settled.is_set():
            try:
                await self._send(message)
            except Unavailable:
                await wait_for_event(settled, next(retries))
            else:
                await wait_for_event(settled, next(repeats))

    async def _send(self, message: SendJoin | SendReport) -> None:
        try:
            if isinstance(message, SendJoin):
                await self._link.join(message.event)
            else:
                await self._link.report(message.event)
        except Rejected as fault:
            logger.warning("%s", fault)
