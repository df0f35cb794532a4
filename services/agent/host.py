"""One host's control loop: whenever anything changes, it asks the reconciler what to do, and acts.

Assignments come in through `HostAgent.assign`, and reports go out through the `Outbox`.
"""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import assert_never

from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Assignment, Order
from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.hosts import HostSpec
from tenure.schemas.system.retry import backoff
from tenure.services.agent import reconciler as r
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.health.monitor import HealthMonitor
from tenure.services.agent.heartbeat import (
    Heartbeater,
    confirmed_runs,
    contact_until,
    heartbeat_interval,
)
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.runs.grant import grant_for
from tenure.services.agent.runs.milestones import MilestoneWatcher
from tenure.services.agent.runs.run import AgentContext, LocalRun
from tenure.services.agent.state_folder import HostFolder
from tenure.services.agent.supervisor.control import Control
from tenure.services.agent.supervisor.run_folder import RunFolder
from tenure.services.agent.usage.sampler import Sampler

FORGET_AFTER_SECONDS = 0.1  # Deletions then share one fsync, and a launch gets the disk first.
FIRST_REPEAT_SECONDS = 4.0  # A message that was accepted, but has had no effect, is sent again.
LONGEST_REPEAT_SECONDS = 60.0
_CONTROLS = {
    Order.PREEMPT: Control.PREEMPT,
    Order.STOP: Control.STOP,
    Order.END_HANG: Control.END_HANG,
}

logger = logging.getLogger(__name__)


