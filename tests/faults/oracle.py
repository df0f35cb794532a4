"""Checks the invariants. Unlike any part of the cluster, it sees every commit and process."""

from itertools import count

from msgspec.structs import replace

from tenure.projections.state.assignment import Assignments
from tenure.projections.state.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas.errors import TenureError
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import WHOLE, seconds
from tenure.services.audit.invariants import Invariants
from tenure.services.audit.verify import replay
from tenure.streams.journal import Head, is_barrier, read_step
from tests.faults.machine import GPUS
from tests.support.agent.expected_assignment import expected_assignment


class Oracle:
    def __init__(self, world):
        self.cluster = Cluster()
        self.head = Head()
        self.machines = []
        self.agent_numbers = count(1)
        self.jobs_by_key = {}
        self.on_decision = []
        self._world = world
        self._invariants = Invariants()
        self._last_step = None
        self._placements = {}
        self._stopped = set()  # runs that may be signalled while protected
        self._launches = set()
        self._assignments = Assignments()

    def assignment(self, host):
        return expected_assignment(self.cluster, host)

    def placement(self, id):
        return self._placements[id]

    def committed(self, record):
        if is_barrier(record) or self._world.over:
            return None
        try:
            step = read_step(record, self.head)
            self._trace(step)
            self._invariants.check(step)
            replay(self.cluster, step, self._last_step)
        except TenureError as fault:
            return self._world.require(False, str(fault))
        self.head, self._last_step = self.head.after(record), step
        for decision in step.decisions():
            self._note(decision)
            for listener in self.on_decision:
                listener(decision)
        return self._check_assignments(step)

    def launched(self, process):
        world, id, host = self._world, process.id, process.machine.name
        world.note("run launched", f"{id} on {host}, GPUs {process.gpus}")
        world.require((id, host) not in self._launches, f"{id} is launched twice on {host}")
        self._launches.add((id, host))
        placed = (host, process.gpus) in [(m.host, m.gpus) for m in self.placement(id).members]
        world.require(placed, f"{id} is launched on {host}, and not as it was placed")
        self._check_room(process.machine)
        for machine in self.machines:
            for other in machine.processes.values():
                if other is not process:
                    self._check_apart(process, other)

    def signalled(self, process):
        id = process.id
        early = process.started + seconds(self.placement(id).min_runtime) - self._world.now
        self._world.require(
            early <= 0 or id in self._stopped, f"{id} is signalled {early:.3f} s inside protection"
        )

    def killed(self, process):
        id, host = process.id, process.machine.name
        self._world.note("stale run killed", f"{id} on {host}")
        held = [(run.job, run.run) for run in self.assignment(host).runs]
        self._world.require(id not in held, f"{host} kills {id}, which it is meant to run")

    def _check_room(self, machine):
        for gpu in range(GPUS):
            holders = [each.id for each in machine.processes.values() if gpu in each.gpus]
            parts = sum(self.placement(id).members[0].gpu_part for id in holders)
            where = f"GPU {gpu} of {machine.name}"
            self._world.require(
                parts <= WHOLE, f"{where} holds both {holders[:1]} and {holders[1:]}"
            )

    def _check_apart(self, new, old):
        """A leased run must be wholly gone. Any other must at least have been killed."""
        is_leased = self.placement(new.id).lease_term
        if new.id.job == old.id.job and new.id.run != old.id.run:
            self._world.require(
                old.is_killed and not is_leased,
                f"a {'leased ' if is_leased else ''}job overlaps itself: {new.id} starts on "
                f"{new.machine.name}, and {old.id} lives on {old.machine.name}",
            )

    def _note(self, decision):
        self._world.counts[f"decided {type(decision).__name__}"] += 1
        match decision:
            case d.Admit(job, request):
                made = self.jobs_by_key.setdefault(request.key, [])
                for first in made:  # The core keeps a key only as long as its job.
                    is_kept = first in self.cluster.jobs
                    self._world.require(
                        not is_kept, f"one submission became jobs {first} and {job}"
                    )
                made.append(job)
            case d.Place(job, run):
                self._placements[job, run] = decision
            case d.Stop(job, run) if decision.outcome is not Outcome.PREEMPTED:
                self._stopped.add((job, run))

    def _check_assignments(self, step):
        self._assignments.apply(step.number, step.decisions())
        for host in self.cluster.hosts:
            folded, expected = replace(self._assignments.of(host), step=0), self.assignment(host)
            if folded != expected:
                self._world.require(False, f"decisions lead {host} to {folded}, not to {expected}")

    def _trace(self, step):
        if self._world.trace:
            self._world.log(f"step {step.number}, epoch {step.epoch}, time {step.time}")
            for intake in step.intakes:
                self._world.log(f"    <- {intake.event}")
                for decision in intake.answer:
                    self._world.log(f"       {decision}")
            for decision in step.cycle:
                self._world.log(f"    {decision}")
