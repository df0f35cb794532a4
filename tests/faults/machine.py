"""A simulated host: its processes, its disk and its health, which all outlive its agent.

`Process` models a run and its supervisor. The other classes stand in for the agent's files.
"""

import asyncio
import errno
from pathlib import Path

from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.jobs import Ending
from tenure.services.agent.reconciler import Watermark
from tenure.services.agent.supervisor.control import Control
from tenure.services.agent.supervisor.fence import POLL_SECONDS
from tenure.services.agent.supervisor.run_folder import SuspendResult

GPUS = 4
CPUS = 2


class Machine:
    def __init__(self, world, name, oracle):
        self.world = world
        self.name = name
        self.oracle = oracle
        self.spec = HostSpec(name, GPUS, CPUS, cpus_aside=CPUS)  # as its next agent will find it
        self.node = None
        self.assignment = None  # the newest that its agent was given
        self.processes = {}  # the live ones, by run
        self.folder = SimulatedHostFolder(self)
        self.condition = Condition.WELL
        self.fails_site_check = False  # If it is sick, only a site check shows it.
        self.busy_gpus = ()
        self.changed = asyncio.Event()  # It wakes the agent when its health or GPUs change.

    def reboot(self, down_for):
        self.node.kill(down_for)
        for process in list(self.processes.values()):
            process.end(Ending.VANISHED)

    def reinstall(self, down_for):
        self.reboot(down_for)
        self.folder = SimulatedHostFolder(self)


class Process:
    def __init__(self, machine, id, record, request):
        self.machine, self.id, self.gpus = machine, id, record.gpus
        self.started = machine.world.now
        self.ended = asyncio.Event()
        self.is_idle = machine.world.chance(0.1)
        self._world, self._after = machine.world, machine.world.loop.after
        self._record, self._request = record._replace(started=True), request
        self._lease = request.lease
        self.min_runtime = request.min_runtime_seconds
        self.contact_until = request.contact_until
        self.is_killed = False  # It has stopped executing, but may take a while to exit.
        self._is_signalled = self._has_lapsed = False

    def start(self):
        machine, argv = self.machine, self._request.argv
        machine.folder.records[self.id] = self._record
        machine.processes[self.id] = self
        if self._lease and self._world.now >= self._lease.lapses_at:
            return self.end(Ending.WITHDRAWN)
        if self._lease:
            self._keep_lease()
        if self._request.fence:
            self._watch_for_markers()
        if warn_after := self._request.warn_after_seconds:
            self._after(warn_after, self._leave_at_warning)
        # A later run has less to do, as if from a checkpoint.
        self._after(float(argv[1]) / self.id.run, self._exit, int(argv[2]))
        return machine.oracle.launched(self)

    def renew(self, since):
        if self._lease and not self._has_lapsed:
            self._lease = self._lease._replace(since=max(since, self._lease.since))

    def receive(self, order):
        if order is Control.KILL:
            self.machine.oracle.killed(self)
            self._kill()
        else:
            self._after(self.protection_left() if order is Control.PREEMPT else 0, self._signal)

    def protection_left(self):
        return max(0, self.started + self.min_runtime - self._world.now)

    def end(self, ending, code=None):
        if not self.ended.is_set():
            self._world.log(f"{self.machine.name}: {self.id} is over: {ending}")
            self.machine.folder.records[self.id] = self._record._replace(
                ending=ending, exit_code=code
            )
            del self.machine.processes[self.id]
            self.ended.set()

    def _kill(self):
        """A process that is stuck in a driver takes its time to die."""
        self.is_killed = True
        self._after(self._world.log_uniform(0.2, 10), self.end, Ending.VANISHED)

    def _watch_for_markers(self):
        marker = self._world.markers.get((self.id.job, self.machine.name), 0)
        if self.ended.is_set() or self.is_killed:
            return
        if self._world.now >= self.contact_until and marker > self.id.run:
            self._world.note("run fenced off", self.id)
            self._kill()
        else:
            self._after(POLL_SECONDS, self._watch_for_markers)

    def _leave_at_warning(self):
        if not (self._is_signalled or self.is_killed or self._has_lapsed):
            self.end(Ending.WARNED, 0)

    def _exit(self, code):
        if self._has_lapsed or self.is_killed:
            self.end(Ending.VANISHED)
        else:
            self.end(Ending.STOPPED if self._is_signalled else Ending.EXITED, code)

    def _signal(self):
        if not self._is_signalled and not self.ended.is_set():
            self._is_signalled = True
            self.machine.oracle.signalled(self)
            self._after(
                min(self._world.log_uniform(0.05, 4), self._request.grace_seconds), self._exit, 0
            )

    def _keep_lease(self):
        now = self._world.now
        if self.ended.is_set():
            return
        if now < self._lease.lapses_at:
            self._after(self._lease.lapses_at - now, self._keep_lease)
        else:
            self._world.note("lease ran out", self.id)
            self._has_lapsed = True
            self._after(self._lease.kill_at - now, self._exit, None)


class SimulatedSupervisorHandle:
    """Stands in for `SupervisorHandle`, and for its folder."""

    path = grant = fence = suspension = Path("run")

    def __init__(self, machine, id):
        self.folder = self
        self._machine, self._id = machine, id
        self._records = machine.folder.records

    def adopt(self):
        if self._id in self._machine.processes:
            self._machine.world.note("run adopted", self._id)
        return self._records[self._id]

    def launch(self, launcher, record, request):
        world = self._machine.world
        if world.chance(world.noise / 2):
            world.note("launch failed", self._id)
            raise OSError(errno.ENOSPC, "No space left on device")
        Process(self._machine, self._id, record, request).start()

    def read_suspension(self):
        return SuspendResult()

    def record_unlaunched(self, record):
        self._records[self._id] = record

    def send(self, order):
        if process := self._machine.processes.get(self._id):
            process.receive(order)

    def renew_lease(self, since):
        if process := self._machine.processes.get(self._id):
            process.renew(since)

    def extend_terms(self, terms):
        if process := self._machine.processes.get(self._id):
            process.min_runtime = max(process.min_runtime, terms.min_runtime)

    def extend_contact(self, until):
        if process := self._machine.processes.get(self._id):
            process.contact_until = max(process.contact_until, until)

    async def wait(self):
        if process := self._machine.processes.get(self._id):
            await process.ended.wait()
        return self._records[self._id]

    def close(self):
        pass


class SimulatedHostFolder:
    """Stands in for `HostFolder`."""

    path = Path("host")

    def __init__(self, machine):
        self.records = {}
        self.repair_begun = 0
        self._machine = machine
        self._agent, self._watermark = f"agent-{next(machine.oracle.agent_numbers)}", Watermark()

    def open(self):
        return self._agent, self._watermark

    def is_shutting_down(self):
        return False  # These machines only crash.

    def runs(self):
        return sorted(self.records)

    def folder_of(self, id):
        return SimulatedSupervisorHandle(self._machine, id)

    def forget(self, agent, watermark, ids):
        self._watermark = watermark
        for id in ids:
            self.records.pop(id, None)

    def switch_cluster(self, agent, old, new):
        self.forget(agent, new, self.runs())
        return agent


class SlowIoThreads:
    def __init__(self, world):
        self._world = world

    async def run(self, function, *arguments):
        await asyncio.sleep(self._world.log_uniform(0.001, 0.5))
        return function(*arguments)
