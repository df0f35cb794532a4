"""What comes of orders to providers, and of a provider's notice that it takes a host back."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.fleet import GrownHost
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import Config
from tenure.schemas.events import OrderCarriedOut, ReclaimNoticed
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import LONGEST_DURATION, Millis
from tenure.services.policy.notifications import notify_operators
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import drain_host
from tenure.services.policy.runs.run_exit import lose_runs, stop


def carried_out(cluster: Cluster, now: Millis, event: OrderCarriedOut) -> Iterator[d.Decision]:
    if (order := cluster.fleet.orders.get(event.number)) is None:
        yield d.Refuse(d.Refusal.REPEATED, f"order {event.number} is not under way")
        return
    why = c.ProviderAnswered(c.clipped(event.fault))
    yield d.EndOrder(order.number, why)
    if why.fault and isinstance(order, d.Shrink):
        yield from notify_operators(cluster, c.NotGivenBack(order.host, why.fault), host=order.host)
    elif why.fault and isinstance(order, d.Grow):
        # The provider may have made some of the hosts before it failed, so each is given back.
        absent = (cluster.fleet.grown_hosts.get(h) for h in order.hosts if h not in cluster.hosts)
        for grown in filter(None, absent):
            yield from give_back_and_pause(cluster, now, grown, why)


def give_back_and_pause(
    cluster: Cluster, now: Millis, grown: GrownHost, why: c.HostCause
) -> Iterator[d.Decision]:
    """For a host that has failed, as the tier's next one may fail too."""
    yield from _pause(cluster, now, grown, why)
    yield from give_back(cluster, grown, why)


def give_back(cluster: Cluster, grown: GrownHost, why: c.HostCause) -> Iterator[d.Decision]:
    if grown.name in cluster.hosts:
        yield d.RemoveHost(grown.name, why)
    yield d.Shrink(cluster.fleet.last_order + 1, grown.pool, grown.tier, grown.name, why)


def reclaim(cluster: Cluster, now: Millis, event: ReclaimNoticed) -> Iterator[d.Decision]:
    """No minimum runtime can hold against this, so each run gets its stop signal now."""
    name = event.host
    if Cause.RECLAIM in cluster.hosts[name].drains:
        yield d.Refuse(d.Refusal.REPEATED, f"{name} is being reclaimed already")
        return
    why = c.ReclaimNotice(min(max(0, event.notice), LONGEST_DURATION))
    yield from drain_host(cluster, name, Cause.RECLAIM, why, now + why.notice)
    for job in cluster.running_on(name):
        if job.running.stopping_as in (None, Outcome.PREEMPTED):
            yield stop(job, Outcome.PREEMPTED, c.Preempted(c.OnHost(name, why)))
    if grown := cluster.fleet.grown_hosts.get(name):
        yield from _pause(cluster, now, grown, c.OnHost(name, c.Reclaimed()))


def lose_reclaimed_hosts(plan: Plan) -> None:
    """One that belongs to no tier may join again later, as after any loss."""
    cluster, why = plan.cluster, c.Reclaimed()
    for name in sorted(cluster.unhealthy_or_draining):
        host = cluster.hosts[name]
        if host.reclaimed_at is None or not plan.is_due(host.reclaimed_at) or plan.is_full():
            continue
        plan.make(d.LoseHost(name, why))
        plan.make_all(lose_runs(cluster, plan.now, c.OnHost(name, why), is_gone=True))
        plan.make(d.Undrain(name, why, Cause.RECLAIM))


def tier_left_with_hosts(cluster: Cluster, config: Config) -> str | None:
    """A tier's commands are needed until its last host has been given back."""
    for each in (*cluster.fleet.grown_hosts.values(), *cluster.fleet.orders.values()):
        assert isinstance(each, GrownHost | d.Grow | d.Shrink)
        if config.pool(each.pool).tier(each.tier) is None:
            return (
                f"tier {each.tier} of pool {each.pool} still has hosts. "
                "Keep it, with max_hosts = 0, until they are gone."
            )
    return None


def _pause(
    cluster: Cluster, now: Millis, grown: GrownHost, why: c.HostCause | c.OnHost
) -> Iterator[d.Decision]:
    tier = cluster.config.pool(grown.pool).tier(grown.tier)
    assert tier is not None
    before = cluster.fleet.pauses.get(grown.pool, {}).get(tier.name)
    if before is None or before.until < now + tier.retry_after:
        yield d.PauseTier(grown.pool, tier.name, now + tier.retry_after, why)
