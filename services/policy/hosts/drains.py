"""Emptying hosts: an operator's drains, maintenance windows, and the preemptions that they need."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import DrainRequested, MaintenanceRequested, UndrainRequested
from tenure.schemas.hosts import Cause
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import LONGEST_DURATION, Millis
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import drain_host, end_reservations, preempt
from tenure.services.policy.suspects import require_idle_checks


def drain(cluster: Cluster, now: Millis, event: DrainRequested) -> Iterator[d.Decision]:
    if Cause.OPERATOR in cluster.hosts[event.host].drains:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is draining or drained already")
    else:
        why = c.Requested(c.RequestKind.DRAINED, event.by, event.reason)
        yield from drain_host(cluster, event.host, Cause.OPERATOR, why)


def undrain(cluster: Cluster, now: Millis, event: UndrainRequested) -> Iterator[d.Decision]:
    """Ends the drains that people ordered, and gives a broken or failed host another chance."""
    name, host = event.host, cluster.hosts[event.host]
    why = c.Requested(c.RequestKind.UNDRAINED, event.by)
    endable = (Cause.OPERATOR, Cause.MAINTENANCE, *([Cause.FAULT] if host.broken else []))
    causes = [cause for cause in host.drains if cause in endable]
    is_retried = host.broken or (host.failed_idle_check and Cause.FAULT not in host.drains)
    if causes or is_retried:
        yield from (d.Undrain(name, why, cause) for cause in causes)
        if is_retried:
            yield from require_idle_checks(cluster, name, c.ChecksDue(c.Occasion.UNDRAIN))
        if is_retried and Cause.SUSPECT in host.drains and not host.is_sick:
            yield d.Undrain(name, why, Cause.SUSPECT)
    elif host.maintenance:
        why = c.Requested(c.RequestKind.MAINTENANCE_CALLED_OFF, event.by)
        yield d.Undrain(name, why, Cause.MAINTENANCE)
    elif host.cannot_launch and Cause.FAULT not in host.drains:
        yield d.NoteLaunches(name, (), why)
        if not host.is_sick:
            yield d.Undrain(name, why, Cause.SUSPECT)
    elif leaving := host.drains.get(Cause.SHRINK) or host.drains.get(Cause.RECLAIM):
        yield d.Refuse(d.Refusal.CONFLICT, f"{name} is leaving: it was {leaving}")
    elif not host.ready and not host.lost:
        state = host.fault if host.is_sick else host.drains.get(Cause.CHECK, host.fault)
        reason = f"{name} is {state}. It returns by itself once its checks pass."
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    else:
        yield d.Refuse(d.Refusal.REPEATED, f"{name} is not drained")


def plan_maintenance(
    cluster: Cluster, now: Millis, event: MaintenanceRequested
) -> Iterator[d.Decision]:
    name, start, end = event.host, event.empty_by, event.until
    host = cluster.hosts[name]
    if not 0 <= start <= (end or start) <= now + LONGEST_DURATION:
        reason = "maintenance must end after it starts, in 100 years at most."
        yield d.Refuse(d.Refusal.INVALID, reason)
    elif end is not None and end <= now:
        reason = "that maintenance would be over already. Give a later end."
        yield d.Refuse(d.Refusal.INVALID, reason)
    elif host.maintenance and (host.maintenance.empty_by, host.maintenance.until) == (start, end):
        yield d.Refuse(d.Refusal.REPEATED, f"{name} has that maintenance planned already")
    else:
        if Cause.MAINTENANCE in host.drains and start > now:
            put_off = c.Requested(c.RequestKind.MAINTENANCE_PUT_OFF, event.by)
            yield d.Undrain(name, put_off, Cause.MAINTENANCE)
        why = c.Requested(c.RequestKind.MAINTENANCE_PLANNED, event.by, event.reason)
        yield d.PlanMaintenance(name, start, end, why)
        latest, reserved = start - LAUNCH_ALLOWANCE, cluster.reserved_on(name)
        too_late = [j for j in reserved if j.reserved.start_by + j.min_runtime + j.grace > latest]
        yield from end_reservations(too_late, c.OnHost(name, why))


def keep_maintenance_windows(plan: Plan) -> None:
    for name in sorted(plan.cluster.unhealthy_or_draining):
        host = plan.cluster.hosts[name]
        if not (window := host.maintenance) or plan.is_full():
            continue
        if window.until is not None and plan.is_due(window.until):
            plan.make(d.Undrain(name, c.MaintenanceOver(), Cause.MAINTENANCE))
        elif plan.is_due(window.empty_by) and Cause.MAINTENANCE not in host.drains:
            why = c.MaintenanceBegun(window.why)
            plan.make_all(drain_host(plan.cluster, name, Cause.MAINTENANCE, why))


def empty_draining_hosts(plan: Plan) -> None:
    for name in sorted(plan.cluster.unhealthy_or_draining):
        host = plan.cluster.hosts[name]
        if plan.cluster.is_being_emptied(host):
            _empty(plan, plan.now, c.OnHost(name, host.drained_for))
        elif window := host.maintenance:
            _empty(plan, window.empty_by - LAUNCH_ALLOWANCE, c.OnHost(name, window.why))


def _empty(plan: Plan, by: Millis, why: c.OnHost) -> None:
    """Preempts each run as late as it can and still be gone by then, but never while protected."""
    for job in plan.cluster.running_on(why.host):
        due = max(job.running.protected_until, by - job.stop_time)
        if job.running.notice is None and plan.is_due(due) and not plan.is_full():
            preempt(plan, job, why)
