"""What comes of orders to providers, and of a provider's notice that it takes a host back."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.fleet import GrownHost
from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import Config
from tenure.schemas.events import OrderCarriedOut, ReclaimNoticed
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import LONGEST_DURATION, Millis, format_duration
from tenure.services.policy.details import with_detail
from tenure.services.policy.notifications import call_person
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import end_reservations
from tenure.services.policy.runs.run_exit import lose_runs, stop


def carried_out(cluster: Cluster, now: Millis, event: OrderCarriedOut) -> Iterator[d.Decision]:
    if (order := cluster.fleet.orders.get(event.number)) is None:
        yield d.Refuse(d.Refusal.REPEATED, f"order {event.number} is not under way")
        return
    outcome = with_detail("it failed" if event.fault else "carried out", event.fault)
    yield d.EndOrder(order.number, outcome)
    if event.fault and isinstance(order, d.Shrink):
        words = with_detail(
            f"{order.host} could not be given back, and may still cost", event.fault
        )
        yield from call_person(cluster, words, host=order.host)
    elif event.fault and isinstance(order, d.Grow):
        # Some may have been made, so each is given back.
        absent = (cluster.fleet.grown_hosts.get(h) for h in order.hosts if h not in cluster.hosts)
        for machine in filter(None, absent):
            yield from give_up(cluster, now, machine, with_detail("it gave no host", event.fault))


def give_up(cluster: Cluster, now: Millis, machine: GrownHost, reason: str) -> Iterator[d.Decision]:
    yield from _pause(cluster, now, machine, reason)
    yield from give_back(cluster, machine, reason)


def give_back(cluster: Cluster, machine: GrownHost, reason: str) -> Iterator[d.Decision]:
    if machine.name in cluster.hosts:
        yield d.RemoveHost(machine.name, reason)
    yield d.Shrink(cluster.fleet.last_order + 1, machine.pool, machine.tier, machine.name, reason)


def reclaim(cluster: Cluster, now: Millis, event: ReclaimNoticed) -> Iterator[d.Decision]:
    """No protection can hold against this, so each run gets its signal now."""
    name = event.host
    if Cause.RECLAIM in cluster.hosts[name].drains:
        yield d.Refuse(d.Refusal.REPEATED, f"{name} is being reclaimed already")
        return
    grace = min(max(0, event.notice), LONGEST_DURATION)
    reason = f"reclaimed by its provider, with a notice of {format_duration(grace)}"
    yield d.Drain(name, reason, Cause.RECLAIM, now + grace)
    yield from end_reservations(cluster.reserved_on(name), f"{name} was {reason}")
    for job in cluster.running_on(name):
        if job.running.stopping_as in (None, Outcome.PREEMPTED):
            yield stop(job, Outcome.PREEMPTED, f"preempted because {name} was {reason}")
    if machine := cluster.fleet.grown_hosts.get(name):
        yield from _pause(cluster, now, machine, f"it took {name} back")


def lose_reclaimed_hosts(plan: Plan) -> None:
    """One that no pool grew may join again, as after any loss."""
    cluster = plan.cluster
    for name in sorted(cluster.unhealthy_or_draining):
        host = cluster.hosts[name]
        if host.reclaimed_at is None or not plan.is_due(host.reclaimed_at) or plan.is_full():
            continue
        plan.make(d.LoseHost(name, "its provider took it back"))
        reason = f"its provider took {name} back"
        plan.make_all(lose_runs(cluster, plan.now, name, reason, is_gone=True))
        plan.make(d.Undrain(name, "its notice is over", Cause.RECLAIM))


def find_orphan(cluster: Cluster, config: Config) -> str | None:
    """A tier's commands are needed until its last host has been given back."""
    for each in (*cluster.fleet.grown_hosts.values(), *cluster.fleet.orders.values()):
        assert isinstance(each, GrownHost | d.Grow | d.Shrink)
        if config.pool(each.pool).tier(each.tier) is None:
            return (
                f"tier {each.tier} of pool {each.pool} still has hosts. "
                "Keep it, with max_hosts = 0, until they are gone."
            )
    return None


def _pause(cluster: Cluster, now: Millis, machine: GrownHost, reason: str) -> Iterator[d.Decision]:
    tier = cluster.config.pool(machine.pool).tier(machine.tier)
    assert tier is not None
    before = cluster.fleet.pauses.get((machine.pool, tier.name))
    if before is None or before.until < now + tier.retry_after:
        yield d.PauseTier(machine.pool, tier.name, now + tier.retry_after, reason)
