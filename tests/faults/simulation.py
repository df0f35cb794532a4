"""One seed's story: a calm start, a storm of faults, and then all must come right."""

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

STORM_SECONDS = 30
RECOVERY_SECONDS = 600
LOOK_SECONDS = 3


class Result(NamedTuple):
    seed: int
    failure: str | None
    head: str  # the hash of the journal's last step
    steps: int
    seconds: float  # of virtual time
    counts: Counter

    @property
    def complaint(self):
        replay = f"python -m tests.faults --from {self.seed} --seeds 1 --trace"
        return f"seed {self.seed} fails: {self.failure}\n  replay it with: {replay}"


def play(seed, trace=None):
    world = World(seed, trace)
    story = Simulation(world)
    with stand_ins(world):
        try:
            world.loop.play(story.tell())
        except Stuck as error:
            world.demand(False, str(error))
    head = story.lab.truth.head
    return Result(seed, world.failure, head.hash, head.step, world.now, world.counts)


class Simulation:
    def __init__(self, world):
        self._world = world

    async def tell(self):
        try:
            self.lab = Lab(self._world)
            self._people = Users(self._world, self.lab.api, self.lab.truth)
            self._nemesis = Nemesis(self.lab, self._people)
            await self._begin()
            await self._storm()
            await self._recover()
            await self._compare_projections()
        except Exception as error:
            self._world.surprise("the story", error)
        self._world.end()

    async def _begin(self):
        self._people.node.start()
        for node in self.lab.nodes:
            node.start()
        config = ConfigChanged(config_from(self._world.dice), "olga")
        self.lab.broker.store(Topic.ADMIN, encode_event(config))
        await asyncio.sleep(1)
        # Or every job would be refused, and the story would pass with nothing tried.
        is_configured = self.lab.truth.cluster.config == config.config
        self._world.demand(is_configured, "the story's configuration was not accepted")
        for _ in self.lab.machines:
            self._people.submit()

    async def _storm(self):
        world, dice = self._world, self._world.dice
        world.noise = dice.choice((0.01, 0.04, 0.1))
        for act, most in ((self._people.act, 7), (self._nemesis.strike, 9)):
            for _ in range(dice.randint(most // 2, most)):
                world.loop.after(dice.uniform(0, STORM_SECONDS), act)
        self.lab.truth.on_decision.append(self._nemesis.ambush)
        await asyncio.sleep(STORM_SECONDS)
        self.lab.truth.on_decision.clear()
        await asyncio.sleep(LOOK_SECONDS)  # for the last ambush

    async def _recover(self):
        world = self._world
        world.say("the storm is over")
        world.noise = 0
        self._nemesis.recover()
        self._nemesis.restore_hosts()
        for node in self.lab.nodes:
            node.cut_until = node.deaf_until = 0
        deadline = world.now + RECOVERY_SECONDS
        while fault := next(self._loose_ends(), None):
            world.demand(world.now < deadline, f"long after the last fault, {fault}")
            self._people.tidy_up()
            await asyncio.sleep(LOOK_SECONDS)

    def _loose_ends(self):
        truth = self.lab.truth
        if self._people.unanswered:
            yield "a request has no answer"
        for job in truth.cluster.live.values():
            yield f"job {job.id} has not ended: {job.reason}"
        for machine in self.lab.machines:
            name, known = machine.name, truth.cluster.hosts.get(machine.name)
            if machine.processes or machine.folder.records:
                yield f"{name} still holds {sorted(machine.folder.records)}"
            if not known or not known.ready or known.is_unhealthy_or_draining or known.avoided:
                yield f"{name} is not ready: {known and known.reason}"
            seen = machine.assignment and replace(machine.assignment, cluster="", step=0, log="")
            if seen != truth.assignment(name):
                yield f"{name} has the assignment {seen}"
        for call in truth.cluster.calls.values():
            yield f"nobody was called: {call.reason}"
        if self.lab.tables.position["step"] != truth.head.step:
            yield "SQL is behind the journal"

    async def _compare_projections(self):
        """Both are taken at this instant: late messages may still add steps."""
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
                    world.demand(False, f"{name} holds {found}, and a replay {rows.get(key)}")
        for key, job in self._people.acknowledged.items():
            row = kept.rows["jobs"].get((job,))
            world.demand(row and row["key"] == key and row["ended"], f"job {job} is lost")
