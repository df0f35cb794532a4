"""One seed's simulation: a calm start, a period of faults, and then everything must recover."""

import asyncio
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from tenure.projections.processors.journal import Processor
from tenure.schemas.events import ConfigChanged
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic
from tests.faults.lab import Lab
from tests.faults.log import SimulatedLog
from tests.faults.loop import Stuck
from tests.faults.nemesis import Nemesis
from tests.faults.stand_ins import stand_ins
from tests.faults.storage import SimulatedDatabase, Tables
from tests.faults.users import Users, config_from
from tests.faults.world import Node, World

FAULT_SECONDS = 30
RECOVERY_SECONDS = 600
POLL_SECONDS = 3


class Result(NamedTuple):
    seed: int
    failure: str | None
    head: str  # the hash of the journal's last step
    steps: int
    seconds: float  # of virtual time
    counts: Counter

    @property
    def failure_message(self):
        replay = f"python -m tests.faults --from {self.seed} --seeds 1 --trace"
        return f"seed {self.seed} fails: {self.failure}\n  replay it with: {replay}"


def simulate(seed, trace=None):
    world = World(seed, trace)
    simulation = Simulation(world)
    with stand_ins(world):
        try:
            world.loop.run(simulation.run())
        except Stuck as error:
            world.require(False, str(error))
    head = simulation.lab.oracle.head
    return Result(seed, world.failure, head.hash, head.step, world.now, world.counts)


class Simulation:
    def __init__(self, world):
        self._world = world

    async def run(self):
        try:
            self.lab = Lab(self._world)
            self._users = Users(self._world, self.lab.api, self.lab.oracle)
            self._nemesis = Nemesis(self.lab, self._users)
            await self._begin()
            await self._inject_faults()
            await self._recover()
            await self._compare_projections()
        except Exception as error:
            self._world.fail_with("the simulation", error)
        self._world.end()

    async def _begin(self):
        self._users.node.start()
        for node in self.lab.nodes:
            node.start()
        config = ConfigChanged(config_from(self._world.rng), "olga")
        self.lab.broker.store(Topic.ADMIN, encode_event(config))
        await asyncio.sleep(1)
        # Otherwise every job would be refused, and the seed would pass with nothing tried.
        is_configured = self.lab.oracle.cluster.config == config.config
        self._world.require(is_configured, "the simulation's configuration was not accepted")
        for _ in self.lab.machines:
            self._users.submit()

    async def _inject_faults(self):
        world, rng = self._world, self._world.rng
        world.noise = rng.choice((0.01, 0.04, 0.1))
        for act, most in ((self._users.act, 7), (self._nemesis.strike, 9)):
            for _ in range(rng.randint(most // 2, most)):
                world.loop.after(rng.uniform(0, FAULT_SECONDS), act)
        self.lab.oracle.on_decision.append(self._nemesis.strike_after)
        await asyncio.sleep(FAULT_SECONDS)
        self.lab.oracle.on_decision.clear()
        await asyncio.sleep(POLL_SECONDS)  # A last targeted fault may still be due.

    async def _recover(self):
        world = self._world
        world.log("the faults are over")
        world.noise = 0
        self._nemesis.recover()
        self._nemesis.restore_hosts()
        for node in self.lab.nodes:
            node.cut_until = node.stalled_until = 0
        deadline = world.now + RECOVERY_SECONDS
        while fault := next(self._unrecovered(), None):
            world.require(world.now < deadline, f"long after the last fault, {fault}")
            self._users.tidy_up()
            await asyncio.sleep(POLL_SECONDS)

    def _unrecovered(self):
        oracle = self.lab.oracle
        if self._users.unanswered:
            yield "a request has no answer"
        for job in oracle.cluster.live.values():
            yield f"job {job.id} has not ended: {job.reason}"
        for machine in self.lab.machines:
            name, known = machine.name, oracle.cluster.hosts.get(machine.name)
            if machine.processes or machine.folder.records:
                yield f"{name} still holds {sorted(machine.folder.records)}"
            if not known or not known.ready or known.is_unhealthy_or_draining or known.avoided:
                yield f"{name} is not ready: {known and known.reason}"
            seen = machine.assignment and replace(machine.assignment, cluster="", step=0, log="")
            if seen != oracle.assignment(name):
                yield f"{name} has the assignment {seen}"
        for call in oracle.cluster.calls.values():
            yield f"nobody was called: {call.reason}"
        if self.lab.tables.position["step"] != oracle.head.step:
            yield "SQL is behind the journal"

    async def _compare_projections(self):
        """Compares SQL with a rebuild. It stops all writers, as late messages could add steps."""
        world, kept, fresh = self._world, self.lab.tables, Tables(self._world)
        for node in self.lab.nodes:
            node.kill(RECOVERY_SECONDS)
        self.lab.broker.fence()
        node = Node(world, "rebuild", None)
        log, database = SimulatedLog(self.lab.broker, node), SimulatedDatabase(fresh, node)
        await Processor(log, database).handle_once([])
        for name, rows in fresh.rows.items():
            for key in sorted(rows.keys() | kept.rows[name].keys()):
                if (found := kept.rows[name].get(key)) != rows.get(key):
                    world.require(False, f"{name} holds {found}, and a replay {rows.get(key)}")
        for key, job in self._users.acknowledged.items():
            row = kept.rows["jobs"].get((job,))
            world.require(row and row["key"] == key and row["ended"], f"job {job} is lost")
