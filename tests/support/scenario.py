"""Plays a text scenario through the core, and writes it out again with what was decided.

    hosts 1x8; budgets a=1 b=1                  hosts are h-1, h-2...; `policy grace=1m` may follow
    0:00  submit 1 budget=a gpus=8 min_runtime=1h
       -> place 1 on h-1: ...                   a decision; `(0:35)` if made before the line's time
    1:00                                        only lets time pass

A run goes on until `exit`, or for the `work=` of its job. Told to stop, it takes its whole grace.
Commands on one line, with `;` between, arrive in one step. Each is a method of `Stage`.
"""

import re

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.transitions import apply
from tenure.projections.image import image_of
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config import Budget, Config, Policy
from tenure.schemas.health import Condition, Health, Usage
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, JobRequest
from tenure.schemas.units import HOUR, MINUTE, SECOND, parse_duration
from tenure.services.policy.core import decide
from tenure.services.policy.explain import Explainer

ARROW = "   -> "
DURATIONS = {"min_runtime", "time_limit", "grace", "work", "window"}


def play(text):
    stage, lines = Stage(), []
    for line in text.splitlines():
        if not line.startswith(ARROW):
            lines.append(line)
            if line and not line.startswith("#"):
                lines += [ARROW + told for told in stage.play(line)]
    assert image_of(stage.replica) == image_of(stage.cluster), "a replay ends elsewhere"
    return "\n".join(lines) + "\n"


class Stage:
    def __init__(self):
        self.cluster, self.replica = Cluster(), Cluster()
        self.config, self.specs = Config((), Policy()), {}
        self.now = self.line_time = 0
        self.wake_at = None
        self.work, self.hung, self.quiet = {}, set(), set()
        self.told = []

    def play(self, line):
        time, commands = re.fullmatch(r"([\d:]*)\s*(.*)", line).groups()
        self.told = []
        if time:
            self.line_time = _time(time)
        while commands != "outage" and (due := self._next_due()) <= self.line_time:
            self._step(due, [])
        self.now, events = self.line_time, []
        for name, *words in map(str.split, filter(None, commands.split(";"))):
            terms = dict(word.split("=") for word in words if "=" in word)
            events += getattr(self, name)(*(w for w in words if "=" not in w), **terms) or []
        if events or commands == "outage":
            self._step(self.now, events, new_leader=commands == "outage")
        return self.told if time else []

    def hosts(self, *groups):
        for count, gpus in (map(int, group.split("x")) for group in groups):
            for _ in range(count):
                spec = HostSpec(f"h-{len(self.specs) + 1}", gpus, 2, cpus_aside=2)
                self.specs[spec.name] = spec
                yield e.HostJoined(spec)

    def budgets(self, **weights):
        budgets = tuple(Budget(name, float(weight)) for name, weight in weights.items())
        self.config = replace(self.config, budgets=budgets)
        yield e.ConfigChanged(self.config, "manager")

    def policy(self, **terms):
        self.config = replace(self.config, policy=Policy(**_values(terms)))
        yield e.ConfigChanged(self.config, "manager")

    def health(self, repairs="", **terms):
        health = Health(repairs=tuple(filter(None, repairs.split(","))), **_values(terms))
        self.config = replace(self.config, health=health)
        yield e.ConfigChanged(self.config, "manager")

    def usage(self, **terms):
        self.config = replace(self.config, usage=Usage(**_values(terms)))
        yield e.ConfigChanged(self.config, "manager")

    def submit(self, ids, **terms):
        """`ids` is the id, or range of ids, that the jobs should get."""
        terms = _values(terms)
        work = terms.pop("work", None)
        for id in _range(ids):
            self.work[id] = work
            yield e.JobSubmitted(_request(terms))

    def background(self, ids, **terms):
        """As `submit`, but their placements and promises are left out of the text."""
        self.quiet.update(_range(ids))
        return self.submit(ids, **terms)

    def cancel(self, id):
        yield e.CancelRequested(int(id), "owner")

    def exit(self, ids, host=None, code="0", run=None, ending="exited"):
        for job in (self.cluster.jobs[id] for id in _range(ids)):
            for name in [host] if host else job.run.hosts:
                number = int(run or job.runs)
                yield e.RunExited(job.id, number, name, Ending[ending.upper()], int(code))

    def drain(self, host):
        yield e.DrainRequested(host, "operator")

    def undrain(self, host):
        yield e.UndrainRequested(host, "operator")

    def maintenance(self, host, by, until=None):
        yield e.MaintenanceRequested(host, "operator", _time(by), until and _time(until))

    def resume(self, id):
        yield e.ResumeRequested(int(id), "operator")

    def check(self, host, condition, repairs=None):
        repairs = int(repairs or self.cluster.hosts[host].repairs)
        yield e.HostChecked(host, Condition(condition), repairs)

    def repaired(self, host, condition):
        yield e.RepairEnded(host, self.cluster.hosts[host].repairs, Condition(condition))

    def idle(self, id, host, idle="yes"):
        yield e.RunIdle(int(id), self.cluster.jobs[int(id)].runs, host, idle == "yes")

    def busy(self, host, *gpus):
        yield e.GpusBusy(host, tuple(map(int, gpus)))

    def show(self, host):
        known, empty_by = self.cluster.hosts[host], self.cluster.empty_by(host, self.now)
        parts = known.reason, empty_by and f"empty by {_clock(empty_by)}"
        self.told.append(
            ", ".join([f"{host} is {self.cluster.host_state(host)}", *filter(None, parts)])
        )

    def silent(self, host):
        yield e.HostSilent(host)

    def join(self, host):
        yield e.HostJoined(self.specs[host])

    def hang(self, id):
        """Its run will not leave when told."""
        self.hung.add(int(id))

    def outage(self):
        """The scheduler was down from the line before until this one."""

    def why(self, id):
        self._tell_why(Explainer(self.cluster, self.now).why(self.cluster.jobs[int(id)]))

    def dry_run(self, **terms):
        self._tell_why(Explainer(self.cluster, self.now).what_if(_request(_values(terms))))

    def _tell_why(self, why):
        self.told.append(why.reason)
        self.told += [f"it starts by {_clock(why.start_by * SECOND)}"] if why.start_by else []
        self.told += [f"it is number {why.place_in_line} in line"] if why.place_in_line else []
        self.told += why.sooner

    def _departures(self):
        for job in self.cluster.live.values():
            if job.run and job.run.notice is not None and job.id not in self.hung:
                yield job.run.notice + job.grace, job, Ending.STOPPED
            elif job.run and job.run.notice is None and self.work[job.id]:
                yield job.run.start + self.work[job.id], job, Ending.EXITED

    def _next_due(self):
        times = [time for time, *_ in self._departures()]
        return min([*times, float("inf") if self.wake_at is None else self.wake_at])

    def _step(self, now, events, new_leader=False):
        exits = [
            e.RunExited(job.id, job.runs, host, ending, 0)
            for time, job, ending in self._departures()
            for host in job.run.hosts
            if time <= now and host not in job.run.left
        ]
        self.now, events = now, exits + events
        verdict = decide(self.cluster, now, events, new_leader)
        assert len(verdict.answers) == len(events), "too much for one step"
        self.wake_at = verdict.wake_at
        for decision in (*(each for answer in verdict.answers for each in answer), *verdict.cycle):
            apply(self.replica, decision, now)
            is_start = isinstance(decision, (d.Place, d.Reserve))
            if not (is_start and decision.job in self.quiet) and (words := _words(decision)):
                self.told.append(words if now == self.line_time else f"({_clock(now)}) {words}")


