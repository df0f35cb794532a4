"""What reports need of each step: changes of demand, supply, shares and prices; waits; repairs.

A step's entries depend only on the cluster before and after that step. So a processor that starts
from a snapshot records the same entries as one that starts from the first step.
"""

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
from tenure.schemas.decisions import Condemn, DropImage, Undrain
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Outcome, parts_of_run
from tenure.schemas.steps import Step
from tenure.schemas.units import DAY, WHOLE, Millis, Parts


class Owner(NamedTuple):
    """Whom GPU time is charged to."""

    pool: str
    budget: str
    user: str


class DemandChange(msgspec.Struct, gc=False):
    """How a step changed an owner's `Demand`, and totals of the owner's runs that it ended.

    Demand is in thousandths of a GPU. The protection `declared` and `used`, and the work that was
    `lost`, are in GPU-milliseconds. `cpus` and `cpus_free` are the thousandths of CPU slots held
    by jobs and roles that have no GPU.
    """

    asked: Parts = 0
    held: Parts = 0
    asked_free: Parts = 0
    held_free: Parts = 0
    runs: int = 0
    preemptions: int = 0
    declared: int = 0
    used: int = 0
    lost: int = 0
    cpus: Parts = 0
    cpus_free: Parts = 0


class Prices(NamedTuple):
    gpu_hour_price: float = 0.0
    cpu_hour_price: float = 0.0


class GpuCount(NamedTuple):
    owned: int = 0
    healthy: int = 0


class FirstWait(Frozen, frozen=True):
    """A job's wait for its first run, from `since`. `waited` is None while it lasts."""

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
    """What one step changed. A day's first step also has the `opening`: all demand before it."""

    step: int
    time: Millis
    opening: dict[Owner, DemandChange]
    demand: dict[Owner, DemandChange]
    supply: dict[str, GpuCount]  # by pool
    shares: dict[tuple[str, str], float]  # by pool and budget
    waits: dict[int, FirstWait]  # by job
    repairs: list[tuple[str, RepairEnd]]  # each with its pool
    prices: dict[str, Prices]  # by pool


_NO_CHANGE = DemandChange()


class _JobDemand(NamedTuple):
    owner: Owner
    is_budgeted: bool
    asked: Parts
    held: Parts
    cpus: Parts


