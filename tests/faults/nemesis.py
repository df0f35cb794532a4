"""Injects the faults. Each seed has its own mix, so that no kind always hides another."""

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.units import DAY, HOUR, SECOND
from tests.faults.machine import CPUS, GPUS

LONGEST_SECONDS = 25.0  # This is well over `host_lost_after`.


class Nemesis:
    def __init__(self, lab, users):
        self._lab, self._world, self._rng = lab, lab.world, lab.world.rng
        self._users = users
        # In some seeds, job 1 kills every host that it runs on.
        self._poison_job = 1 if lab.world.chance(0.2) else None
        self._faults = [
            *(self.kill_leader, self.freeze_leader, self.cut_off_leader, self.elect_a_second),
            *(self.kill_agent, self.freeze_agent, self.cut_off_host, self.cut_off_all_hosts),
            *(
                self.stall_reader,
                self.reboot,
                self.reinstall,
                self.make_sick,
                self.make_sick,
                self.recover,
            ),
            *(self.elect_one_that_lags, self.change_hardware, self.break_a_check, self.skip_weeks),
            *(self.occupy_gpu, self.kill_api, self.kill_processor, self.step_clock),
        ]
        self._weights = [self._rng.choice((0.2, 1, 3)) for _ in self._faults]

    def strike(self):
        self._rng.choices(self._faults, self._weights)[0]()

    def strike_after(self, decision):
        """Aims a fault at the moment after a decision, which random timing would seldom hit."""
        world, rng = self._world, self._rng
        match decision:
            case d.Place(job, members=members) if job == self._poison_job:
                host, faults = rng.choice(members).host, (self.make_dead,)
            case d.Hold():
                world.loop.after(0, self._users.resume)
                return
            case d.Place(members=members) if world.chance(0.1):
                host, faults = rng.choice(members).host, (self.make_sick, self.kill_agent)
            case d.NoteHealth(host, Condition.DEAD) if world.chance(0.6):
                faults = self.cut_off_host, self.freeze_agent, self.kill_agent, self.recover
            case d.Repair(host) | d.Leave(host=host) if world.chance(0.1):
                faults = self.cut_off_host, self.kill_agent, self.reboot
            case d.Defer() if world.chance(0.5):
                world.loop.after(0, self.step_clock)
                return
            case _:
                return
        world.note("targeted fault", f"{host}, after {type(decision).__name__}")
        machine = next(machine for machine in self._lab.machines if machine.name == host)
        delay = world.log_uniform(0.01, 2) if isinstance(decision, d.Place) else 0
        world.loop.after(delay, rng.choice(faults), machine)

    def kill_leader(self):
        self._disrupt("decision service killed", self._leader(), "kill", 8)

    def freeze_leader(self):
        self._disrupt("leader frozen", self._leader(), "freeze")

    def cut_off_leader(self):
        self._cut("leader cut off", self._leader())

    def elect_a_second(self):
        if writer := self._lab.broker.leader:
            self._world.note("two leaders", writer.node.name)
            self._lab.broker.expire_session(writer)

    def elect_one_that_lags(self):
        lag = self._world.log_uniform(2, 8)
        for node in self._lab.decision_nodes:
            if node is not self._leader():
                node.stalled_until = self._world.now + lag + 1
                self._world.note("reader stalled", f"{node.name} until {node.stalled_until:.1f}")
        self._world.loop.after(lag, self.elect_a_second)

    def kill_agent(self, machine=None):
        self._disrupt("agent killed", (machine or self._machine()).node, "kill")

    def freeze_agent(self, machine=None):
        self._disrupt("agent frozen", (machine or self._machine()).node, "freeze")

    def cut_off_host(self, machine=None):
        self._cut("host cut off", (machine or self._machine()).node)

    def cut_off_all_hosts(self):
        until = self._world.now + self._length()
        self._world.note("all hosts cut off", f"until {until:.1f}")
        for machine in self._lab.machines:
            machine.node.cut_until = until

    def stall_reader(self):
        node = self._rng.choice(self._lab.nodes)
        node.stalled_until = self._world.now + self._length()
        self._world.note("reader stalled", f"{node.name} until {node.stalled_until:.1f}")

    def reboot(self, machine=None):
        self._disrupt("host rebooted", machine or self._machine(), "reboot")

    def reinstall(self):
        self._disrupt("host's disk wiped", self._machine(), "reinstall")

    def change_hardware(self):
        """Half the time its agent alone restarts, and its runs live on."""
        machine = self._machine()
        change = self._rng.choice(({"gpus": GPUS - 1}, {"cpus": 2 * CPUS}, {"pool": "other"}))
        machine.spec = replace(machine.spec, **change)
        victim, how = self._rng.choice(((machine, "reboot"), (machine.node, "kill")))
        self._disrupt("host came back changed", victim, how)

    def restore_hosts(self):
        for machine in self._lab.machines:
            if machine.spec != (spec := HostSpec(machine.name, GPUS, CPUS, cpus_aside=CPUS)):
                machine.spec = spec
                machine.reboot(1)

    def break_a_check(self):
        self._world.note("check fails everywhere")
        condition = self._rng.choice((Condition.DEGRADED, Condition.DEAD))
        for machine in self._lab.machines:
            machine.condition, machine.fails_site_check = condition, True
            machine.changed.set()

    def skip_weeks(self):
        """Moves the clock far enough that the next leader forgets old jobs."""
        self._world.note("weeks passed")
        for node in self._lab.decision_nodes:
            node.wall_error += 15 * DAY
        self.kill_leader()

    def make_dead(self, machine):
        self.make_sick(machine, Condition.DEAD)

    def make_sick(self, machine=None, condition=None):
        machine = machine or self._machine()
        machine.condition = condition or self._rng.choice((Condition.DEGRADED, Condition.DEAD))
        machine.fails_site_check = self._world.chance(0.3)
        self._world.note(f"host {machine.condition}", machine.name)
        machine.changed.set()

    def recover(self, only=None):
        for machine in [only] if only else self._lab.machines:
            machine.condition, machine.busy_gpus = Condition.WELL, ()
            machine.changed.set()

    def occupy_gpu(self):
        machine = self._machine()
        machine.busy_gpus = (self._rng.randrange(GPUS - 1),)
        self._world.note("GPU busy outside a run", machine.name)
        machine.changed.set()

    def kill_api(self):
        self._disrupt("API killed", self._lab.api.node, "kill", 15)

    def kill_processor(self):
        node = self._rng.choice(self._lab.processors)
        how = self._rng.choice(("kill", "freeze"))
        self._disrupt("processor killed or frozen", node, how)

    def step_clock(self):
        """A leader reads the wall clock only as it begins, so a new one follows."""
        for node in self._lab.decision_nodes:
            node.wall_error += self._rng.choice((-HOUR, 20 * SECOND, 20 * SECOND, 2 * HOUR))
            self._world.note("wall clock stepped", f"{node.name} is off by {node.wall_error:+} ms")
        self._rng.choice((self.kill_leader, self.elect_a_second))()

    def _disrupt(self, kind, victim, how, longest=LONGEST_SECONDS):
        length = self._length(longest)
        self._world.note(kind, f"{victim.name} for {length:.1f} s")
        getattr(victim, how)(length)

    def _cut(self, kind, node):
        node.cut_until = self._world.now + self._length()
        self._world.note(kind, f"{node.name} until {node.cut_until:.1f}")

    def _length(self, longest=LONGEST_SECONDS):
        brief = self._world.chance(0.4)
        return self._world.log_uniform(0.1, 3) if brief else self._rng.uniform(3, longest)

    def _leader(self):
        writer = self._lab.broker.leader
        return writer.node if writer else self._rng.choice(self._lab.decision_nodes)

    def _machine(self):
        busy = [machine for machine in self._lab.machines if machine.processes]
        return self._rng.choice(busy if busy and self._world.chance(0.7) else self._lab.machines)
