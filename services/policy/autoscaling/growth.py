"""Grows the first tier that can, for budgeted work that waits, whole gangs at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool
from tenure.projections.state.slots import Slots
from tenure.schemas import causes as c
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.decisions import Grow
from tenure.services.policy import caps, tuning
from tenure.services.policy.autoscaling.purchases import purchases_for, why_tier_blocked
from tenure.services.policy.autoscaling.vacancies import Vacancies
from tenure.services.policy.placement.layouts import (
    is_gang,
    layouts_of,
    roles_fit_only_by_growing,
    roles_of,
    suited_hosts,
)
from tenure.services.policy.placement.search import find_room
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption import cap_victims
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.queue.order import head_of_each_queue


class _Prospective(NamedTuple):
    """A waiting job, and the pool whose empty or ordered hosts are meant for it."""

    job: Job
    pool: Pool


def grow_to_minimum(plan: Plan, pool: PoolConfig) -> None:
    for tier in pool.tiers:
        missing = tier.min_hosts - len(plan.cluster.fleet.grown_hosts_of(pool.name, tier.name))
        if missing > 0 and not why_tier_blocked(plan.cluster, pool, tier, missing, plan.now):
            _grow(plan, pool, tier, missing, c.BelowMinHosts(tier.name, tier.min_hosts))
        elif missing > 0:
            plan.wake(plan.next_full_pass)


def grow_for_waiting_jobs(plan: Plan, pools: Sequence[Pool]) -> set[str]:
    """Returns the names of the hosts that waiting jobs count on, which must not be given back."""
    snapshots = [plan.snapshot_of(pool) for pool in pools if pool.budgeted or pool.reserved]
    counted_in: dict[int, _Prospective] = {}
    # No pool may grow for a job before it is known whether another has done so.
    for snapshot in snapshots if len({snapshot.pool.name for snapshot in snapshots}) > 1 else ():
        _find_hosts_for_jobs(plan, Vacancies(snapshot), counted_in, may_grow=False)
    wanted: set[str] = set()
    for vacancies in map(Vacancies, snapshots):
        pool = vacancies.snapshot.pool
        counted_in = {id: each for id, each in counted_in.items() if each.pool is not pool}
        _find_hosts_for_jobs(plan, vacancies, counted_in, may_grow=True)
        wanted |= vacancies.wanted
    return wanted


def _find_hosts_for_jobs(
    plan: Plan, vacancies: Vacancies, counted_in: dict[int, _Prospective], may_grow: bool
) -> None:
    """Gives up on a queue after a few jobs that no host would help, so as to reach the others."""
    pool, served = vacancies.snapshot.pool, 0
    for queue in _queues(vacancies.snapshot):
        misses = 0
        for job in queue:
            if served == tuning.JOBS_GROWN_FOR or plan.is_full():
                return
            counted = counted_in.get(job.id)
            if counted and (may_grow or _prefers(job, counted.pool, pool)):
                continue
            if not _is_capped(plan, job, counted_in) and _serve(plan, vacancies, job, may_grow):
                counted_in[job.id], served = _Prospective(job, pool), served + 1
            elif (misses := misses + 1) == tuning.JOBS_PER_QUEUE:
                break


def _serve(plan: Plan, vacancies: Vacancies, job: Job, may_grow: bool) -> bool:
    """Finds it empty hosts, or asks for new ones."""
    if job.request.roles:
        return _serve_roles(plan, vacancies, job, may_grow)
    return vacancies.fill(job) or (may_grow and _provide_for(plan, vacancies, job))


def _serve_roles(plan: Plan, vacancies: Vacancies, job: Job, may_grow: bool) -> bool:
    """No role gets a host unless each of them could."""
    snapshot = vacancies.snapshot
    roles = [(snapshot.of(pool), role) for pool, role in roles_of(snapshot.pool, job)]
    trials = ((Vacancies(own), role) for own, role in roles if not find_room(own, role))
    if not all(each.fill(role) or purchases_for(each, role) for each, role in trials):
        return False
    served = []
    for own, role in roles:  # Hosts that were grown for GPUs also bring CPUs, so those go last.
        each = vacancies if own is snapshot else Vacancies(own)
        needs_none = own is not snapshot and find_room(own, role)
        served.append(needs_none or _serve(plan, each, role, may_grow))
        vacancies.wanted |= each.wanted
    if may_grow and roles_fit_only_by_growing(snapshot.pool, job.shape):
        _grow_by_one_host(plan, vacancies, job)
    return all(served)


def _grow_by_one_host(plan: Plan, vacancies: Vacancies, job: Job) -> None:
    """For roles that each fit the pool, but not together. It waits for hosts on their way."""
    pool, coming = vacancies.snapshot.pool, Vacancies(vacancies.snapshot).hosts
    vacancies.wanted |= {each.name for each in coming}
    if any(each.tier for each in coming) or _has_earlier_choice(plan, pool, job):
        return
    layouts = (each for own, role in roles_of(pool, job) for each in layouts_of(own, role.shape))
    suited = {name for each in layouts for name in each.tiers}
    for tier in (tier for tier in pool.config.tiers if tier.name in suited):
        if not why_tier_blocked(plan.cluster, pool.config, tier, 1, plan.now):
            _grow(plan, pool.config, tier, 1, c.JobWaiting(job.id, job.parts, pool.unit.value))
            return


def _queues(snapshot: PoolSnapshot) -> Iterator[Sequence[Job]]:
    """A job with a reservation counts too, if a new host would come before its promised start."""
    pool = snapshot.pool
    soon = snapshot.now + min(tier.join_timeout for tier in pool.config.tiers)
    yield from ([job] for _, job in sorted(pool.reserved.items()) if job.reserved.start_by > soon)
    for first in head_of_each_queue(snapshot):
        if snapshot.account_of(first).share:
            yield pool.budgeted.by_shape[first.shape][first.budget][first.user_key].by_rank


def _prefers(job: Job, pool: Pool, other: Pool) -> bool:
    return job.pools.index(pool.name) <= job.pools.index(other.name)


def _is_capped(plan: Plan, job: Job, counted_in: dict[int, _Prospective]) -> bool:
    if job.reservation or not plan.cluster.caps.by_budget:
        return bool(job.reservation and job.reservation.cap_victims)
    beside = [each for each, _ in counted_in.values() if each is not job and not each.reservation]
    if caps.why_blocked(plan.cluster, job, plan.now, beside) is None:
        return False
    if beside or caps.why_out_of_hours(plan.cluster, job, plan.now):
        return True
    # One job at a time may count on preempting for room under its cap, once it has a host.
    snapshot = plan.snapshot_of(plan.cluster.pool_of(job))
    return cap_victims.by_eligibility(snapshot, job, with_protected=False) is None


def _provide_for(plan: Plan, vacancies: Vacancies, job: Job) -> bool:
    """A gang that is too wide for the tiers alone may also count on hosts that it may preempt."""
    if _grow_for(plan, vacancies, job):
        return True
    pool, config = vacancies.snapshot.pool, vacancies.snapshot.pool.config
    blocked = (why_tier_blocked(plan.cluster, config, tier, 1, plan.now) for tier in config.tiers)
    if job.reservation or not is_gang(pool, job.shape) or (all(blocked) and not vacancies.hosts):
        return False
    with vacancies.counting(_preemptible_hosts(vacancies.snapshot, job)):
        return vacancies.fill(job) or _grow_for(plan, vacancies, job)


def _preemptible_hosts(snapshot: PoolSnapshot, job: Job) -> list[Slots]:
    candidates = Candidates(snapshot)
    victims = candidates.all_eligible(job) if candidates.may_reserve(job) else {}
    return [
        slots
        for slots in suited_hosts(snapshot.pool, job)
        if slots.ready and not (slots.reserved_mask or slots.avoided)
        if (kept := {id for id, run in slots.running.items() if not run.job.yields})
        if kept <= victims.keys()
    ]


def _grow_for(plan: Plan, vacancies: Vacancies, job: Job) -> bool:
    pool, purchases = vacancies.snapshot.pool, purchases_for(vacancies, job)
    if not purchases or _has_earlier_choice(plan, pool, job):
        return False
    for tier, count in purchases:
        why = c.JobWaiting(job.id, job.parts, pool.unit.value)
        for name in _grow(plan, pool.config, tier, count, why):
            vacancies.expect(name, tier.name)
    return vacancies.fill(job)


def _has_earlier_choice(plan: Plan, pool: Pool, job: Job) -> bool:
    """Whether a pool that it prefers can grow for it."""
    earlier = plan.cluster.choices_of(job)[: job.pools.index(pool.name)] if job.is_in_queue else []
    others = (plan.snapshot_of(other) for other in earlier if other.config.tiers)
    return any(o.account_of(job).share and purchases_for(Vacancies(o), job) for o in others)


def _grow(plan: Plan, pool: PoolConfig, tier: Tier, count: int, why: c.GrowCause) -> Sequence[str]:
    fleet, until = plan.cluster.fleet, plan.now + tier.join_timeout
    names = tuple(f"{pool.host_prefix(tier)}{fleet.last_host + n + 1}" for n in range(count))
    plan.make(Grow(fleet.last_order + 1, pool.name, tier.name, names, tier.price, until, why))
    plan.wake(until)
    return names
