"""Grows the first tier that can, for budgeted work that waits, whole gangs at a time."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.pool import Pool
from tenure.schemas.decisions import Grow
from tenure.schemas.pools import PoolConfig, Tier
from tenure.schemas.units import Millis, plural
from tenure.services.policy import caps, tuning
from tenure.services.policy.elastic import tiers
from tenure.services.policy.elastic.vacancies import Vacancies
from tenure.services.policy.order import first_of_each_line
from tenure.services.policy.placement.layouts import Layout, layouts_of
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View


def grow_to_minimum(plan: Plan, pool: PoolConfig) -> None:
    for tier in pool.tiers:
        lack = tier.min_hosts - len(tiers.machines_of(plan.cluster, pool.name, tier.name))
        if lack > 0 and not tiers.find_bar(plan.cluster, pool, tier, lack, plan.now):
            _grow(plan, pool, tier, lack, f"{tier.name} keeps {plural(tier.min_hosts, 'host')}")
        elif lack > 0:
            plan.wake(plan.next_review)


def grow_for_waiting_jobs(plan: Plan, view: View, served: set[int]) -> set[str]:
    """Gives the hosts that waiting jobs count on. `served` are jobs that have theirs elsewhere."""
    pool, also = view.pool, Counter[str]()
    if not (pool.budgeted or pool.reserved):
        return set()
    vacancies = Vacancies(plan.cluster, pool)
    for job in islice(_demand(view), tuning.JOBS_GROWN_FOR):
        if job.id in served or plan.is_full() or _has_earlier_choice(plan, pool, job):
            continue
        if not job.reservation and caps.find_bar(plan.cluster, job, plan.now, also[job.budget]):
            continue
        layouts = layouts_of(pool, job.shape)
        if any(vacancies.fill(job, each) for each in layouts) or _grow_for(
            plan, pool, job, vacancies
        ):
            served.add(job.id)
            also[job.budget] += job.parts
    return {each.name for each in vacancies.hosts if each.filled}


def describe_growth(cluster: Cluster, pool: Pool, job: Job, now: Millis) -> str:
    """What the pool's tiers can do for a job that waits."""
    options = list(_options(pool, job))
    names = {tier.name for tier, _ in options}
    machines = (each for each in tiers.machines_of(cluster, pool.name) if each.tier in names)
    if not options:
        return ""
    if not job.min_runtime:
        return "No host is added for unallocated work."
    if coming := [each for each in machines if each.name not in cluster.hosts]:
        asked = " and ".join(dict.fromkeys(each.tier for each in coming))
        return f"{plural(len(coming), 'host')} of {asked} {_is(len(coming))} on the way."
    bars = [tiers.find_bar(cluster, pool.config, t, layout.members, now) for t, layout in options]
    if all(bars):
        return f"No host can be added: {'; '.join(filter(None, bars))}."
    return f"Hosts of {options[bars.index(None)][0].name} can be added for it."


def _demand(view: View) -> Iterator[Job]:
    """A promise counts if a new host would be there well before it."""
    pool = view.pool
    soon = view.now + min(tier.join_timeout for tier in pool.config.tiers)
    yield from (job for _, job in sorted(pool.reserved.items()) if job.promise.start_by > soon)
    for first in first_of_each_line(view):
        if view.account_of(first).share:
            yield from pool.budgeted.by_shape[first.shape][first.turn].by_rank


def _has_earlier_choice(plan: Plan, pool: Pool, job: Job) -> bool:
    """Whether a pool that it prefers can grow for it."""
    cluster = plan.cluster
    earlier = cluster.choices_of(job)[: job.pools.index(pool.name)] if job.is_in_line else []
    return any(
        not tiers.find_bar(cluster, other.config, tier, layout.members, plan.now)
        for other in earlier
        for tier, layout in _options(other, job)
    )


def _grow_for(plan: Plan, pool: Pool, job: Job, vacancies: Vacancies) -> bool:
    for tier, layout in _options(pool, job):
        lack = layout.members - len(vacancies.usable(job, layout, tier.host))
        if not tiers.find_bar(plan.cluster, pool.config, tier, lack, plan.now):
            reason = f"job {job.id} waits for {plural(job.size, pool.unit)}"
            for name in _grow(plan, pool.config, tier, lack, reason):
                vacancies.expect(name, tier.name)
            return vacancies.fill(job, layout)
    return False


def _options(pool: Pool, job: Job) -> Iterator[tuple[Tier, Layout]]:
    """A job with no GPU is no reason to pay for GPUs."""
    layouts = layouts_of(pool, job.shape)
    for tier in pool.config.tiers:
        if job.request.gpus or not tier.host.gpus or not pool.numbered:
            yield from ((tier, layout) for layout in layouts if tier.name in layout.tiers)


def _grow(plan: Plan, pool: PoolConfig, tier: Tier, count: int, reason: str) -> tuple[str, ...]:
    fleet, until = plan.cluster.fleet, plan.now + tier.join_timeout
    names = tuple(f"{pool.host_prefix(tier)}{fleet.last_machine + n + 1}" for n in range(count))
    plan.make(Grow(fleet.last_order + 1, pool.name, tier.name, names, tier.price, until, reason))
    plan.wake(until)
    return names


def _is(count: int) -> str:
    return "is" if count == 1 else "are"
