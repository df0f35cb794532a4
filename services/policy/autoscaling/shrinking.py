"""Gives hosts back, by draining them: those that fail, cost too much, or are not needed."""

from collections.abc import Container

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.fleet import PRICE_UNITS, GrownHost
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.hosts import Cause
from tenure.schemas.units import HOUR, Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy.autoscaling import purchases
from tenure.services.policy.autoscaling.orders import give_back, give_up
from tenure.services.policy.hosts.drains import begin_drain
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.policy.plan import Plan


def give_back_hosts(plan: Plan, pool: PoolConfig) -> None:
    """Those that never joined, and those that are empty and will not work again.

    A sick or silent one is left to whoever has drained it, until the cap or its provider takes it.
    """
    cluster = plan.cluster
    for machine in _first_to_go(cluster, pool):
        host = cluster.hosts.get(machine.name)
        if plan.is_full():
            return
        if host is None:
            if plan.is_due(machine.join_by):
                plan.make_all(give_up(cluster, plan.now, machine, f"{machine.name} never joined"))
        elif not cluster.running_on(machine.name):
            leaving = host.drains.get(Cause.SHRINK) or host.drains.get(Cause.RECLAIM)
            failed = not host.is_held_by_operator and (
                host.broken or (not host.repair and host.lost)
            )
            is_paused = cluster.fleet.pause_of(pool.name, machine.tier, plan.now)
            if failed and not (leaving or is_paused):
                plan.make_all(give_up(cluster, plan.now, machine, failed))  # The next may fail too.
            elif reason := leaving or failed:
                plan.make_all(give_back(cluster, machine, reason))


def drain_what_may_not_stay(plan: Plan, pool: PoolConfig) -> None:
    cluster, cap = plan.cluster, pool.spending_cap
    for tier in pool.tiers:
        staying = _staying(cluster, pool, tier)
        for machine in staying[tier.max_hosts :]:
            _drain(plan, machine, f"{tier.name} may have {plural(tier.max_hosts, 'host')}")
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
        _drain(plan, staying[0], purchases.spending(cluster, pool, plan.now))


def drain_surplus(plan: Plan, pool: PoolConfig, wanted: Container[str]) -> None:
    """An idle host takes over from one that should go before it, if it can, and else goes."""
    cluster = plan.cluster
    machines = [each for each in _first_to_go(cluster, pool) if each.name in cluster.hosts]
    firsts = {each.tier: place for place, each in reversed(list(enumerate(machines)))}
    surplus = {t.name: len(_staying(cluster, pool, t)) - t.min_hosts for t in pool.tiers}
    relieved: set[str] = set()

    def may_go(machine: GrownHost) -> bool:
        if machine.name in wanted or cluster.hosts[machine.name].is_held_by_operator:
            return False
        return _is_leaving(cluster, machine) or surplus[machine.tier] > 0

    def relieve(machine: GrownHost, because: str) -> None:
        relieved.add(machine.name)
        surplus[machine.tier] -= not _is_leaving(cluster, machine)
        _drain(plan, machine, because)

    for machine in machines:
        tier = pool.tier(machine.tier)
        assert tier is not None
        if machine.name in wanted or not _is_idle(cluster, machine):
            continue
        if not plan.is_due(machine.used + tier.idle_after):
            continue
        ahead = machines[: firsts[machine.tier]]
        others = (each for each in ahead if each.name not in relieved and may_go(each))
        if other := next((each for each in others if _can_move(cluster, each, machine)), None):
            relieve(other, f"{machine.name} is idle, and can take its work")
        elif may_go(machine):
            relieve(machine, f"it has been idle for {format_duration(plan.now - machine.used)}")


def _first_to_go(cluster: Cluster, pool: PoolConfig) -> list[GrownHost]:
    """The newest of a tier go first."""
    order, machines = pool.tiers_to_shrink(), cluster.fleet.grown_hosts_of(pool.name)
    machines.reverse()
    return sorted(machines, key=lambda machine: order.index(machine.tier))


def _staying(cluster: Cluster, pool: PoolConfig, tier: Tier) -> list[GrownHost]:
    machines = cluster.fleet.grown_hosts_of(pool.name, tier.name)
    joined = (each for each in machines if each.name in cluster.hosts)
    return [each for each in joined if not _is_leaving(cluster, each)]


def _is_leaving(cluster: Cluster, machine: GrownHost) -> bool:
    return bool({Cause.SHRINK, Cause.RECLAIM} & cluster.hosts[machine.name].drains.keys())


def _time_to_go(cluster: Cluster, pool: PoolConfig, machine: GrownHost, now: Millis) -> Millis:
    if machine.name in cluster.hosts and _is_leaving(cluster, machine):
        return min((cluster.empty_by(machine.name, now) or now) - now, pool.spending_period)
    return purchases.notice_needed(cluster, pool)


def _is_idle(cluster: Cluster, machine: GrownHost) -> bool:
    """Unallocated work is no reason to keep a host."""
    if not cluster.hosts[machine.name].ready or cluster.reserved_on(machine.name):
        return False
    return not any(job.min_runtime for job in cluster.running_on(machine.name))


def _can_move(cluster: Cluster, source: GrownHost, target: GrownHost) -> bool:
    """Whether all its budgeted work could start again there. A promise is never broken for this."""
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


def _drain(plan: Plan, machine: GrownHost, because: str) -> None:
    if not _is_leaving(plan.cluster, machine) and not plan.is_full():
        reason = f"given back, as {because}"
        plan.make_all(begin_drain(plan.cluster, machine.name, Cause.SHRINK, reason))
        plan.wake(plan.now)  # to empty it
