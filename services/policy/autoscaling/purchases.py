"""Which hosts to ask for, so that one waiting job can run."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.units import HOUR, Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy.autoscaling.vacancies import Vacancies, group_of
from tenure.services.policy.placement.layouts import Layout, fits_ready_hosts, layouts_of
from tenure.services.policy.pool_snapshot import PoolSnapshot

Purchases = list[tuple[Tier, int]]  # so many hosts of each


def purchases_for(vacancies: Vacancies, job: Job) -> Purchases:
    """All that it lacks from the first tier that can, or else from several. Never only a part."""
    options = list(_options(vacancies.view, job))
    lacks = [vacancies.lack(job, layout, tier.host) for tier, layout in options]
    for (tier, layout), lack in zip(options, lacks, strict=True):
        if lack and not _find_bar(vacancies, job, layout, tier, lack):
            return [(tier, lack)]
    for (tier, layout), lack in zip(options, lacks, strict=True):
        group = group_of(tier.host, job)
        alike = [t for t, each in options if each is layout and group_of(t.host, job) == group]
        if lack > 1 and (purchases := _from_several(vacancies, job, layout, alike, lack)):
            return purchases
    return []


def describe_growth(view: PoolSnapshot, job: Job) -> str:
    """What the pool's tiers can do for a job that waits."""
    if not (options := list(_options(view, job))):
        return ""
    if not job.min_runtime:
        return "No host is added for unallocated work."
    if not view.account_of(job).share:
        return "No host is added for a budget with no share."
    vacancies, names = Vacancies(view), {tier.name for tier, _ in options}
    if coming := [each.tier for each in vacancies.hosts if each.tier in names]:
        asked, are = " and ".join(dict.fromkeys(coming)), "is" if len(coming) == 1 else "are"
        return f"{plural(len(coming), 'host')} of {asked} {are} on the way."
    if purchases := purchases_for(vacancies, job):
        return f"Hosts of {' and '.join(tier.name for tier, _ in purchases)} can be added for it."
    barred = "; ".join(_bars(vacancies, job))
    return barred and f"No host can be added: {barred}."


def _bars(vacancies: Vacancies, job: Job) -> Iterator[str]:
    """For each tier: why it can give nothing beside those before it, or else why not all."""
    price = 0.0
    for tier, layout in _options(vacancies.view, job):
        if not (lack := vacancies.lack(job, layout, tier.host)):
            continue
        count = _most_of(vacancies.view, tier, lack) or lack
        if not (bar := _find_bar(vacancies, job, layout, tier, count, price)):
            bar, price = _find_bar(vacancies, job, layout, tier, lack), price + count * tier.price
        yield from filter(None, [bar])


def _options(view: PoolSnapshot, job: Job) -> Iterator[tuple[Tier, Layout]]:
    layouts = layouts_of(view.pool, job.shape)
    for tier in view.pool.config.tiers:
        if job.request.gpus or not tier.host.gpus or not fits_ready_hosts(view.pool, job):
            yield from ((tier, layout) for layout in layouts if tier.name in layout.tiers)


def _from_several(
    vacancies: Vacancies, job: Job, layout: Layout, among: list[Tier], lack: int
) -> Purchases:
    purchases = Purchases()
    for tier in among:
        count, price = _most_of(vacancies.view, tier, lack), sum(t.price * n for t, n in purchases)
        if count and not _find_bar(vacancies, job, layout, tier, count, price):
            purchases.append((tier, count))
            lack -= count
    return [] if lack else purchases


def _find_bar(
    vacancies: Vacancies, job: Job, layout: Layout, tier: Tier, count: int, beside: float = 0.0
) -> str | None:
    view = vacancies.view
    if host := _find_unlike(view, job, layout, tier):
        return f"{host} is not as {tier.name} is described, and does not suit it"
    is_spare_use = tier.host.gpus and not job.request.gpus
    if is_spare_use and vacancies.expected(layout) >= layout.members:
        return f"a job with no GPU is no reason for more of {tier.name}"
    return why_tier_blocked(view.cluster, view.pool.config, tier, count, view.now, beside)


def _find_unlike(view: PoolSnapshot, job: Job, layout: Layout, tier: Tier) -> str | None:
    """An unused host of the tier that does not suit the job. The next would be no better."""
    group = group_of(tier.host, job)
    for machine in view.cluster.fleet.grown_hosts_of(view.pool.name, tier.name):
        if (slots := view.pool.hosts.get(machine.name)) is None:
            continue
        is_beside = group is None or group_of(slots.spec, job) == group
        if is_beside and layout.hosts >> slots.number & 1:
            continue
        if all(holder.job.yields for holder in slots.running.values()):
            return machine.name
    return None


def _most_of(view: PoolSnapshot, tier: Tier, lack: int) -> int:
    has = len(view.cluster.fleet.grown_hosts_of(view.pool.name, tier.name))
    return max(0, min(lack, tier.max_hosts - has))


# MERGED: Whether a pool may have more of a tier.


def notice_needed(cluster: Cluster, pool: PoolConfig) -> Millis:
    """The longest that a host can take to empty, and so must be paid for in one period."""
    policy = cluster.config.policy
    return min(policy.max_min_runtime + policy.grace, pool.spending_period)


def why_tier_blocked(
    cluster: Cluster, pool: PoolConfig, tier: Tier, count: int, now: Millis, beside: float = 0.0
) -> str | None:
    """Why the tier cannot grow by so many hosts now, beside others of that price in all."""
    has = len(cluster.fleet.grown_hosts_of(pool.name, tier.name))
    if has + count > tier.max_hosts:
        return f"{tier.name} has {has} of at most {plural(tier.max_hosts, 'host')}"
    if pause := cluster.fleet.pause_of(pool.name, tier.name, now):
        return f"{tier.name} is left alone for {format_duration(pause.until - now)}: {pause.reason}"
    if pool.spending_cap is not None and tier.price:
        # Twice the notice: else a new host would have to be drained at once.
        ahead = 2 * notice_needed(cluster, pool)
        more = (count * tier.price + beside) * ahead / HOUR
        if cluster.fleet.spent(pool.name, now, ahead) + more > pool.spending_cap:
            return (
                f"{tier.name} would pass the cap, as {spending(cluster, pool, now)}, "
                f"and the rest must pay for all its hosts for {format_duration(ahead)}"
            )
    return None


def spending(cluster: Cluster, pool: PoolConfig, now: Millis) -> str:
    spent, period = cluster.fleet.spent(pool.name, now), format_duration(pool.spending_period)
    return f"{pool.name} has spent {spent:,.2f} of its {pool.spending_cap or 0:,.2f} in {period}"
