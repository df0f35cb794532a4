"""The entries of the chronicle. Amounts of demand are thousandths of a GPU."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

import msgspec

from tenure.projections.accounting.gpu_time import protection_of
from tenure.projections.runs import RunSummary
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.decisions import Condemn, Undrain
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Outcome
from tenure.schemas.steps import Step
from tenure.schemas.units import DAY, Millis, Parts


class Owner(NamedTuple):
    pool: str
    budget: str
    user: str


class DemandChange(msgspec.Struct, gc=False):
    """How a step changed an owner's `Demand`, and its runs that ended in the step.

    The protection that they `declared` and `used` is in GPU-milliseconds.
    """

    asked: Parts = 0
    held: Parts = 0
    asked_free: Parts = 0
    held_free: Parts = 0
    runs: int = 0
    preemptions: int = 0
    declared: int = 0
    used: int = 0


class GpuCount(NamedTuple):
    owned: int = 0
    healthy: int = 0


class FirstWait(Frozen, frozen=True):
    """A job has asked for its first run `since` then. `waited` is null until it has got one."""

    owner: Owner
    gpus: float
    min_runtime: Millis
    since: Millis
    waited: Millis | None


class RepairEnd(StrEnum):
    WITHOUT_PERSON = "without_person"
    WITH_PERSON = "with_person"
    BROKEN = "broken"


class StepEntries(NamedTuple):
    """What one step changed. The first of each day has an `opening`: all demand before it."""

    step: int
    time: Millis
    opening: dict[Owner, DemandChange]
    shifts: dict[Owner, DemandChange]
    supply: dict[str, GpuCount]  # by pool
    shares: dict[tuple[str, str], float]  # by pool and budget
    waits: dict[int, FirstWait]  # by job
    repairs: list[tuple[str, RepairEnd]]  # with the pool


# MERGED: Tells what reports need of each step: demand, supply, shares, waits and repairs.
# MERGED:
# MERGED: A page rests on the cluster before and after its step alone. So a fold that starts from a
# MERGED: snapshot makes the same pages as one from the first step.

_NO_CHANGE = DemandChange()


class _JobDemand(NamedTuple):
    owner: Owner
    is_budgeted: bool
    asked: Parts
    held: Parts


class EntryRecorder:
    """Give it each step that the cluster folds from now on."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._day = cluster.time // DAY
        self._claims = {id: claim for id, job in cluster.live.items() if (claim := _claim_of(job))}
        self._hosts: dict[str, tuple[str, GpuCount]] = {}
        self._supply: dict[str, GpuCount] = defaultdict(GpuCount)
        self._shares: dict[tuple[str, str], float] = {}
        self._shared_out: object = None  # what `_shares` rests on
        self._recount(cluster.hosts)
        if (
            cluster.decisions_at_time
        ):  # Before any decision, no page has told of the default shares.
            self._reshare()

    def fold(
        self, step: Step, jobs: Mapping[int, Job], hosts: Collection[str], runs: list[RunSummary]
    ) -> StepEntries:
        """`jobs`, `hosts` and `runs` are those that the step may have changed."""
        ended = [run for run in runs if run.end is not None]
        left = (m.host for run in ended for m in run.members if not self._is_ready(m.host))
        return StepEntries(
            step.number,
            step.time,
            opening=self._opening(),
            shifts=self._shifts(jobs, ended),
            supply=self._recount({*hosts, *left}),
            shares=self._reshare() if self._cluster.burst else {},
            waits={job.id: wait for job in jobs.values() if (wait := _wait_of(job, step))},
            repairs=list(self._repairs(step)) if hosts else [],
        )

    def _opening(self) -> dict[Owner, DemandChange]:
        levels: dict[Owner, DemandChange] = defaultdict(DemandChange)
        if self._day != self._cluster.time // DAY:
            self._day = self._cluster.time // DAY
            for claim in self._claims.values():
                _count(levels, claim, 1)
        return levels

    def _shifts(
        self, jobs: Mapping[int, Job], ended: list[RunSummary]
    ) -> dict[Owner, DemandChange]:
        shifts: dict[Owner, DemandChange] = defaultdict(DemandChange)
        for run in ended:
            job = jobs[run.job]
            if job.request.gpus:
                before = self._claims.get(job.id)
                _count_end(shifts[before.owner if before else _owner_of(job)], run)
        for job in jobs.values():
            if before := self._claims.pop(job.id, None):
                _count(shifts, before, -1)
            if after := _claim_of(job):
                self._claims[job.id] = after
                _count(shifts, after, 1)
        return {owner: shift for owner, shift in shifts.items() if shift != _NO_CHANGE}

    def _recount(self, hosts: Iterable[str]) -> dict[str, GpuCount]:
        """Gives the pools whose GPUs these hosts have changed."""
        before: dict[str, GpuCount] = {}
        for name in hosts:
            old, new = self._hosts.pop(name, None), self._gpus_of(name)
            if new:
                self._hosts[name] = new
            if old != new:
                self._resupply(old, -1, before)
                self._resupply(new, 1, before)
        return {pool: self._supply[pool] for pool in before if self._supply[pool] != before[pool]}

    def _resupply(
        self, host: tuple[str, GpuCount] | None, sign: int, before: dict[str, GpuCount]
    ) -> None:
        if host:
            pool, gpus = host
            owned, healthy = self._supply[pool]
            before.setdefault(pool, self._supply[pool])
            self._supply[pool] = GpuCount(owned + sign * gpus.owned, healthy + sign * gpus.healthy)

    def _is_ready(self, name: str) -> bool:
        return name in self._cluster.hosts and self._cluster.hosts[name].ready

    def _gpus_of(self, name: str) -> tuple[str, GpuCount] | None:
        """A host that is being emptied serves until it is empty, so no more is held than serves."""
        if (host := self._cluster.hosts.get(name)) is None:
            return None
        serves = host.ready or self._cluster.running_on(name)
        return host.spec.pool, GpuCount(host.spec.gpus, host.spec.gpus if serves else 0)

    def _reshare(self) -> dict[tuple[str, str], float]:
        """Gives the shares that have changed. That of a budget that is gone is 0."""
        cluster, before = self._cluster, self._shares
        if self._shared_out == (grounds := (cluster.config, len(cluster.pools))):
            return {}
        self._shared_out = grounds
        self._shares = {
            (pool.name, name): float(account.share)
            for pool in cluster.pools.values()
            for name, account in pool.ledger.accounts.items()
            if pool.unit is Unit.GPU and name != ROOT
        }
        now = dict.fromkeys(before, 0.0) | self._shares
        return {key: share for key, share in now.items() if share != before.get(key, 0.0)}

    def _repairs(self, step: Step) -> Iterator[tuple[str, RepairEnd]]:
        """The cycle gives back a host that passes its checks. A person gives back a broken one."""
        hosts = self._cluster.hosts
        for decision in step.decisions():
            match decision:
                case Condemn(name) if name in hosts:
                    yield hosts[name].spec.pool, RepairEnd.BROKEN
                case Undrain(name, cause=Cause.FAULT) if name in hosts:
                    alone = decision in step.cycle and not hosts[name].is_held_by_operator
                    end = RepairEnd.WITHOUT_PERSON if alone else RepairEnd.WITH_PERSON
                    yield hosts[name].spec.pool, end


