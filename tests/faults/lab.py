"""One small cluster: the real services, each on a node of its own."""

from functools import partial

from tenure.projections.processors.journal import Processor
from tenure.services.decision.service import DecisionService
from tests.faults.agents import run_agent
from tests.faults.api import Api
from tests.faults.log import Broker, SimulatedLog
from tests.faults.machine import Machine
from tests.faults.oracle import Oracle
from tests.faults.storage import SimulatedDatabase, Tables
from tests.faults.world import Node


class Lab:
    def __init__(self, world):
        self.world = world
        self.broker = Broker(world)
        self.tables = Tables(world)
        self.oracle = Oracle(world)
        self.broker.on_commit.append(self.oracle.committed)
        self._snapshots = [] if world.chance(0.7) else None
        self.api = Api(world, self.broker, self._snapshots)
        self.decision_nodes = self._nodes("decision", 2, self._decide)
        self.processors = self._nodes("processor", world.rng.choice((1, 1, 1, 2)), self._process)
        self.machines = self.oracle.machines
        for number in range(world.rng.choice((2, 2, 2, 3, 3, 4))):
            self.machines.append(self._machine(f"h{number + 1}"))
        agents = [machine.node for machine in self.machines]
        self.nodes = [*self.decision_nodes, *self.processors, self.api.node, *agents]

    def _nodes(self, kind, count, program):
        return [Node(self.world, f"{kind}-{number + 1}", program) for number in range(count)]

    def _machine(self, name):
        machine = Machine(self.world, name, self.oracle)
        agent = partial(run_agent, machine, self.broker, self.api, self.world.chance(0.5))
        machine.node = Node(self.world, name, lambda node: agent())
        return machine

    def _decide(self, node):
        return DecisionService(SimulatedLog(self.broker, node), self._snapshots, node.wall).run()

    def _process(self, node):
        database = SimulatedDatabase(self.tables, node)
        return Processor(SimulatedLog(self.broker, node), database, self._snapshots).run()
