"""Emptying hosts: an operator's drains, maintenance windows, and the preemptions that they need."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas import decisions as d
from tenure.schemas.events import DrainRequested, MaintenanceRequested, UndrainRequested
from tenure.schemas.hosts import Cause
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import LONGEST_DURATION, Millis
from tenure.services.policy.details import with_detail
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import end_reservations, preempt


def drain(cluster: Cluster, now: Millis, event: DrainRequested) -> Iterator[d.Decision]:
    if Cause.OPERATOR in cluster.hosts[event.host].drains:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is draining or drained already")
    else:
        reason = with_detail(f"drained by {event.by}", event.reason)
        yield from begin_drain(cluster, event.host, Cause.OPERATOR, reason)


def begin_drain(cluster: Cluster, host: str, cause: Cause, reason: str) -> Iterator[d.Decision]:
    yield d.Drain(host, reason, cause)
    yield from end_reservations(cluster.reserved_on(host), f"{host} was {reason}")


def undrain(cluster: Cluster, now: Millis, event: UndrainRequested) -> Iterator[d.Decision]:
    """It ends what people ordered, and gives a broken host another chance."""
    host = cluster.hosts[event.host]
    ordered = (Cause.OPERATOR, Cause.MAINTENANCE, *([Cause.FAULT] if host.broken else []))
    causes = [cause for cause in host.drains if cause in ordered]
    if causes:
        yield from (d.Undrain(event.host, f"given back by {event.by}", cause) for cause in causes)
    elif host.maintenance:
        yield d.Undrain(event.host, f"maintenance called off by {event.by}", Cause.MAINTENANCE)
    elif host.cannot_launch and Cause.FAULT not in host.drains:
        yield d.NoteLaunches(event.host, (), f"given back by {event.by}")
        if not host.is_sick:
            yield d.Undrain(event.host, f"given back by {event.by}", Cause.SUSPECT)
    elif host.drains.keys() - {Cause.FAULT, Cause.SUSPECT}:
        yield d.Refuse(d.Refusal.CONFLICT, f"{event.host} is leaving: it was {host.drain}")
    elif not host.ready and not host.lost:
        reason = f"{event.host} is {host.fault}. It returns by itself once its checks pass."
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    else:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is not drained")


def plan_maintenance(
    cluster: Cluster, now: Millis, event: MaintenanceRequested
) -> Iterator[d.Decision]:
    name, start, end = event.host, event.empty_by, event.until
    host = cluster.hosts[name]
    if not 0 <= start <= (end or start) <= now + LONGEST_DURATION:
        yield d.Refuse(
            d.Refusal.INVALID, "maintenance must end after it starts, in 100 years at most."
        )
    elif end is not None and end <= now:
        yield d.Refuse(
            d.Refusal.INVALID, "that maintenance would be over already. Give a later end."
        )
    elif host.maintenance and (host.maintenance.empty_by, host.maintenance.until) == (start, end):
        yield d.Refuse(d.Refusal.REPEATED, f"{name} has that maintenance planned already")
    else:
        reason = with_detail(f"maintenance planned by {event.by}", event.reason)
        if Cause.MAINTENANCE in host.drains and start > now:
            yield d.Undrain(name, f"maintenance put off by {event.by}", Cause.MAINTENANCE)
        yield d.PlanMaintenance(name, start, end, reason)
        latest = start - LAUNCH_ALLOWANCE
        promised = cluster.reserved_on(name)
        too_late = [j for j in promised if j.reserved.start_by + j.min_runtime + j.grace > latest]
        yield from end_reservations(too_late, f"{name} has {reason}")


def keep_maintenance_windows(plan: Plan) -> None:
    for name in sorted(plan.cluster.unhealthy_or_draining):
        host = plan.cluster.hosts[name]
        if not (window := host.maintenance) or plan.is_full():
            continue
        if window.until is not None and plan.is_due(window.until):
            plan.make(d.Undrain(name, "its maintenance is over", Cause.MAINTENANCE))
        elif plan.is_due(window.empty_by) and Cause.MAINTENANCE not in host.drains:
            reason = f"drained for {window.reason}"
            plan.make_all(begin_drain(plan.cluster, name, Cause.MAINTENANCE, reason))


def empty_draining_hosts(plan: Plan) -> None:
    for name in sorted(plan.cluster.unhealthy_or_draining):
        host = plan.cluster.hosts[name]
        if plan.cluster.is_being_emptied(host):
            _empty(plan, host, plan.now, f"was {host.drain}")
        elif window := host.maintenance:
            _empty(plan, host, window.empty_by - LAUNCH_ALLOWANCE, f"has {window.reason}")


def warning(cluster: Cluster, job: Job) -> str:
    """What the emptying of one of its hosts will do to a run, if anything."""
    hosts = [cluster.hosts[name] for name in job.running.hosts]
    for host in hosts:
        if cluster.is_being_emptied(host):
            return f"It is preempted once unprotected, because {host.spec.name} was {host.drain}."
    for host in hosts:
        if host.maintenance:
            return f"Once unprotected, it must make way for the maintenance of {host.spec.name}."
    return ""


def _empty(plan: Plan, host: Host, by: Millis, because: str) -> None:
    """Each run goes as late as lets it be gone by then, and never while it is protected."""
    for job in plan.cluster.running_on(host.spec.name):
        due = max(job.running.protected_until, by - job.grace)
        if job.running.notice is None and plan.is_due(due) and not plan.is_full():
            preempt(plan, job, None, f"preempted because {host.spec.name} {because}")
