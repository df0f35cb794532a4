"""Which hosts to ask for, so that one waiting job can run."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.fleet import PRICE_UNITS, price_of
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.units import HOUR, Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy.autoscaling.vacancies import Vacancies, group_of
from tenure.services.policy.placement.layouts import Layout, fits_ready_hosts, layouts_of, roles_of
from tenure.services.policy.pool_snapshot import PoolSnapshot

Purchases = list[tuple[Tier, int]]  # so many hosts of each


def purchases_for(vacancies: Vacancies, job: Job) -> Purchases:
    """All the hosts that it lacks, from the first tier that can or else from several, or none."""
    options = list(_options(vacancies.snapshot, job))
    shortfalls = [vacancies.missing(job, layout, tier.host) for tier, layout in options]
    for (tier, layout), missing in zip(options, shortfalls, strict=True):
        if missing and not _why_blocked(vacancies, job, layout, tier, missing):
            return [(tier, missing)]
    for (tier, layout), missing in zip(options, shortfalls, strict=True):
        group = group_of(tier.host, job)
        alike = [t for t, each in options if each is layout and group_of(t.host, job) == group]
        if missing > 1 and (purchases := _from_several(vacancies, job, layout, alike, missing)):
            return purchases
    return []


def describe_growth(snapshot: PoolSnapshot, job: Job) -> str:
    """What the pool's tiers can do for a job that waits."""
    if job.request.roles:
        roles = roles_of(snapshot.pool, job)
        return next(filter(None, (describe_growth(snapshot.of(p), role) for p, role in roles)), "")
    if not (options := list(_options(snapshot, job))):
        return ""
    if not job.min_runtime:
        return "No host is added for unallocated work."
    if not snapshot.account_of(job).share:
        return "No host is added for a budget with no share."
    vacancies, names = Vacancies(snapshot), {tier.name for tier, _ in options}
    if coming := [each.tier for each in vacancies.hosts if each.tier in names]:
        asked, are = " and ".join(dict.fromkeys(coming)), "is" if len(coming) == 1 else "are"
        return f"{plural(len(coming), 'host')} of {asked} {are} on the way."
    if purchases := purchases_for(vacancies, job):
        return f"Hosts of {' and '.join(tier.name for tier, _ in purchases)} can be added for it."
    blocked = "; ".join(_obstacles(vacancies, job))
    return blocked and f"No host can be added: {blocked}."


def _obstacles(vacancies: Vacancies, job: Job) -> Iterator[str]:
    """For each tier, why it cannot supply its part of the hosts that the job lacks."""
    price = 0
    for tier, layout in _options(vacancies.snapshot, job):
        if not (missing := vacancies.missing(job, layout, tier.host)):
            continue
        count = _most_of(vacancies.snapshot, tier, missing) or missing
        if not (obstacle := _why_blocked(vacancies, job, layout, tier, count, price)):
            obstacle = _why_blocked(vacancies, job, layout, tier, missing)
            price += count * price_of(tier.price)
        yield from filter(None, [obstacle])


def _options(snapshot: PoolSnapshot, job: Job) -> Iterator[tuple[Tier, Layout]]:
    layouts = layouts_of(snapshot.pool, job.shape)
    for tier in snapshot.pool.config.tiers:
        if job.request.gpus or not tier.host.gpus or not fits_ready_hosts(snapshot.pool, job):
            yield from ((tier, layout) for layout in layouts if tier.name in layout.tiers)


def _from_several(
    vacancies: Vacancies, job: Job, layout: Layout, among: list[Tier], missing: int
) -> Purchases:
    purchases = Purchases()
    for tier in among:
        count = _most_of(vacancies.snapshot, tier, missing)
        price = sum(price_of(t.price) * n for t, n in purchases)
        if count and not _why_blocked(vacancies, job, layout, tier, count, price):
            purchases.append((tier, count))
            missing -= count
    return [] if missing else purchases


def _why_blocked(
    vacancies: Vacancies, job: Job, layout: Layout, tier: Tier, count: int, beside: int = 0
) -> str | None:
    snapshot, pool = vacancies.snapshot, vacancies.snapshot.pool.config
    if host := _find_misdescribed(snapshot, job, layout, tier):
        return f"{host} is not as {tier.name} is described, and does not suit it"
    is_spare_use = tier.host.gpus and not job.request.gpus
    if is_spare_use and vacancies.expected(layout) >= layout.members:
        return f"a job with no GPU is no reason for more of {tier.name}"
    return why_tier_blocked(snapshot.cluster, pool, tier, count, snapshot.now, beside)


def _find_misdescribed(snapshot: PoolSnapshot, job: Job, layout: Layout, tier: Tier) -> str | None:
    """An unused host of the tier that does not suit the job. Another would be no better."""
    group = group_of(tier.host, job)
    for grown in snapshot.cluster.fleet.grown_hosts_of(snapshot.pool.name, tier.name):
        if (slots := snapshot.pool.hosts.get(grown.name)) is None:
            continue
        is_beside = group is None or group_of(slots.spec, job) == group
        if is_beside and layout.hosts >> slots.number & 1:
            continue
        if all(run.job.yields for run in slots.running.values()):
            return grown.name
    return None


def _most_of(snapshot: PoolSnapshot, tier: Tier, missing: int) -> int:
    has = len(snapshot.cluster.fleet.grown_hosts_of(snapshot.pool.name, tier.name))
    return max(0, min(missing, tier.max_hosts - has))


def notice_needed(cluster: Cluster, pool: PoolConfig) -> Millis:
    """The longest that a host can take to empty, and so must be paid for in one period."""
    policy = cluster.config.policy_in(pool.name)
    dump_time = cluster.config.suspend.dump_time if cluster.config.suspend.folder else 0
    return min(policy.max_min_runtime + dump_time + policy.grace, pool.spending_period)


def why_tier_blocked(
    cluster: Cluster, pool: PoolConfig, tier: Tier, count: int, now: Millis, beside: int = 0
) -> str | None:
    """Why the tier cannot grow by so many hosts now. `beside` is the price of others to come."""
    has = len(cluster.fleet.grown_hosts_of(pool.name, tier.name))
    if has + count > tier.max_hosts:
        return f"{tier.name} has {has} of at most {plural(tier.max_hosts, 'host')}"
    if pause := cluster.fleet.pause_of(pool.name, tier.name, now):
        return f"{tier.name} is paused for {format_duration(pause.until - now)}: {pause.reason}"
    if pool.spending_cap is not None and tier.price:
        # With money for only one such period, a new host would have to be drained at once.
        ahead = 2 * notice_needed(cluster, pool)
        more = (count * price_of(tier.price) + beside) * ahead / HOUR / PRICE_UNITS
        if cluster.fleet.spent(pool.name, now, ahead) + more > pool.spending_cap:
            return (
                f"{tier.name} would pass the cap, as {spending_of(cluster, pool, now)}, "
                f"and the rest must pay for all its hosts for {format_duration(ahead)}"
            )
    return None


def spending_of(cluster: Cluster, pool: PoolConfig, now: Millis) -> c.PoolSpending:
    spent = cluster.fleet.spent(pool.name, now)
    return c.PoolSpending(pool.name, spent, float(pool.spending_cap or 0), pool.spending_period)
