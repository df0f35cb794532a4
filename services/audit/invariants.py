"""The rules that every journal must keep, whichever policy wrote it.

This is a second opinion. It tracks hosts and jobs by itself, from the decisions alone, and shares
no code with the state's folds or the policy, so that one mistake cannot pass in both places.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import assert_never

from msgspec.structs import astuple

from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import Config
from tenure.schemas.errors import TenureError
from tenure.schemas.hosts import Cause, Condition, HostSpec
from tenure.schemas.jobs import Member, Outcome, SuspendedImage
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP
from tenure.schemas.steps import Step
from tenure.schemas.units import WHOLE, Millis, format_duration
from tenure.schemas.wording import plural

# No rule depends on these decisions. A new kind of decision needs a rule, or a place here.
_Unchecked = (
    (d.Refuse | d.NoteIdle | d.Demote | d.Blame | d.Condemn | d.AvoidGpus | d.PlanMaintenance)
    | (d.LoseRun | d.ConfirmGone | d.NoteLaunches | d.NoteFailures | d.NoteQuiet | d.NoteMilestones)
    | (d.Call | d.EndCall | d.AboutTier | d.AboutConfig | d.SeedUsage | d.AboutToken)
)
_LETS_A_HOST_WORK = (d.CheckOutcome.PASSED, d.CheckOutcome.IGNORED, d.CheckOutcome.SKIPPED)
_KEEPS_A_HOST_OUT = (d.CheckOutcome.FAILED, d.CheckOutcome.AT_FAULT)


class BrokenRule(TenureError):
    def __init__(self, step: int, fault: str) -> None:
        super().__init__(f"step {step} of the journal breaks a rule: {fault}")
        self.step = step


@dataclass(slots=True)
class _TrackedJob:
    gpus: int
    min_runtime: Millis
    waits_for_jobs: bool
    pools: tuple[str, ...]
    gpus_by_role: dict[str, int]
    runs: int = 0
    members: tuple[Member, ...] = ()  # empty unless it runs
    start: Millis = 0
    protected_until: Millis = 0
    is_stopping: bool = False
    left: tuple[str, ...] = ()
    image: SuspendedImage | None = None  # that its next run may restore


class Bookings:
    """How much of each GPU, CPU, device and memory each job holds on each host."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str], dict[int, int]] = {}  # by ("GPU 3", host), then by job
        self._booked: dict[tuple[int, str], list[str]] = {}  # by job and host

    def is_in_use(self, host: str) -> bool:
        return any(name == host for _, name in self._held)

    @staticmethod
    def find_missing(job: int, member: Member, host: HostSpec) -> str | None:
        """The fault, if the job gets a GPU, CPU or device that the host does not have."""
        slots = host.supply(with_gpus=False).cpus
        counts = ("GPU", member.gpus, host.gpus), ("CPU", member.cpus, slots)
        for kind, indices, count in (*counts, ("device", member.devices, len(host.devices))):
            for index in indices:
                if not 0 <= index < count:
                    return f"job {job} gets {kind} {index} of {host.name}, which has {count}"
        return None

    def book(self, job: int, member: Member, host: HostSpec) -> str | None:
        """Record what the job gets. Returns the fault, if that overbooks anything."""
        fault = None
        for what, amount, most in _amounts(member, host):
            holders = self._held.setdefault((what, host.name), {})
            if most and sum(holders.values()) + amount > most and not fault:
                if amount == most and holders:
                    fault = f"job {job} gets {what} of {host.name}, which job {min(holders)} holds"
                else:
                    fault = f"job {job} gets more than is left of {what} of {host.name}"
            holders[job] = holders.get(job, 0) + amount
            self._booked.setdefault((job, host.name), []).append(what)
        return fault

    def free(self, job: int, host: str) -> None:
        for what in set(self._booked.pop((job, host))):
            del self._held[what, host][job]
            if not self._held[what, host]:
                del self._held[what, host]


