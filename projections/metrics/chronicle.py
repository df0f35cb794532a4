"""Tells what reports need of each step: demand, supply, shares, waits and repairs.

A page rests on the cluster before and after its step alone. So a fold that starts from a
snapshot makes the same pages as one from the first step.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from tenure.projections.metrics.entries import Gpus, Owner, Page, RepairEnd, Shift, Wait
from tenure.projections.metrics.protection import protection_of
from tenure.projections.runs import RunStory
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.schemas.config import ROOT
from tenure.schemas.decisions import Condemn, Undrain
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Outcome
from tenure.schemas.steps import Step
from tenure.schemas.units import DAY, Parts

_NO_CHANGE = Shift()


class _Claim(NamedTuple):
    owner: Owner
    is_budgeted: bool
    asked: Parts
    held: Parts


class Chronicle:
    """Give it each step that the cluster folds from now on."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._day = cluster.time // DAY
        self._claims = {id: claim for id, job in cluster.live.items() if (claim := _claim_of(job))}
        self._hosts: dict[str, tuple[str, Gpus]] = {}
        self._supply: dict[str, Gpus] = defaultdict(Gpus)
        self._shares: dict[tuple[str, str], float] = {}
        self._shared_out: object = None  # what `_shares` rests on
        self._recount(cluster.hosts)
        if cluster.burst:  # Before any decision, no page has told of the default shares.
            self._reshare()

    def fold(
        self, step: Step, jobs: Mapping[int, Job], hosts: Collection[str], runs: list[RunStory]
    ) -> Page:
        """`jobs`, `hosts` and `runs` are those that the step may have changed."""
        ended = [run for run in runs if run.end is not None]
        left = (m.host for run in ended for m in run.members if not self._is_ready(m.host))
        return Page(
            step.number,
            step.time,
            opening=self._opening(),
            shifts=self._shifts(jobs, ended),
            supply=self._recount({*hosts, *left}),
            shares=self._reshare() if self._cluster.burst else {},
            waits={job.id: wait for job in jobs.values() if (wait := _wait_of(job, step))},
            repairs=list(self._repairs(step)) if hosts else [],
        )

    def _opening(self) -> dict[Owner, Shift]:
        levels: dict[Owner, Shift] = defaultdict(Shift)
        if self._day != self._cluster.time // DAY:
            self._day = self._cluster.time // DAY
            for claim in self._claims.values():
                _count(levels, claim, 1)
        return levels

    def _shifts(self, jobs: Mapping[int, Job], ended: list[RunStory]) -> dict[Owner, Shift]:
        shifts: dict[Owner, Shift] = defaultdict(Shift)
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

    def _recount(self, hosts: Iterable[str]) -> dict[str, Gpus]:
        """Gives the pools whose GPUs these hosts have changed."""
        before: dict[str, Gpus] = {}
        for name in hosts:
            old, new = self._hosts.pop(name, None), self._gpus_of(name)
            if new:
                self._hosts[name] = new
            if old != new:
                self._resupply(old, -1, before)
                self._resupply(new, 1, before)
        return {pool: self._supply[pool] for pool in before if self._supply[pool] != before[pool]}

    def _resupply(self, host: tuple[str, Gpus] | None, sign: int, before: dict[str, Gpus]) -> None:
        if host:
            pool, gpus = host
            owned, healthy = self._supply[pool]
            before.setdefault(pool, self._supply[pool])
            self._supply[pool] = Gpus(owned + sign * gpus.owned, healthy + sign * gpus.healthy)

    def _is_ready(self, name: str) -> bool:
        return name in self._cluster.hosts and self._cluster.hosts[name].ready

    def _gpus_of(self, name: str) -> tuple[str, Gpus] | None:
        """A host that is being emptied serves until it is empty, so no more is held than serves."""
        if (host := self._cluster.hosts.get(name)) is None:
            return None
        serves = host.ready or self._cluster.running_on(name)
        return host.spec.pool, Gpus(host.spec.gpus, host.spec.gpus if serves else 0)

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
                    alone = decision in step.cycle and not hosts[name].is_with_person
                    end = RepairEnd.WITHOUT_PERSON if alone else RepairEnd.WITH_PERSON
                    yield hosts[name].spec.pool, end


def _owner_of(job: Job) -> Owner:
    return Owner(job.pool, job.budget, job.request.user)


def _asks(job: Job) -> bool:
    """One that is held, deferred or behind a gate could not use a GPU if it got one."""
    if not job.request.gpus or job.ended is not None:
        return False
    return bool(job.run or job.reservation or job.is_in_line)


def _claim_of(job: Job) -> _Claim | None:
    if not _asks(job):
        return None
    return _Claim(_owner_of(job), job.min_runtime > 0, job.parts, job.parts if job.run else 0)


def _count(shifts: dict[Owner, Shift], claim: _Claim, sign: int) -> None:
    shift = shifts[claim.owner]
    if claim.is_budgeted:
        shift.asked += sign * claim.asked
        shift.held += sign * claim.held
    else:
        shift.asked_free += sign * claim.asked
        shift.held_free += sign * claim.held


def _count_end(shift: Shift, run: RunStory) -> None:
    assert run.end is not None
    protection = protection_of(run.members, run.protected_until - run.start, run.end - run.start)
    shift.runs += 1
    shift.preemptions += run.outcome is Outcome.PREEMPTED
    shift.declared += protection.declared
    shift.used += protection.used


def _wait_of(job: Job, step: Step) -> Wait | None:
    starts = job.runs == 1 and job.run is not None and job.run.start == step.time
    if not (_asks(job) and (starts or not job.runs)):
        return None
    waited = step.time - job.queued_since if starts else None
    return Wait(_owner_of(job), job.gpus, job.min_runtime, job.queued_since, waited)
