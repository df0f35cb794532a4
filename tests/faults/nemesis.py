"""The faults. Each story has its own mix of them, so that no kind always hides another."""

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.units import DAY, HOUR, SECOND
from tests.faults.machine import CPUS, GPUS

LONGEST_SECONDS = 25.0  # well over the silence that loses a host


class Nemesis:
    def __init__(self, lab, people):
        self._lab, self._world, self._dice = lab, lab.world, lab.world.dice
        self._people = people
        self._cursed_job = 1 if lab.world.chance(0.2) else None  # It ruins every host it gets.
        self._faults = [
            *(self.kill_leader, self.freeze_leader, self.cut_off_leader, self.elect_a_second),
            *(self.kill_agent, self.freeze_agent, self.cut_off_host, self.cut_off_all_hosts),
            *(self.deafen, self.reboot, self.reinstall, self.sicken, self.sicken, self.recover),
            *(self.elect_one_that_lags, self.refit, self.break_a_check, self.leap_weeks),
            *(self.occupy_gpu, self.kill_api, self.kill_processor, self.step_clock),
        ]
        self._weights = [self._dice.choice((0.2, 1, 3)) for _ in self._faults]

    def strike(self):
        self._dice.choices(self._faults, self._weights)[0]()

    def ambush(self, decision):
        """Chance alone seldom strikes in the moment after a decision, when most is in doubt."""
        world, dice = self._world, self._dice
        match decision:
            case d.Place(job, members=members) if job == self._cursed_job:
                host, faults = dice.choice(members).host, (self.ruin,)
            case d.Hold():
                world.loop.after(0, self._people.resume)
                return
            case d.Place(members=members) if world.chance(0.1):
                host, faults = dice.choice(members).host, (self.sicken, self.kill_agent)
            case d.NoteHealth(host, Condition.DEAD) if world.chance(0.6):
                faults = self.cut_off_host, self.freeze_agent, self.kill_agent, self.recover
            case d.Repair(host) | d.Leave(host=host) if world.chance(0.1):
                faults = self.cut_off_host, self.kill_agent, self.reboot
            case d.Defer() if world.chance(0.5):
                world.loop.after(0, self.step_clock)
                return
            case _:
                return
        world.note("ambush", f"{host}, after {type(decision).__name__}")
        machine = next(machine for machine in self._lab.machines if machine.name == host)
        delay = world.span(0.01, 2) if isinstance(decision, d.Place) else 0
        world.loop.after(delay, dice.choice(faults), machine)

    def kill_leader(self):
        self._befall("decision service killed", self._leader(), "kill", 8)

    def freeze_leader(self):
        self._befall("leader frozen", self._leader(), "freeze")

    def cut_off_leader(self):
        self._cut("leader cut off", self._leader())

    def elect_a_second(self):
        if writer := self._lab.broker.seat:
            self._world.note("two leaders", writer.node.name)
            self._lab.broker.unseat(writer)

    def elect_one_that_lags(self):
        lag = self._world.span(2, 8)
        for node in self._lab.deciders:
            if node is not self._leader():
                node.deaf_until = self._world.now + lag + 1
                self._world.note("reader stalled", f"{node.name} until {node.deaf_until:.1f}")
        self._world.loop.after(lag, self.elect_a_second)

    def kill_agent(self, machine=None):
        self._befall("agent killed", (machine or self._machine()).node, "kill")

    def freeze_agent(self, machine=None):
        self._befall("agent frozen", (machine or self._machine()).node, "freeze")

    def cut_off_host(self, machine=None):
        self._cut("host cut off", (machine or self._machine()).node)

    def cut_off_all_hosts(self):
        until = self._world.now + self._length()
        self._world.note("all hosts cut off", f"until {until:.1f}")
        for machine in self._lab.machines:
            machine.node.cut_until = until

    def deafen(self):
        node = self._dice.choice(self._lab.nodes)
        node.deaf_until = self._world.now + self._length()
        self._world.note("reader stalled", f"{node.name} until {node.deaf_until:.1f}")

    def reboot(self, machine=None):
        self._befall("host rebooted", machine or self._machine(), "reboot")

    def reinstall(self):
        self._befall("host's disk wiped", self._machine(), "reinstall")

    def refit(self):
        """Half the time its agent alone restarts, and its runs live on."""
        machine = self._machine()
        change = self._dice.choice(({"gpus": GPUS - 1}, {"cpus": 2 * CPUS}, {"pool": "other"}))
        machine.spec = replace(machine.spec, **change)
        victim, how = self._dice.choice(((machine, "reboot"), (machine.node, "kill")))
        self._befall("host came back changed", victim, how)

    def restore_hosts(self):
        for machine in self._lab.machines:
            if machine.spec != (spec := HostSpec(machine.name, GPUS, CPUS, cpus_aside=CPUS)):
                machine.spec = spec
                machine.reboot(1)

    def break_a_check(self):
        self._world.note("check fails everywhere")
        condition = self._dice.choice((Condition.DEGRADED, Condition.DEAD))
        for machine in self._lab.machines:
            machine.condition, machine.fails_site_check = condition, True
            machine.news.set()

    def leap_weeks(self):
        """The next leader finds that the fold has jobs to forget."""
        self._world.note("weeks passed")
        for node in self._lab.deciders:
            node.wall_error += 15 * DAY
        self.kill_leader()

    def ruin(self, machine):
        self.sicken(machine, Condition.DEAD)

    def sicken(self, machine=None, condition=None):
        machine = machine or self._machine()
        machine.condition = condition or self._dice.choice((Condition.DEGRADED, Condition.DEAD))
        machine.fails_site_check = self._world.chance(0.3)
        self._world.note(f"host {machine.condition}", machine.name)
        machine.news.set()

    def recover(self, only=None):
        for machine in [only] if only else self._lab.machines:
            machine.condition, machine.busy_gpus = Condition.WELL, ()
            machine.news.set()

    def occupy_gpu(self):
        machine = self._machine()
        machine.busy_gpus = (self._dice.randrange(GPUS - 1),)
        self._world.note("GPU busy outside a run", machine.name)
        machine.news.set()

    def kill_api(self):
        self._befall("API killed", self._lab.api.node, "kill", 15)

    def kill_processor(self):
        node = self._dice.choice(self._lab.processors)
        how = self._dice.choice(("kill", "freeze"))
        self._befall("processor killed or frozen", node, how)

    def step_clock(self):
        """A leader reads the wall clock only as it begins, so a new one follows."""
        for node in self._lab.deciders:
            node.wall_error += self._dice.choice((-HOUR, 20 * SECOND, 20 * SECOND, 2 * HOUR))
            self._world.note("wall clock stepped", f"{node.name} is off by {node.wall_error:+} ms")
        self._dice.choice((self.kill_leader, self.elect_a_second))()

    def _befall(self, kind, victim, how, longest=LONGEST_SECONDS):
        length = self._length(longest)
        self._world.note(kind, f"{victim.name} for {length:.1f} s")
        getattr(victim, how)(length)

    def _cut(self, kind, node):
        node.cut_until = self._world.now + self._length()
        self._world.note(kind, f"{node.name} until {node.cut_until:.1f}")

    def _length(self, longest=LONGEST_SECONDS):
        brief = self._world.chance(0.4)
        return self._world.span(0.1, 3) if brief else self._dice.uniform(3, longest)

    def _leader(self):
        writer = self._lab.broker.seat
        return writer.node if writer else self._dice.choice(self._lab.deciders)

    def _machine(self):
        busy = [machine for machine in self._lab.machines if machine.processes]
        return self._dice.choice(busy if busy and self._world.chance(0.7) else self._lab.machines)