def _amounts(member: Member, host: HostSpec) -> Iterator[tuple[str, int, int]]:
    """Each resource that it uses: its name, the amount, and the capacity, or 0 if unknown."""
    if member.roles:
        for _, gpus, cpus, *amounts in map(astuple, member.roles):
            yield from _amounts(Member(member.host, gpus, cpus, WHOLE, *amounts), host)
        return
    yield from ((f"GPU {index}", member.gpu_part, WHOLE) for index in member.gpus)
    yield from ((f"CPU {index}", 1, 1) for index in member.cpus)
    yield from ((f"device {index}", 1, 1) for index in member.devices)
    supply, whose = host.supply(bool(member.gpus)), "with" if member.gpus else "without"
    has_whole_gpus = member.gpus and member.gpu_part == WHOLE
    if has_whole_gpus and (
        member.millicpus > supply.cpus * WHOLE or member.memory_mib > supply.memory_mib
    ):
        # It takes the host, so it books both supplies in full, and leaves nothing for another run.
        yield "the CPUs", member.millicpus, host.cpus * WHOLE
        yield "the memory", member.memory_mib, host.memory_mib
        for whose, (cpus, memory) in (("with", supply), ("without", host.supply(False))):
            yield f"the CPUs for jobs {whose} GPUs", cpus * WHOLE, cpus * WHOLE
            yield f"the memory for jobs {whose} GPUs", memory, memory
        return
    yield f"the CPUs for jobs {whose} GPUs", member.millicpus, supply.cpus * WHOLE
    yield f"the memory for jobs {whose} GPUs", member.memory_mib, supply.memory_mib


