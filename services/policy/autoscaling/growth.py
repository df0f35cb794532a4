"""Grows the first tier that can, for budgeted work that waits, whole gangs at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool
from tenure.projections.state.slots import Slots
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.decisions import Grow
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.autoscaling import purchases as tiers
from tenure.services.policy.autoscaling.purchases import purchases_for
from tenure.services.policy.autoscaling.vacancies import Vacancies
from tenure.services.policy.placement.layouts import is_gang, suited_hosts
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.queue import caps
from tenure.services.policy.queue.order import first_of_each_line


class _Berth(NamedTuple):
    """The pool in which a waiting job counts on hosts."""

    job: Job
    pool: Pool


def grow_to_minimum(plan: Plan, pool: PoolConfig) -> None:
    for tier in pool.tiers:
        lack = tier.min_hosts - len(plan.cluster.fleet.grown_hosts_of(pool.name, tier.name))
        if lack > 0 and not tiers.why_tier_blocked(plan.cluster, pool, tier, lack, plan.now):
            _grow(plan, pool, tier, lack, f"{tier.name} keeps {plural(tier.min_hosts, 'host')}")
        elif lack > 0:
            plan.wake(plan.next_full_pass)


def grow_for_waiting_jobs(plan: Plan, pools: Sequence[Pool]) -> set[str]:
    """Gives the hosts that waiting jobs count on."""
    views = [
        PoolSnapshot(plan.cluster, pool, plan.now)
        for pool in pools
        if pool.budgeted or pool.reserved
    ]
    berths: dict[int, _Berth] = {}
    # No pool may grow for a job before it is known whether another has done so.
    for view in views if len({view.pool.name for view in views}) > 1 else ():
        _serve(plan, Vacancies(view), berths, may_grow=False)
    wanted: set[str] = set()
    for vacancies in map(Vacancies, views):
        berths = {id: each for id, each in berths.items() if each.pool is not vacancies.view.pool}
        _serve(plan, vacancies, berths, may_grow=True)
        wanted |= vacancies.wanted
    return wanted


def _serve(plan: Plan, vacancies: Vacancies, berths: dict[int, _Berth], may_grow: bool) -> None:
    """A line is left after a few jobs that no host would help, so that it hides no other."""
    pool, served = vacancies.view.pool, 0
    for line in _lines(vacancies.view):
        misses = 0
        for job in line:
            if served == tuning.JOBS_GROWN_FOR or plan.is_full():
                return
            if (berth := berths.get(job.id)) and (may_grow or _prefers(job, berth.pool, pool)):
                continue
            if not _is_capped(plan, job, berths) and (
                vacancies.fill(job) or (may_grow and _provide_for(plan, vacancies, job))
            ):
                berths[job.id], served = _Berth(job, pool), served + 1
            elif (misses := misses + 1) == tuning.JOBS_PER_QUEUE:
                break


def _lines(view: PoolSnapshot) -> Iterator[Sequence[Job]]:
    """A promise counts if a new host would be there well before it."""
    pool = view.pool
    soon = view.now + min(tier.join_timeout for tier in pool.config.tiers)
    yield from ([job] for _, job in sorted(pool.reserved.items()) if job.reserved.start_by > soon)
    for first in first_of_each_line(view):
        if view.account_of(first).share:
            yield pool.budgeted.by_shape[first.shape][first.budget][first.user_key].by_rank


def _prefers(job: Job, pool: Pool, other: Pool) -> bool:
    return job.pools.index(pool.name) <= job.pools.index(other.name)


def _is_capped(plan: Plan, job: Job, berths: dict[int, _Berth]) -> bool:
    if job.reservation or not plan.cluster.caps.by_budget:
        return False
    beside = [each for each, _ in berths.values() if each is not job and not each.reservation]
    return caps.why_blocked(plan.cluster, job, plan.now, beside) is not None


def _provide_for(plan: Plan, vacancies: Vacancies, job: Job) -> bool:
    """A gang too wide for the tiers alone gets what it lacks beside the hosts that it may take."""
    if _grow_for(plan, vacancies, job):
        return True
    view = vacancies.view
    bars = (
        tiers.why_tier_blocked(view.cluster, view.pool.config, t, 1, view.now)
        for t in view.pool.config.tiers
    )
    if job.reservation or not is_gang(view.pool, job.shape) or (all(bars) and not vacancies.hosts):
        return False
    with vacancies.counting(_takeable_hosts(view, job)):
        return vacancies.fill(job) or _grow_for(plan, vacancies, job)


def _takeable_hosts(view: PoolSnapshot, job: Job) -> list[Slots]:
    claims = Candidates(view)
    victims = claims.all_victims(job) if claims.may_promise(job) else {}
    return [
        slots
        for slots in suited_hosts(view.pool, job)
        if slots.ready and not (slots.reserved_mask or slots.avoided)
        if (kept := {id for id, holder in slots.running.items() if not holder.job.yields})
        if kept <= victims.keys()
    ]


def _grow_for(plan: Plan, vacancies: Vacancies, job: Job) -> bool:
    pool, purchases = vacancies.view.pool, purchases_for(vacancies, job)
    if not purchases or _has_earlier_choice(plan, pool, job):
        return False
    for tier, count in purchases:
        reason = f"job {job.id} waits for {plural(job.size, pool.unit)}"
        for name in _grow(plan, pool.config, tier, count, reason):
            vacancies.expect(name, tier.name)
    return vacancies.fill(job)


def _has_earlier_choice(plan: Plan, pool: Pool, job: Job) -> bool:
    """Whether a pool that it prefers can grow for it."""
    earlier = plan.cluster.choices_of(job)[: job.pools.index(pool.name)] if job.is_in_queue else []
    views = (PoolSnapshot(plan.cluster, other, plan.now) for other in earlier if other.config.tiers)
    return any(view.account_of(job).share and purchases_for(Vacancies(view), job) for view in views)


def _grow(plan: Plan, pool: PoolConfig, tier: Tier, count: int, reason: str) -> tuple[str, ...]:
    fleet, until = plan.cluster.fleet, plan.now + tier.join_timeout
    names = tuple(f"{pool.host_prefix(tier)}{fleet.last_machine + n + 1}" for n in range(count))
    plan.make(Grow(fleet.last_order + 1, pool.name, tier.name, names, tier.price, until, reason))
    plan.wake(until)
    return names
