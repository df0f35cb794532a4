"""Gives hosts back, by draining them: those that fail, cost too much, or are not needed."""

from collections.abc import Container

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.fleet import PRICE_UNITS, GrownHost
from tenure.schemas import causes as c
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.hosts import Cause
from tenure.schemas.units import HOUR, Millis
from tenure.services.policy.autoscaling import purchases
from tenure.services.policy.autoscaling.orders import give_back, give_back_and_pause
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import drain_host


def give_back_hosts(plan: Plan, pool: PoolConfig) -> None:
    """Gives back those that never joined, and those that are empty and will not work again.

    A broken or lost one is kept while an operator has it drained.
    """
    cluster = plan.cluster
    for grown in _first_to_go(cluster, pool):
        host = cluster.hosts.get(grown.name)
        if plan.is_full():
            return
        if host is None:
            if plan.is_due(grown.join_by):
                never_joined = c.NeverJoined(grown.name)
                plan.make_all(give_back_and_pause(cluster, plan.now, grown, never_joined))
        elif not cluster.running_on(grown.name):
            leaving = host.drains.get(Cause.SHRINK) or host.drains.get(Cause.RECLAIM)
            is_lost = not host.repair and host.lost  # A repair may reboot it.
            failed = not host.is_held_by_operator and (host.broken or is_lost)
            is_paused = cluster.fleet.pause_of(pool.name, grown.tier, plan.now)
            if failed and not (leaving or is_paused):
                plan.make_all(give_back_and_pause(cluster, plan.now, grown, failed))
            elif why := leaving or failed:
                plan.make_all(give_back(cluster, grown, why))


def drain_hosts_over_limits(plan: Plan, pool: PoolConfig) -> None:
    """Drains hosts past a tier's limit, and others while the cap still pays for emptying them."""
    cluster, cap = plan.cluster, pool.spending_cap
    for tier in pool.tiers:
        for grown in _staying(cluster, pool, tier)[tier.max_hosts :]:
            _drain(plan, grown, c.AboveMaxHosts(tier.name, tier.max_hosts))
    while cap is not None and not plan.is_full():
        priced = [each for each in _first_to_go(cluster, pool) if each.price]
        joined = (each for each in priced if each.name in cluster.hosts)
        staying = [each for each in joined if not _is_leaving(cluster, each)]
        if not staying:
            return
        owed = sum(each.price * _time_to_go(cluster, pool, each, plan.now) for each in priced)
        left = (cap - cluster.fleet.spent(pool.name, plan.now)) * HOUR * PRICE_UNITS - owed
        if not plan.is_due(plan.now + int(left // sum(each.price for each in staying))):
            return
        _drain(plan, staying[0], c.NearSpendingCap(purchases.spending_of(cluster, pool, plan.now)))


def drain_surplus(plan: Plan, pool: PoolConfig, wanted: Container[str]) -> None:
    """Drains each idle host, or instead one whose tier shrinks first and whose work it can take."""
    cluster = plan.cluster
    grown_hosts = [each for each in _first_to_go(cluster, pool) if each.name in cluster.hosts]
    firsts = {each.tier: place for place, each in reversed(list(enumerate(grown_hosts)))}
    surplus = {t.name: len(_staying(cluster, pool, t)) - t.min_hosts for t in pool.tiers}
    drained: set[str] = set()

    def may_go(grown: GrownHost) -> bool:
        if grown.name in wanted or cluster.hosts[grown.name].is_held_by_operator:
            return False
        return _is_leaving(cluster, grown) or surplus[grown.tier] > 0

    def drain(grown: GrownHost, why: c.ShrinkCause) -> None:
        drained.add(grown.name)
        surplus[grown.tier] -= not _is_leaving(cluster, grown)
        _drain(plan, grown, why)

    for grown in grown_hosts:
        tier = pool.tier(grown.tier)
        assert tier is not None
        if grown.name in wanted or not _is_idle(cluster, grown):
            continue
        if not plan.is_due(grown.used + tier.idle_after):
            continue
        ahead = grown_hosts[: firsts[grown.tier]]
        others = (each for each in ahead if each.name not in drained and may_go(each))
        if other := next((each for each in others if _can_move(cluster, each, grown)), None):
            drain(other, c.ReplacedByIdleHost(grown.name))
        elif may_go(grown):
            drain(grown, c.HostUnused(plan.now - grown.used))


def _first_to_go(cluster: Cluster, pool: PoolConfig) -> list[GrownHost]:
    """The newest of a tier go first."""
    order, newest_first = pool.tiers_to_shrink(), cluster.fleet.grown_hosts_of(pool.name)[::-1]
    return sorted(newest_first, key=lambda grown: order.index(grown.tier))


def _staying(cluster: Cluster, pool: PoolConfig, tier: Tier) -> list[GrownHost]:
    grown_hosts = cluster.fleet.grown_hosts_of(pool.name, tier.name)
    joined = (each for each in grown_hosts if each.name in cluster.hosts)
    return [each for each in joined if not _is_leaving(cluster, each)]


def _is_leaving(cluster: Cluster, grown: GrownHost) -> bool:
    return bool({Cause.SHRINK, Cause.RECLAIM} & cluster.hosts[grown.name].drains.keys())


def _time_to_go(cluster: Cluster, pool: PoolConfig, grown: GrownHost, now: Millis) -> Millis:
    if grown.name in cluster.hosts and _is_leaving(cluster, grown):
        return min((cluster.empty_by(grown.name, now) or now) - now, pool.spending_period)
    return purchases.notice_needed(cluster, pool)


def _is_idle(cluster: Cluster, grown: GrownHost) -> bool:
    """Unallocated work is no reason to keep a host."""
    if not cluster.hosts[grown.name].ready or cluster.reserved_on(grown.name):
        return False
    return not any(job.min_runtime for job in cluster.running_on(grown.name))


def _can_move(cluster: Cluster, source: GrownHost, target: GrownHost) -> bool:
    """Whether all the source's budgeted work could start again on the target."""
    old, new = cluster.hosts[source.name].spec, cluster.hosts[target.name]
    jobs = [job for job in cluster.running_on(source.name) if job.min_runtime]
    if cluster.reserved_on(source.name) or (jobs and old.gpus > new.spec.gpus):
        return False
    return all(
        job.request.requeue
        and any(
            layout.members == 1 and layout.hosts >> new.number & 1
            for layout in layouts_of(cluster.pool_of(job), job.shape)
        )
        for job in jobs
    )


def _drain(plan: Plan, grown: GrownHost, why: c.ShrinkCause) -> None:
    if not _is_leaving(plan.cluster, grown) and not plan.is_full():
        plan.make_all(drain_host(plan.cluster, grown.name, Cause.SHRINK, why))
        plan.wake(plan.now)  # to empty it