class EntryRecorder:
    """Makes the entries of a cluster's steps. Call `fold` after each step is applied."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._day = cluster.time // DAY
        self._by_job = {id: each for id, job in cluster.live.items() if (each := _demand_of(job))}
        self._hosts: dict[str, tuple[str, GpuCount]] = {}
        self._supply: dict[str, GpuCount] = defaultdict(GpuCount)
        self._shares: dict[tuple[str, str], float] = {}
        self._share_inputs: object = None  # what `_shares` was computed from
        self._prices: dict[str, Prices] = {}
        self._supply_changes(cluster.hosts)
        self._price_changes()
        # Before the first decision, even the default shares have yet to be recorded.
        if cluster.decisions_at_time:
            self._share_changes()

    def fold(
        self, step: Step, jobs: Mapping[int, Job], hosts: Collection[str], runs: list[RunSummary]
    ) -> StepEntries:
        """`jobs`, `hosts` and `runs` are those that the step may have changed."""
        ended = [run for run in runs if run.end is not None]
        emptied = (m.host for run in ended for m in run.members if not self._is_ready(m.host))
        return StepEntries(
            step.number,
            step.time,
            opening=self._opening(),
            demand=self._demand_changes(step, jobs, ended),
            supply=self._supply_changes({*hosts, *emptied}),
            shares=self._share_changes() if self._cluster.decisions_at_time else {},
            waits={job.id: wait for job in jobs.values() if (wait := _first_wait_of(job, step))},
            repairs=list(self._repairs(step)) if hosts else [],
            prices=self._price_changes(),
        )

    def _opening(self) -> dict[Owner, DemandChange]:
        levels: dict[Owner, DemandChange] = defaultdict(DemandChange)
        if self._day != self._cluster.time // DAY:
            self._day = self._cluster.time // DAY
            for demand in self._by_job.values():
                _add_demand(levels, demand, 1)
        return levels

    def _demand_changes(
        self, step: Step, jobs: Mapping[int, Job], ended: list[RunSummary]
    ) -> dict[Owner, DemandChange]:
        changes: dict[Owner, DemandChange] = defaultdict(DemandChange)
        for run in ended:
            job = jobs[run.job]
            if job.request.gpus:
                before = self._by_job.get(job.id)
                _add_ended_run(changes[before.owner if before else _owner_of(job)], run)
        for drop in step.decisions():
            if isinstance(drop, DropImage) and (job := jobs[drop.job]).request.gpus:
                changes[_owner_of(job)].lost += job.parts * drop.work_lost // WHOLE
        for job in jobs.values():
            if before := self._by_job.pop(job.id, None):
                _add_demand(changes, before, -1)
            if after := _demand_of(job):
                self._by_job[job.id] = after
                _add_demand(changes, after, 1)
        return {owner: change for owner, change in changes.items() if change != _NO_CHANGE}

    def _supply_changes(self, hosts: Iterable[str]) -> dict[str, GpuCount]:
        """Recount these hosts' GPUs, and return the new totals of the pools that changed."""
        before: dict[str, GpuCount] = {}
        for name in hosts:
            old, new = self._hosts.pop(name, None), self._gpus_of(name)
            if new:
                self._hosts[name] = new
            if old != new:
                self._add_supply(old, -1, before)
                self._add_supply(new, 1, before)
        return {pool: self._supply[pool] for pool in before if self._supply[pool] != before[pool]}

    def _add_supply(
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
        """A draining host counts as healthy until it is empty, so occupancy never exceeds 1."""
        if (host := self._cluster.hosts.get(name)) is None:
            return None
        is_healthy = host.ready or self._cluster.running_on(name)
        return host.spec.pool, GpuCount(host.spec.gpus, host.spec.gpus if is_healthy else 0)

    def _share_changes(self) -> dict[tuple[str, str], float]:
        """The shares that have changed. A budget that is gone gets a share of 0."""
        cluster, before = self._cluster, self._shares
        if self._share_inputs == (inputs := (cluster.config, len(cluster.pools))):
            return {}
        self._share_inputs = inputs
        self._shares = {
            (pool.name, name): float(account.share)
            for pool in cluster.pools.values()
            for name, account in pool.ledger.accounts.items()
            if pool.unit is Unit.GPU and name != ROOT
        }
        now = dict.fromkeys(before, 0.0) | self._shares
        return {key: share for key, share in now.items() if share != before.get(key, 0.0)}

    def _price_changes(self) -> dict[str, Prices]:
        """The prices that have changed. A pool whose settings are gone costs nothing."""
        before, pools = self._prices, self._cluster.config.pools
        self._prices = {p.name: Prices(p.gpu_hour_price, p.cpu_hour_price) for p in pools}
        now = dict.fromkeys(before, Prices()) | self._prices
        return {pool: each for pool, each in now.items() if each != before.get(pool, Prices())}

    def _repairs(self, step: Step) -> Iterator[tuple[str, RepairEnd]]:
        """A sick host returns by itself once it passes its checks. A broken one needs a person."""
        hosts = self._cluster.hosts
        for decision in step.decisions():
            match decision:
                case Condemn(name) if name in hosts:
                    yield hosts[name].spec.pool, RepairEnd.BROKEN
                case Undrain(name, cause=Cause.FAULT) if name in hosts:
                    is_automatic = decision in step.cycle and not hosts[name].is_held_by_operator
                    end = RepairEnd.WITHOUT_PERSON if is_automatic else RepairEnd.WITH_PERSON
                    yield hosts[name].spec.pool, end


def _owner_of(job: Job) -> Owner:
    return Owner(job.pool, job.budget, job.request.user)


def _asks_for_gpus(job: Job) -> bool:
    """A job that is held, deferred or waiting for a dependency could not use a GPU."""
    if not job.request.gpus or job.ended is not None:
        return False
    return bool(job.run or job.reservation or job.is_in_queue)


def _demand_of(job: Job) -> _JobDemand | None:
    asked = job.parts if _asks_for_gpus(job) else 0
    cpus = WHOLE * sum(len(member.cpus) for member in job.run.members) if job.run else 0
    if not (asked or cpus):
        return None
    return _JobDemand(_owner_of(job), job.min_runtime > 0, asked, asked if job.run else 0, cpus)


def _add_demand(changes: dict[Owner, DemandChange], demand: _JobDemand, sign: int) -> None:
    change = changes[demand.owner]
    if demand.is_budgeted:
        change.asked += sign * demand.asked
        change.held += sign * demand.held
        change.cpus += sign * demand.cpus
    else:
        change.asked_free += sign * demand.asked
        change.held_free += sign * demand.held
        change.cpus_free += sign * demand.cpus


def _add_ended_run(change: DemandChange, run: RunSummary) -> None:
    assert run.end is not None
    protection = protection_of(run.members, run.protected_until - run.start, run.end - run.start)
    change.runs += 1
    change.preemptions += run.outcome is Outcome.PREEMPTED
    change.declared += protection.declared
    change.used += protection.used
    change.lost += parts_of_run(run.members) * run.work_lost // WHOLE


def _first_wait_of(job: Job, step: Step) -> FirstWait | None:
    starts = job.runs == 1 and job.run is not None and job.run.start == step.time
    if not (_asks_for_gpus(job) and (starts or not job.runs)):
        return None
    waited = step.time - job.queued_since if starts else None
    return FirstWait(_owner_of(job), job.gpus, job.min_runtime, job.queued_since, waited)