class HostAgent:
    def __init__(self, spec: HostSpec, state_folder: Path, context: AgentContext) -> None:
        self.spec = spec
        self.joined = asyncio.Event()
        self.busy = asyncio.Event()  # It is set while the host is assigned any run.
        self._context = context
        self._folder = HostFolder(state_folder, spec.name)
        self._assignment: Assignment | None = None
        self._watermark = r.Watermark()
        self._contact_until = 0.0
        self._runs: dict[r.RunId, LocalRun] = {}
        self._run_tasks: dict[r.RunId, asyncio.Task[None]] = {}
        self._to_delete: list[r.RunId] = []  # These are forgotten, but still on disk.
        self._changed = asyncio.Event()
        self._may_upload = asyncio.Event()  # Output must not go to another cluster's job ids.
        self._state_lock = asyncio.Lock()  # Watermarks must reach the disk in order.
        self._tasks = asyncio.TaskGroup()
        self._outbox = Outbox(context.link, self._tasks)
        self._heartbeater = Heartbeater(spec.name, context.link, self._on_heartbeat)
        wake = self._changed.set
        self._health = HealthMonitor(spec.name, self._folder.path, self._runs, context, wake)
        self._sampler = Sampler(spec.name, self._runs, context, wake)
        self._milestones = MilestoneWatcher(spec.name, self._runs, context.io, wake)

    def open(self) -> None:
        """Reads the state folder, and adopts the runs of an earlier agent. It blocks."""
        agent, self._watermark = self._folder.open()
        self.spec = replace(self.spec, agent=agent)
        for id in self._folder.runs():
            if (run := self._new_run(id)).adopt():
                self._runs[id] = run

    def close(self) -> None:
        for run in self._runs.values():
            run.supervisor.close()

    def assign(self, assignment: Assignment) -> None:
        newest = self._assignment or self._watermark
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
            self._heartbeater.send_now()  # Adopted runs have had no contact since the last agent.
        self._assignment = assignment
        (self.busy.set if assignment.runs else self.busy.clear)()
        self._heartbeater.set_interval(heartbeat_interval(assignment))
        self._changed.set()

    def wake(self) -> None:
        self._changed.set()

    def folder_of(self, id: r.RunId) -> RunFolder | None:
        """A run's folder, or None unless the run is assigned to this host."""
        assigned = self._assignment.runs if self._assignment else ()
        return self._folder.folder_of(id) if id in map(r.RunId.of, assigned) else None

    async def run(self) -> None:
        async with self._tasks:
            for part in (self._heartbeater, self._health, self._sampler, self._milestones):
                self._tasks.create_task(part.run())
            for id, run in self._runs.items():
                self._run_tasks[id] = self._tasks.create_task(run.watch())
            while await self._changed.wait():
                self._changed.clear()
                if self._assignment is None:
                    continue
                if self._folder.is_shutting_down():
                    self._wait_for_shutdown(self._assignment)
                else:
                    await self._reconcile(self._assignment)

    def _wait_for_shutdown(self, assignment: Assignment) -> None:
        """Heartbeats go on while the runs save, and a run that is no longer assigned is killed.

        All else is left to the next agent. An exit reported now could bring its job straight back
        here, and a check may fail only because what it needs has been shut down.
        """
        self._outbox.update([])
        runs = {id: run.status for id, run in self._runs.items()}
        for action in r.reconcile(r.Situation(self.spec, self._watermark, runs, assignment)):
            if isinstance(action, r.KillRun):
                self._runs[action.id].send(Control.KILL)

    async def _reconcile(self, assignment: Assignment) -> None:
        self.spec = await self._context.suspending.describe(self.spec, assignment)
        if r.is_other_cluster(self._watermark, self.spec.agent, assignment):
            self._may_upload.clear()
        else:
            self._may_upload.set()
            for assigned in assignment.runs:
                if run := self._runs.get(r.RunId.of(assigned)):
                    run.fencing.update_lost_hosts(assigned.lost_on)
                    run.extend_terms(assigned)
            if assignment.joined == self.spec:
                self.joined.set()
        self.spec = self._health.with_recovered_gpus(self.spec, assignment)
        runs = {id: run.status for id, run in self._runs.items()}
        checks, was_joined = self._health.check_status(assignment), self.joined.is_set()
        situation = r.Situation(self.spec, self._watermark, runs, assignment, was_joined, checks)
        actions = r.reconcile(situation)
        if assignment.cluster == self._watermark.cluster and assignment.joined == self.spec:
            for source in (self._health, self._sampler, self._milestones):
                actions += map(r.SendReport, source.pending_reports(assignment))
        self._outbox.update(actions)
        for action in actions:
            await self._act(action)

    async def _act(self, action: r.Action) -> None:
        match action:
            case r.LaunchRun(assigned):
                self._launch(assigned)
            case r.WithdrawRun(id):
                run = self._runs[id] = self._new_run(id)
                self._run_tasks[id] = self._tasks.create_task(run.end_unlaunched())
            case r.StopRun(id, order):
                self._runs[id].send(_CONTROLS[order])
            case r.KillRun(id):
                self._runs[id].send(Control.KILL)
            case r.CheckHost(id):
                self._health.check_after(self._runs[id])
            case r.RemoveMarkers(id):
                self._runs[id].fencing.remove_own_markers()
            case r.ForgetRuns(ids, watermark):
                self._forget(ids, watermark)
            case r.SwitchCluster(watermark):
                await self._switch_cluster(watermark)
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
                pass  # The outbox has these.
            case _:
                assert_never(action)

    def _new_run(self, id: r.RunId) -> LocalRun:
        folder = self._folder.folder_of(id)
        return LocalRun(self.spec, id, folder, self._context, self._may_upload, self._changed.set)

    def _launch(self, assigned: AssignedRun) -> None:
        id = r.RunId.of(assigned)
        run = self._new_run(id)
        others = (other.grant for other in self._runs.values() if other.is_alive)
        run.grant = grant_for(assigned, self.spec, self._context.machine, others)
        run.extend_terms(assigned)
        run.files.cluster = self._watermark.cluster
        run.fencing.begin(self._watermark.cluster, self._contact_until)
        self._runs[id], self._run_tasks[id] = run, self._tasks.create_task(run.launch(assigned))
        if assigned.lease_term:
            self._heartbeater.send_now()  # The launch waits for the run's first lease.

    async def _on_heartbeat(self, sent_at: float) -> None:
        """Extends the contact and the lease of each run that the scheduler still wants."""
        if self._assignment is None:
            return
        self._contact_until = until = contact_until(sent_at, self._assignment)
        if self._assignment.runs:
            fresh = await self._context.link.fresh_assignment(self.spec.name)
            for assigned in confirmed_runs(fresh, self.spec.agent, self._watermark):
                if run := self._runs.get(r.RunId.of(assigned)):
                    run.extend_contact(until)
                    if assigned.lease_term:
                        run.renew_lease(sent_at)

    def _forget(self, ids: Sequence[r.RunId], watermark: r.Watermark) -> None:
        self._watermark = watermark
        for id in ids:
            del self._runs[id], self._run_tasks[id]
        if not self._to_delete:
            self._tasks.create_task(self._delete_records())
        self._to_delete += ids

    async def _delete_records(self) -> None:
        await asyncio.sleep(FORGET_AFTER_SECONDS)
        io = self._context.io
        try:
            async with self._state_lock:
                ids, self._to_delete = self._to_delete, []
                await io.run(self._folder.forget, self.spec.agent, self._watermark, ids)
        except Unavailable as error:  # The records stay, and the next agent deletes them.
            logger.warning("%s", error, extra={"host": self.spec.name})

    async def _switch_cluster(self, watermark: r.Watermark) -> None:
        if self._watermark.cluster:
            logger.warning(
                "%s has killed its runs, since this is another cluster or a restored one",
                self.spec.name,
                extra={"host": self.spec.name},
            )
        while self._run_tasks:
            self._run_tasks.popitem()[1].cancel()
        self._runs.clear()
        async with self._state_lock:
            self._to_delete = []  # All records go now, and the new cluster may reuse these ids.
            agent = await self._context.io.run(
                self._folder.switch_cluster, self.spec.agent, self._watermark, watermark
            )
            self.spec, self._watermark = replace(self.spec, agent=agent), watermark
        self.joined.clear()
        self._changed.set()


class Outbox:
    """Repeats each join or report for as long as the reconciler asks for it.

    A message may be lost even after the link has accepted it. Only the assignment shows that it
    has arrived, and the reconciler then stops asking.
    """

    def __init__(self, link: ControlLink, tasks: asyncio.TaskGroup) -> None:
        self._link = link
        self._tasks = tasks
        self._done: dict[r.SendJoin | r.SendReport, asyncio.Event] = {}

    def update(self, actions: Sequence[r.Action]) -> None:
        """Starts sending the messages among these actions, and stops sending all others."""
        messages = [each for each in actions if isinstance(each, r.SendJoin | r.SendReport)]
        for message in self._done.keys() - messages:
            self._done.pop(message).set()
        for message in messages:
            if message not in self._done:
                done = self._done[message] = asyncio.Event()
                self._tasks.create_task(self._repeat(message, done))

    async def _repeat(self, message: r.SendJoin | r.SendReport, done: asyncio.Event) -> None:
        retries, repeats = backoff(), backoff(FIRST_REPEAT_SECONDS, LONGEST_REPEAT_SECONDS)
        while not done.is_set():
            pauses = repeats
            try:
                if isinstance(message, r.SendJoin):
                    await self._link.join(message.event)
                else:
                    await self._link.report(message.event)
            except Unavailable:
                pauses = retries
            except Rejected as error:
                logger.warning("%s", error)
            await wait_for_event(done, next(pauses))