@dataclass
class Invariants:
    """Must be given every step, from the first on. It remembers only hosts and live jobs."""

    warnings: list[str] = field(default_factory=list)  # known faults of an earlier policy
    _step: int = 0
    _policy_version: int = 0
    _now: Millis = 0
    _last_job: int = 0
    _config: Config = field(default_factory=Config)
    _offsets: dict[tuple[str, str], int] = field(default_factory=dict)  # by log and topic
    _hosts: dict[str, HostSpec] = field(default_factory=dict)
    _lost: set[str] = field(default_factory=set)
    _drains: set[tuple[str, Cause]] = field(default_factory=set)
    _dead: set[str] = field(default_factory=set)
    _checks: dict[str, d.BeginCheck] = field(default_factory=dict)  # under way, by host
    _unproven: dict[str, set[str]] = field(default_factory=dict)  # idle checks owed, by host
    _changed: set[str] = field(default_factory=set)  # hosts that rejoined with other hardware
    _jobs: dict[int, _TrackedJob] = field(default_factory=dict)
    _bookings: Bookings = field(default_factory=Bookings)
    _promises: dict[int, Millis] = field(default_factory=dict)
    _unsettled: set[int] = field(default_factory=set)  # jobs whose run ended in this step

    def check(self, step: Step) -> None:
        """Raise `BrokenRule` for the first rule that this step breaks."""
        self._step, self._policy_version = step.number, step.policy_version
        if step.time < self._now:
            raise self._broken(f"time goes back by {format_duration(self._now - step.time)}")
        self._now = step.time
        self._check_intakes(step)
        decisions = list(step.decisions())
        for decision in decisions:
            self._check_decision(decision)
        if self._unsettled:
            job = min(self._unsettled)
            raise self._broken(f"job {job} is released, but not requeued, deferred or finished")
        # A full step leaves work for the next, and so does one whose cycle was refused.
        refusals = (each.refusal for each in step.cycle if isinstance(each, d.Refuse))
        was_refused = d.Refusal.FAULT in refusals
        if len(decisions) < MAX_DECISIONS_PER_STEP and not was_refused:
            self._check_promises()

    def _check_intakes(self, step: Step) -> None:
        for intake in step.intakes:
            event = f"the event at offset {intake.offset} of {intake.topic}"
            if intake.offset <= self._offsets.get((step.log, intake.topic), -1):
                raise self._broken(f"{event} is taken twice, or out of order")
            if not intake.answer:
                raise self._broken(f"{event} gets no answer")
            self._offsets[step.log, intake.topic] = intake.offset

    def _check_promises(self) -> None:
        for job, start_by in self._promises.items():
            if start_by < self._now:
                late = format_duration(self._now - start_by)
                raise self._broken(f"job {job} is {late} past its promised start, and is not told")

    def _check_decision(self, decision: d.Decision) -> None:
        match decision:
            case d.Admit():
                self._admit(decision)
            case d.Amend(terms=terms):
                job = self._waiting(decision)
                job.gpus, job.min_runtime = terms.request.gpus, terms.min_runtime
                job.pools = terms.pools
                self._check_allowed(decision.job, terms.pools, terms.min_runtime, terms.grace)
            case d.Configure():
                self._config, health = decision.config, decision.config.health
                for commands in self._unproven.values():
                    commands.intersection_update(health.idle_checks + health.pair_checks)
            case d.LetIn():
                for job in filter(None, map(self._jobs.get, d.jobs_of(decision))):
                    job.waits_for_jobs = False
            case d.ChangeWait(recalls=recalls):
                for job in filter(None, map(self._jobs.get, d.jobs_of(decision))):
                    job.waits_for_jobs |= recalls and not job.runs
            case d.Reserve():
                self._waiting(decision)
                self._promises[decision.job] = decision.start_by
            case d.Place():
                self._place(decision)
            case d.Extend():
                self._extend(decision)
            case d.Preempt() | d.Stop():
                self._give_notice(decision)
            case d.Leave():
                self._leave(decision)
            case d.EndRun():
                self._end_run(decision)
            case d.Unreserve() | d.Requeue() | d.Defer() | d.Hold() | d.Finish():
                self._end_promise(decision)
            case d.DropImage():
                self._waiting(decision).image = None
            case d.AddHost():
                if decision.host.name not in self._hosts:
                    self._require_checks(decision.host.name)
                if self._hosts.get(decision.host.name, decision.host) != decision.host:
                    self._changed.add(decision.host.name)
                self._hosts[decision.host.name] = decision.host
                self._lost.discard(decision.host.name)
            case d.RemoveHost():
                self._remove(decision.host)
            case d.LoseHost():
                self._lost.add(self._host(decision.host).name)
            case d.Drain():
                self._drains.add((self._host(decision.host).name, decision.cause))
            case d.Undrain():
                self._drains.discard((self._host(decision.host).name, decision.cause))
            case d.NoteHealth(_, Condition.DEAD, ignored=False) | d.EndRepair(_, Condition.DEAD):
                self._dead.add(self._host(decision.host).name)
            case d.NoteHealth() | d.EndRepair():
                self._dead.discard(self._host(decision.host).name)
            case d.Repair():
                self._check_out_of_use(decision.host, Cause.FAULT, "repaired")
                self._require_checks(decision.host)
            case d.BeginCheck():
                self._check_out_of_use(decision.host, Cause.CHECK, "checked")
                self._checks[decision.host] = decision
            case d.EndCheck():
                self._end_check(decision)
            case _:
                if not isinstance(decision, _Unchecked):
                    assert_never(decision)

    def _check_out_of_use(self, name: str, cause: Cause, what: str) -> None:
        is_busy = self._bookings.is_in_use(name) or name in self._checks
        if is_busy or (name, cause) not in self._drains:
            raise self._broken(f"{name} is {what} while it is in use")

    def _require_checks(self, name: str) -> None:
        health = self._config.health
        self._unproven[name] = {*health.idle_checks, *health.pair_checks}

    def _end_check(self, end: d.EndCheck) -> None:
        name, outcome = self._host(end.host).name, end.outcome
        if outcome in (d.CheckOutcome.PASSED, d.CheckOutcome.FAILED) and name not in self._checks:
            raise self._broken(f"{name} has {outcome} {end.check}, which it was not running")
        if outcome is not d.CheckOutcome.PART_PASSED:
            self._checks.pop(name, None)
        for check in self._config.health.all_idle_checks:
            if check.name == end.check and outcome in _LETS_A_HOST_WORK:
                self._unproven[name].discard(check.command)
            elif check.name == end.check and outcome in _KEEPS_A_HOST_OUT:
                self._unproven[name].add(check.command)

    def _remove(self, name: str) -> None:
        if self._bookings.is_in_use(self._host(name).name):
            raise self._broken(f"{name} is removed while it is in use")
        del self._hosts[name], self._unproven[name]
        self._checks.pop(name, None)
        self._drains -= {(name, cause) for cause in Cause}
        self._lost.discard(name)
        self._dead.discard(name)

    def _admit(self, admit: d.Admit) -> None:
        if admit.job <= self._last_job:
            raise self._broken(f"job {admit.job} is admitted after job {self._last_job}")
        request = admit.request
        waits_for_jobs = bool(request.array or request.after or request.begin)
        gpus_by_role = {role.name: role.gpus for role in request.roles}
        self._check_allowed(admit.job, admit.pools, admit.min_runtime, admit.grace)
        for id in d.jobs_of(admit):
            self._jobs[id] = _TrackedJob(
                request.gpus, admit.min_runtime, waits_for_jobs, admit.pools, gpus_by_role
            )
            self._last_job = id

    def _check_allowed(
        self, job: int, pools: tuple[str, ...], min_runtime: Millis, grace: Millis
    ) -> None:
        """A job keeps its terms when a cap is lowered, so they are checked as they are given."""
        for name in pools:
            for what, given, key in (
                ("minimum runtime", min_runtime, "max_min_runtime"),
                ("grace", grace, "grace"),
            ):
                own = getattr(self._config.pool(name), key)
                cap = getattr(self._config.policy, key) if own is None else own
                if given > cap:
                    raise self._broken(
                        f"job {job} gets a {what} of {format_duration(given)} in pool {name}, "
                        f"which allows {format_duration(cap)}"
                    )

    def _place(self, place: d.Place) -> None:
        job = self._waiting(place)
        if place.job in self._unsettled:
            raise self._broken(f"job {place.job} is placed again before it is requeued")
        if job.waits_for_jobs:
            raise self._broken(f"job {place.job} is placed while it waits for other jobs")
        if place.run != job.runs + 1:
            raise self._broken(f"job {place.job} starts run {place.run} after run {job.runs}")
        if place.image not in (None, job.image):
            raise self._broken(f"job {place.job} restores an image that its last run did not leave")
        self._check_shape(place, job.gpus)
        self._check_roles(place, job.gpus_by_role)
        for member in place.members:
            if (pool := self._host(member.host).pool) not in job.pools:
                raise self._broken(
                    f"job {place.job} is placed in {pool}, which is none of its pools"
                )
            self._book(place.job, member)
        job.runs, job.members, job.left = place.run, place.members, ()
        job.start, job.is_stopping = self._now, False
        job.protected_until = self._now + max(job.min_runtime, place.min_runtime)
        self._promises.pop(place.job, None)

    def _check_shape(self, place: d.Place, asked: int) -> None:
        members = place.members
        if (given := sum(len(member.gpus) for member in members)) != asked:
            raise self._broken(f"job {place.job} asked for {plural(asked, 'GPU')} and gets {given}")
        if not members or not all(m.gpus or (m.cpus and (m.roles or not asked)) for m in members):
            raise self._broken(f"job {place.job} is placed with nothing to run on")
        if len({member.host for member in members}) < len(members):
            raise self._broken(f"job {place.job} has two members on one host")

    def _check_roles(self, place: d.Place, asked: dict[str, int]) -> None:
        given: dict[str, int] = {}
        for member in place.members:
            gpus = sorted(index for role in member.roles for index in role.gpus)
            if asked and gpus != list(member.gpus):
                raise self._broken(f"job {place.job} has GPUs on {member.host} that no role has")
            for role in member.roles:
                given[role.role] = given.get(role.role, 0) + len(role.gpus)
        if given != asked:
            raise self._broken(f"job {place.job}'s roles do not get the GPUs that they asked for")

    def _book(self, job: int, member: Member) -> None:
        host, name = self._host(member.host), member.host
        is_drained = self._drains and any((name, cause) in self._drains for cause in Cause)
        if is_drained or name in self._lost or name in self._dead:
            state = "lost" if name in self._lost else "draining" if is_drained else "dead"
            raise self._broken(f"job {job} is placed on {name}, which is {state}")
        if name in self._checks or self._unproven[name]:
            raise self._broken(f"job {job} is placed on {name}, which owes an idle check")
        if fault := self._bookings.find_missing(job, member, host):
            raise self._broken(fault)
        if fault := self._bookings.book(job, member, host):
            if self._policy_version != 1 or not self._has_changed_under_a_gang(name):
                raise self._broken(fault)
            self.warnings.append(
                f"in step {self._step}, {fault}. Policy version 1 did that to a host that came "
                "back changed while a gang was stopping. It needs no repair."
            )

    def _has_changed_under_a_gang(self, host: str) -> bool:
        stopping = (job for job in self._jobs.values() if job.members and host in job.left)
        return host in self._changed and any(stopping)

    def _extend(self, extend: d.Extend) -> None:
        job = self._running(extend)
        if job.is_stopping:
            raise self._broken(f"job {extend.job} is extended after it was told to stop")
        if extend.min_runtime < job.min_runtime:
            raise self._broken(f"job {extend.job} has its minimum runtime cut while it runs")
        if extend.min_runtime and not job.min_runtime:
            raise self._broken(f"job {extend.job} gains protection in an unallocated run")
        job.pools = extend.pools or job.pools
        if extend.min_runtime > job.min_runtime:
            running_in = self._host(job.members[0].host).pool
            self._check_allowed(extend.job, (running_in, *job.pools), extend.min_runtime, 0)
        job.min_runtime, job.protected_until = extend.min_runtime, job.start + extend.min_runtime

    def _give_notice(self, notice: d.Preempt | d.Stop) -> None:
        job = self._running(notice)
        job.is_stopping = True
        if any((member.host, Cause.RECLAIM) in self._drains for member in job.members):
            job.protected_until = min(job.protected_until, self._now)  # A reclaim ends protection.
        if isinstance(notice, d.Preempt) or notice.outcome is Outcome.PREEMPTED:
            self._check_unprotected(notice.job)
        gang = {member.host for member in job.members}
        if {*notice.hosts, *job.left} != gang:
            told, hosts = ", ".join(notice.hosts) or "no host", ", ".join(sorted(gang))
            raise self._broken(f"job {notice.job} is stopped on {told}, but runs on {hosts}")

    def _check_unprotected(self, job: int) -> None:
        if (early := self._jobs[job].protected_until - self._now) > 0:
            raise self._broken(
                f"job {job} is preempted {format_duration(early)} before its minimum runtime ends"
            )

    def _leave(self, leave: d.Leave) -> None:
        job = self._running(leave)
        if leave.host in job.left or all(member.host != leave.host for member in job.members):
            raise self._broken(f"job {leave.job} leaves {leave.host}, where it does not run")
        job.left += (leave.host,)

    def _end_run(self, end: d.EndRun) -> None:
        job = self._running(end)
        if end.outcome is Outcome.PREEMPTED:
            self._check_unprotected(end.job)
        for member in job.members:
            self._bookings.free(end.job, member.host)
        job.members, job.image = (), end.image
        self._unsettled.add(end.job)

    def _end_promise(self, decision: d.Unreserve | d.Requeue | d.Defer | d.Hold | d.Finish) -> None:
        self._waiting(decision)
        self._promises.pop(decision.job, None)
        if not isinstance(decision, d.Unreserve):
            self._unsettled.discard(decision.job)
        if isinstance(decision, d.Finish):
            del self._jobs[decision.job]

    def _waiting(self, decision: d.AboutJob) -> _TrackedJob:
        job = self._live(decision)
        if job.members:
            raise self._broken(f"{_describe(decision)}, whose run {job.runs} is not over")
        return job

    def _running(self, decision: d.AboutRun) -> _TrackedJob:
        job = self._live(decision)
        if not job.members or decision.run != job.runs:
            raise self._broken(f"{_describe(decision)}, whose run {decision.run} is not running")
        return job

    def _live(self, decision: d.AboutJob) -> _TrackedJob:
        if decision.job not in self._jobs:
            raise self._broken(f"{_describe(decision)}, which has ended or was never admitted")
        return self._jobs[decision.job]

    def _host(self, name: str) -> HostSpec:
        if name not in self._hosts:
            raise self._broken(f"host {name!r} has never joined")
        return self._hosts[name]

    def _broken(self, fault: str) -> BrokenRule:
        return BrokenRule(self._step, fault)


def _describe(decision: d.AboutJob) -> str:
    return f"{type(decision).__name__} is decided for job {decision.job}"
