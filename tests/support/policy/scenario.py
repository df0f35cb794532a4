"""Plays a text scenario through the core, and writes it out again with what was decided.

    hosts 1x8; budgets a=1 b=1                  hosts are h-1, h-2...; `policy grace=1m` may follow
    0:00  submit 1 budget=a gpus=8 min_runtime=1h
       -> place 1 on h-1: ...                   a decision; `(0:35)` if made before the line's time
    1:00                                        only lets time pass

A run goes on until `exit`, or for the `work=` of its job. Told to stop, it takes its whole grace,
or is dumped at once if it may be. A job saves its work, unless it has `saves_work=no`.
Commands on one line, with `;` between, arrive in one step. Each is a method of `ScenarioPlayer`.
"""

import re

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.snapshot_state import snapshot_state_of
from tenure.projections.state.transitions import apply
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.causes import CauseChain, HostReported, WorkCause
from tenure.schemas.config.changes import BudgetChange, Person, Verb
from tenure.schemas.config.cluster import Budget, Caps, Config, JobSettings, Policy, QueueOrder
from tenure.schemas.config.health import COMMAND_LISTS, Health, Usage
from tenure.schemas.config.pools import Tier, Weight
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import Ending, Milestones, Suspend, SuspendedImage
from tenure.schemas.quiet import Quiet, Stall
from tenure.schemas.units import SECOND, format_duration, parse_duration
from tenure.schemas.usage import PastUse
from tenure.services.policy.core import decide
from tenure.services.policy.explain.explainer import Explainer
from tests.support.policy.scenario_terms import (
    WEBHOOK,
    listed,
    range_of,
    request_of,
    spec_of,
    time_of,
    values,
)

ARROW = "   -> "


def play(text):
    stage, lines = ScenarioPlayer(), []
    for line in text.splitlines():
        if not line.startswith(ARROW):
            lines.append(line)
            if line and not line.startswith("#"):
                lines += [ARROW + told for told in stage.play(line)]
    assert snapshot_state_of(stage.replica) == snapshot_state_of(stage.cluster), (
        "a replay ends elsewhere"
    )
    return "\n".join(lines) + "\n"