def _owner_of(job: Job) -> Owner:
    return Owner(job.pool, job.budget, job.request.user)


def _asks(job: Job) -> bool:
    """One that is held, deferred or behind a gate could not use a GPU if it got one."""
    if not job.request.gpus or job.ended is not None:
        return False
    return bool(job.run or job.reservation or job.is_in_queue)


def _claim_of(job: Job) -> _JobDemand | None:
    if not _asks(job):
        return None
    return _JobDemand(_owner_of(job), job.min_runtime > 0, job.parts, job.parts if job.run else 0)


def _count(shifts: dict[Owner, DemandChange], claim: _JobDemand, sign: int) -> None:
    shift = shifts[claim.owner]
    if claim.is_budgeted:
        shift.asked += sign * claim.asked
        shift.held += sign * claim.held
    else:
        shift.asked_free += sign * claim.asked
        shift.held_free += sign * claim.held


def _count_end(shift: DemandChange, run: RunSummary) -> None:
    assert run.end is not None
    protection = protection_of(run.members, run.protected_until - run.start, run.end - run.start)
    shift.runs += 1
    shift.preemptions += run.outcome is Outcome.PREEMPTED
    shift.declared += protection.declared
    shift.used += protection.used


def _wait_of(job: Job, step: Step) -> FirstWait | None:
    starts = job.runs == 1 and job.run is not None and job.run.start == step.time
    if not (_asks(job) and (starts or not job.runs)):
        return None
    waited = step.time - job.queued_since if starts else None
    return FirstWait(_owner_of(job), job.gpus, job.min_runtime, job.queued_since, waited)