def _words(decision):
    match decision:
        case d.Place():
            what = f"place {decision.job} on {_hosts(decision)}"
        case d.Reserve():
            what = f"reserve {_hosts(decision)} for {decision.job} by {_clock(decision.start_by)}"
        case d.Finish():
            what = f"{decision.job} {decision.state}"
        case d.Preempt() | d.Stop() | d.Unreserve() | d.Defer() | d.Hold() | d.Demote() | d.Blame():
            what = f"{type(decision).__name__.lower()} {decision.job}"
        case d.Drain() | d.Undrain() | d.Repair() | d.Condemn():
            what = f"{type(decision).__name__.lower()} {decision.host}"
        case d.CallPerson():
            what = "call a person"
        case d.Requeue():
            return f"requeue {decision.job}"
        case d.Refuse():
            what = "refuse"
        case d.Admit() if decision.reason != "admitted":
            what = f"admit {decision.job}"
        case _:
            return None
    return f"{what}: {decision.reason}"


def _hosts(decision):
    return " ".join(member.host for member in decision.members)


def _time(clock):
    parts = zip(map(int, clock.split(":")), (HOUR, MINUTE, SECOND), strict=False)
    return sum(count * unit for count, unit in parts)


def _clock(time):
    minutes, seconds = divmod(round(time / SECOND), 60)
    return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")


def _range(ids):
    first, _, last = ids.partition("-")
    return range(int(first), int(last or first) + 1)


def _values(terms):
    def value(name, text):
        if name in DURATIONS:
            return parse_duration(text)
        return int(text) if text.isdigit() else {"yes": True, "no": False}.get(text, text)

    return {name: value(name, text) for name, text in terms.items()}


def _request(terms):
    return JobRequest(**{"user": f"{terms.get('budget', 'some')}-user"} | terms)