class ScenarioPlayer:
    def __init__(self):
        self.cluster, self.replica = Cluster(), Cluster()
        self.config, self.specs = Config((), Policy(), jobs=JobSettings(webhooks=(WEBHOOK,))), {}
        self.now = self.line_time = 0
        self.wake_at = None
        self.work, self.hung, self.quiet = {}, set(), set()
        self.told, self.in_detail = [], False

    def play(self, line):
        time, commands = re.fullmatch(r"([\d:]*)\s*(.*)", line).groups()
        self.told, is_new_leader = [], commands.startswith("outage")
        if time:
            self.line_time = time_of(time)
        while not is_new_leader and (due := self._next_due()) <= self.line_time:
            self._step(due, [])
        self.now, events = self.line_time, []
        for name, *words in map(str.split, filter(None, commands.split(";"))):
            terms = dict(word.split("=") for word in words if "=" in word)
            events += getattr(self, name)(*(w for w in words if "=" not in w), **terms) or []
        if events or is_new_leader:
            self._step(self.now, events, is_new_leader)
        return self.told if time else []

    def hosts(self, *groups, **terms):
        for count, gpus in (map(int, group.split("x")) for group in groups):
            for _ in range(count):
                spec = spec_of(f"h-{len(self.specs) + 1}", gpus, **terms)
                self.specs[spec.name] = spec
                yield e.HostJoined(spec)

    def budgets(self, **weights):
        budgets = tuple(Budget(name, float(weight)) for name, weight in weights.items())
        self.config = replace(self.config, budgets=budgets)
        yield e.ConfigChanged(self.config, "manager")

    def policy(self, **terms):
        self.config = replace(self.config, policy=Policy(**values(terms)))
        yield e.ConfigChanged(self.config, "manager")

    def health(self, **terms):
        commands = {k: tuple(filter(None, listed(terms[k]))) for k in terms if k in COMMAND_LISTS}
        health = Health(**values(terms) | commands)
        self.config = replace(self.config, health=health)
        yield e.ConfigChanged(self.config, "manager")

    def usage(self, **terms):
        self.config = replace(self.config, usage=Usage(**values(terms)))
        yield e.ConfigChanged(self.config, "manager")

    def budget(self, name, order=None, **caps):
        terms = {"order": order and QueueOrder(order), "caps": Caps(**values(caps))}
        budgets = (replace(b, **terms) if b.name == name else b for b in self.config.budgets)
        self.config = replace(self.config, budgets=tuple(budgets))
        yield e.ConfigChanged(self.config, "manager")

    def manage(self, verb, budget, weight=None, to="", start=None, until=None):
        change = BudgetChange(Verb(verb), budget, weight and float(weight), to=to)
        times = (clock and time_of(clock) for clock in (start, until))
        yield e.BudgetChanged(change, "manager", "", *times)

    def shares(self):
        accounts = list(self.cluster.pools["default", "GPU"].ledger.accounts.values())[1:]
        self.told.append(
            ", ".join(f"{a.name} {float(a.share):.0%} holds {a.held:g}" for a in accounts)
        )

    def pool(self, name, weights="", shrink_order="", spending_cap=None, **terms):
        pairs = (each.split("=") for each in listed(weights) if each)
        terms = values(terms) | {"weights": tuple(Weight(b, float(w)) for b, w in pairs)}
        terms["shrink_order"] = tuple(filter(None, listed(shrink_order)))
        return self._set_pool(name, spending_cap=spending_cap and float(spending_cap), **terms)

    def tier(self, pool, name, gpus="8", price="0", **terms):
        tier = Tier(name, spec_of("", int(gpus), pool=pool), price=float(price), **values(terms))
        return self._set_pool(pool, tiers=(*self.config.pool(pool).tiers, tier))

    def _set_pool(self, name, **terms):
        others = tuple(pool for pool in self.config.pools if pool.name != name)
        self.config = replace(
            self.config, pools=(*others, replace(self.config.pool(name), **terms))
        )
        yield e.ConfigChanged(self.config, "manager")

    def provide(self, fault="", joining="yes", **unlike):
        """The provider answers every order. Its hosts may be `unlike` their tier."""
        for order in self.cluster.fleet.orders.values():
            yield e.OrderCarriedOut(order.number, fault)
            if isinstance(order, d.Grow) and not fault:
                spec = replace(self.config.pool(order.pool).tier(order.tier).host, **values(unlike))
                self.specs |= {name: replace(spec, name=name) for name in order.hosts}
                yield from (e.HostJoined(self.specs[n]) for n in order.hosts if joining == "yes")

    def reclaim(self, host, grace):
        yield e.ReclaimNoticed(host, parse_duration(grace))

    def seed(self, budget, gpus):
        """It held that many all last week."""
        use = PastUse(budget, f"{budget}-user", (3600 * int(gpus),) * 168)
        yield e.UsageSeeded("default", (use,), "admin")

    def details(self):
        """From now on, placements show their GPUs."""
        self.in_detail = True

    def hold(self, id):
        yield e.HoldRequested(int(id), "owner")

    def requeue(self, id):
        yield e.RequeueRequested(int(id), self.cluster.jobs[int(id)].runs, "owner")

    def change(self, id, **terms):
        terms = values(terms) | ({"pools": listed(terms["pools"])} if "pools" in terms else {})
        request = replace(self.cluster.jobs[int(id)].request, **terms)
        limit, suspend = request.time_limit or None, Suspend(request.suspend)
        request = replace(request, time_limit=limit, suspend=suspend)
        yield e.ChangeRequested(int(id), request, "owner")

    def wait(self, id, limit="0", **terms):
        """It is to wait for these instead."""
        asked = request_of(terms)
        yield e.WaitChangeRequested(int(id), "owner", asked.after, asked.begin, int(limit))

    def leader_done(self, id, host):
        """Its leader has exited with 0 there, and other roles go on."""
        reached = Milestones(leader_succeeded=True)
        yield e.MilestonesReached(int(id), self.cluster.jobs[int(id)].runs, host, reached)

    def cpu_shares(self):
        accounts = list(self.cluster.pools["default", "CPU"].ledger.accounts.values())[1:]
        self.told.append(", ".join(f"{a.name} holds {a.held:g} CPUs" for a in accounts))

    def terms(self, id):
        job = self.cluster.jobs[int(id)]
        if len(self.cluster.pools_for(job.request.gpus)) > 1:
            grace = format_duration(job.grace)
            self.told.append(
                f"job {id} may run in {' or '.join(job.pools)}, with a grace of {grace}"
            )
        lane = ", and may use the debug lane" if job.debug else ""
        self.told.append(
            f"job {id} has {_durations(job.min_runtime, job.request.time_limit)}{lane}"
        )

    def submit(self, ids, **terms):
        """`ids` is the id, or range of ids, that the jobs should get."""
        work = values(terms).get("work")
        request = request_of({name: terms[name] for name in terms if name != "work"})
        self.work.update(dict.fromkeys(range_of(ids), work))
        return [e.JobSubmitted(request)] * (1 if request.array else len(range_of(ids)))

    def background(self, ids, **terms):
        """As `submit`, but their placements and promises are left out of the text."""
        self.quiet.update(range_of(ids))
        return self.submit(ids, **terms)

    def cancel(self, id):
        yield e.CancelRequested(int(id), "owner")

    def exit(self, ids, host=None, code="0", run=None, ending="exited", **found):
        for job in (self.cluster.jobs[id] for id in range_of(ids)):
            for name in [host] if host else job.run.hosts:
                number = int(run or job.runs)
                exit_code = None if code == "none" else int(code)
                yield e.RunExited(
                    job.id, number, name, Ending[ending.upper()], exit_code, **values(found)
                )

    def drain(self, host):
        yield e.DrainRequested(host, "operator")

    def undrain(self, host):
        yield e.UndrainRequested(host, "operator")

    def remove(self, host):
        yield e.RemovalRequested(host, "operator")

    def maintenance(self, host, by, until=None):
        yield e.MaintenanceRequested(host, "operator", time_of(by), until and time_of(until))

    def release(self, id):
        yield e.ReleaseRequested(int(id), "operator")

    def check(self, host, condition, repairs=None, site=None):
        """`site` is the number of the site's check that fails. With none, a built-in one does."""
        repairs = int(repairs or self.cluster.hosts[host].repairs)
        yield e.HostChecked(host, Condition(condition), repairs, "", (int(site),) if site else ())

    def repaired(self, host, condition):
        yield e.RepairEnded(host, self.cluster.hosts[host].repairs, Condition(condition))

    def interrupted(self, host):
        yield e.CheckEnded(host, self.cluster.hosts[host].check.number, False, interrupted=True)

    def results(self, *hosts, bad=""):
        """These hosts, or all, end their idle checks. One fails with a `bad` host, or `all`."""
        for name in hosts or self.cluster.hosts:
            host = self.cluster.hosts[name]
            if (check := host.check) and not host.has_passed_its_part:
                involved = {"all", name, check.pairing and check.pairing.peer}
                is_stopped = not hosts and check.pairing and check.pairing.rank
                if involved.isdisjoint(listed(bad)):
                    yield e.CheckEnded(name, check.number, True)
                elif not is_stopped:
                    yield e.CheckEnded(name, check.number, False)

    def idle(self, id, host, idle="yes"):
        yield e.RunIdle(int(id), self.cluster.jobs[int(id)].runs, host, idle == "yes")

    def signs(self, id, *hosts, stall="none", silent="0", pause=None, gpus="", resting="no"):
        """Each host reports these signs of a hang, and no others."""
        times = parse_duration(silent), pause and parse_duration(pause)
        idle_gpus = tuple(map(int, filter(None, gpus.split(","))))
        quiet = Quiet(Stall(stall), *times, idle_gpus, resting == "yes")
        for host in hosts:
            yield e.RunQuiet(int(id), self.cluster.jobs[int(id)].runs, host, quiet)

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

    def join(self, host, condition="well", gpus=None, **terms):
        """With `gpus` it is new, or has changed."""
        if gpus:
            self.specs[host] = spec_of(host, int(gpus), **terms)
        yield e.HostJoined(self.specs[host], Condition(condition))

    def person(self, name, budgets="", account=""):
        person = Person(name, account, tuple(filter(None, listed(budgets))))
        yield e.PeopleChanged((person,), "admin")

    def hang(self, id):
        """Its run will not leave when told."""
        self.hung.add(int(id))

    def outage(self):
        """The scheduler was down from the line before until this one."""

    def why(self, id):
        self._tell_why(Explainer(self.cluster, self.now).why(self.cluster.jobs[int(id)]))

    def dry_run(self, **terms):
        self._tell_why(Explainer(self.cluster, self.now).what_if(request_of(terms)))

    def _tell_why(self, why):
        self.told.append(why.reason)
        self.told += [f"it starts by {_clock(why.start_by * SECOND)}"] if why.start_by else []
        self.told += [f"it is number {why.place_in_line} in line"] if why.place_in_line else []
        self.told += why.sooner

    def _departures(self):
        for job in self.cluster.live.values():
            if job.run and job.run.notice is not None and job.id not in self.hung:
                yield (
                    job.run.notice + (SECOND if job.run.dump_time else job.grace),
                    job,
                    Ending.STOPPED,
                )
            elif job.run and job.run.notice is None and self.work[job.id]:
                yield job.run.start + self.work[job.id], job, Ending.EXITED

    def _exit_of(self, job, host, ending):
        is_dumped = job.run.dump_time and ending is Ending.STOPPED
        image = SuspendedImage(job.runs, "", self.specs[host].suspend_kind) if is_dumped else None
        found = {"image": image, "was_restored": bool(job.run.image), "wrote_nothing": True}
        return e.RunExited(job.id, job.runs, host, ending, 0, **found)

    def _next_due(self):
        times = [time for time, *_ in self._departures()]
        return min([*times, float("inf") if self.wake_at is None else self.wake_at])

    def _step(self, now, events, new_leader=False):
        exits = [
            self._exit_of(job, host, ending)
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
            if not (is_start and decision.job in self.quiet) and (
                words := _words(decision, self.in_detail)
            ):
                self.told.append(words if now == self.line_time else f"({_clock(now)}) {words}")


def _words(decision, in_detail):
    match decision:
        case d.Place():
            what = f"place {decision.job} on {_hosts(decision, in_detail)}"
            what += f", fencing off {' '.join(decision.lost_on)}" if decision.lost_on else ""
            what += f", restoring run {decision.image.run}" if decision.image else ""
        case d.Reserve():
            hosts, by = _hosts(decision, in_detail), _clock(decision.start_by)
            what = f"reserve {hosts} for {decision.job} by {by}"
        case d.Finish():
            what = f"{decision.job} {decision.state}"
        case d.Preempt() | d.Stop() | d.Unreserve() | d.Defer() | d.Hold() | d.Demote() | d.Blame():
            what = f"{type(decision).__name__.lower()} {decision.job}"
        case d.Drain() | d.Undrain() | d.Repair() | d.Condemn():
            what = f"{type(decision).__name__.lower()} {decision.host}"
        case d.BeginCheck() if not (decision.pairing and decision.pairing.rank):
            return f"{decision.host} {decision.reason}"
        case d.EndCheck(outcome=d.CheckOutcome.PASSED):
            return f"{decision.host} {decision.reason}"
        case d.EndCheck() if decision.outcome is not d.CheckOutcome.PART_PASSED:
            what = f"{decision.host} {decision.outcome.replace('_', ' ')}"
        case d.NoteFailures():
            what = f"note {decision.host}"
        case d.ConfirmGone():
            what = f"confirm run {decision.run} of {decision.job} gone from {decision.host}"
        case d.ChangeBudget(change):
            return f"{change.verb} {change.budget} {change.to}".strip()
        case d.BeginChange() | d.EndChange():
            what = f"change {decision.number}"
        case d.ChangeWait():
            what = f"{'recall' if decision.recalls else 'amend'} {decision.job}"
        case d.Amend():
            what = f"amend {decision.job}"
        case d.Extend():
            return (
                f"extend {decision.job} to {_durations(decision.min_runtime, decision.time_limit)}"
            )
        case d.Grow():
            what = f"grow {' '.join(decision.hosts)}"
        case d.Shrink():
            what = f"shrink {decision.host}"
        case d.NoteQuiet() if not isinstance(decision.why, HostReported):
            what = f"note {decision.job} on {decision.host}"
        case d.TellOwner():
            return f"tell the owner of {decision.job}: {decision.news}"
        case d.CallPerson():
            what = "call a person"
        case d.DropImage():
            what = f"drop the image of {decision.job}"
        case d.Requeue() if isinstance(decision.why, CauseChain) and isinstance(
            decision.why.causes[-1], WorkCause
        ):
            return f"requeue {decision.job}: {decision.why.causes[-1]}"
        case d.Requeue():
            avoid = f", avoiding {' '.join(decision.avoid)}" if decision.avoid else ""
            return f"requeue {decision.job}{avoid}"
        case d.Refuse():
            what = "refuse"
        case d.Admit() if decision.reason != "admitted":
            what = f"admit {decision.job}"
        case _:
            return None
    return f"{what}: {decision.reason}"


def _durations(min_runtime, limit):
    time_limit = f"a limit of {format_duration(limit)}" if limit else "no limit"
    return f"a minimum runtime of {format_duration(min_runtime)} and {time_limit}"


def _hosts(decision, in_detail):
    def gpus(member):
        if member.roles:
            parts = (" ".join((each.role, *map(str, each.gpus))) for each in member.roles)
            return f"[{', '.join(parts)}]"
        return f"[{','.join(map(str, member.gpus))}]" if in_detail and member.gpus else ""

    return " ".join(member.host + gpus(member) for member in decision.members)


def _clock(time):
    minutes, seconds = divmod(round(time / SECOND), 60)
    return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
