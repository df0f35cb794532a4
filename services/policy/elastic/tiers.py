"""Whether a pool may have more of a tier."""

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.pools import PoolConfig, Tier
from tenure.schemas.units import HOUR, Millis, format_duration, plural


def notice_needed(cluster: Cluster, pool: PoolConfig) -> Millis:
    """The longest that a host can take to empty, and so must be paid for in one period."""
    policy = cluster.config.policy
    return min(policy.max_min_runtime + policy.grace, pool.spending_period)


def find_bar(
    cluster: Cluster, pool: PoolConfig, tier: Tier, count: int, now: Millis, beside: float = 0.0
) -> str | None:
    """Why the tier cannot grow by so many hosts now, beside others of that price in all."""
    has = len(cluster.fleet.machines_of(pool.name, tier.name))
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
