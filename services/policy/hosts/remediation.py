"""Drains and repairs sick hosts, with no person involved.

    sick -> suspect -> draining -> each repair in turn, and the checks after it -> ready
                                -> broken, if no repair helps or the fault keeps coming back

A check can be wrong, and then it is wrong everywhere. So a host that fails one of the site's
checks is only suspect until the others have reported, a check that fails on nearly all hosts is
ignored, and only so many hosts are drained at once. The checks for slowdowns count as the site's,
since a hot room or a switch that is down slows many sound hosts.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.config.health import LAST_CHECK_NUMBER
from tenure.schemas.events import HostChecked, HostJoined, RepairEnded
from tenure.schemas.hosts import Cause, Condition
from tenure.schemas.units import HOUR, Millis
from tenure.services.policy.notifications import notify_operators
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import drain_host, end_reservations
from tenure.services.policy.runs.run_exit import lose_runs
from tenure.services.policy.suspects import (
    hosts_drained_for,
    max_drains,
    require_idle_checks,
    suspect,
    time_to_compare,
    wrong_checks,
)

EARLY_IN_A_RUN = HOUR  # or within its minimum runtime
_IN_SERVICE = {Cause.SUSPECT, Cause.CHECK}  # These causes close a host only until more is known.


def checked(cluster: Cluster, now: Millis, event: HostChecked) -> Iterator[d.Decision]:
    name, host = event.host, cluster.hosts[event.host]
    site_checks = _site_checks(event)
    if host.repair or event.repairs != host.repairs:
        yield d.Refuse(d.Refusal.REPEATED, f"that check of {name} is from before its last repair")
    elif (event.condition, site_checks) == (host.condition, host.site_checks):
        yield d.Refuse(d.Refusal.REPEATED, f"{name} is known to be {host.condition}")
    else:
        were_operators_told = any(map(_is_sick_in_use, _unhealthy_or_draining(cluster)))
        note = d.NoteHealth(name, event.condition, _finding(event), site_checks)
        yield from _note_health(cluster, now, note)
        yield from _drain_if_allowed(cluster, now, host)
        if _is_sick_in_use(host) and not were_operators_told:
            out = _hosts_out(cluster, host)
            why = c.SickButInUse(name, host.finding, out, max_drains(cluster))
            yield from notify_operators(cluster, why, host=name)


def note_health_at_joining(
    cluster: Cluster, now: Millis, event: HostJoined
) -> Iterator[d.Decision]:
    """A host that joins sick is only suspect at first: after a boot, a fabric may come up late."""
    host = cluster.hosts[event.host.name]
    if event.condition is not Condition.WELL and not host.repair:
        note = d.NoteHealth(host.spec.name, event.condition, _finding(event), _site_checks(event))
        yield from _note_health(cluster, now, note, has_just_joined=True)


def repair_ended(cluster: Cluster, now: Millis, event: RepairEnded) -> Iterator[d.Decision]:
    repair = cluster.hosts[event.host].repair
    if repair is None or repair.number != event.number:
        reason = f"repair {event.number} of {event.host} is not under way"
        yield d.Refuse(d.Refusal.REPEATED, reason)
    else:
        yield d.EndRepair(event.host, event.condition, _finding(event))
        yield from require_idle_checks(cluster, event.host, c.ChecksDue(c.Occasion.REPAIR))


def drain_for_idle_check(cluster: Cluster, now: Millis, host: Host) -> Iterator[d.Decision]:
    """For a host that was just found at fault. Past `max_drains` it is closed, but not repaired."""
    yield from _drain_if_allowed(cluster, now, host)
    if Cause.FAULT not in host.drains:
        name, out = host.spec.name, _hosts_out(cluster, host)
        yield from suspect(cluster, host, now)
        why = c.SickButInUse(name, host.fault, out, max_drains(cluster))
        yield from notify_operators(cluster, why, host=name)


def remediate_sick_hosts(plan: Plan) -> None:
    cluster = plan.cluster
    plan.make_all(_ignore_wrong_checks(cluster, plan.now))
    hosts = _unhealthy_or_draining(cluster)
    for host in hosts:
        if Cause.SUSPECT in host.drains and not plan.is_full():
            plan.make_all(_reopen_suspect(plan, host))
        if Cause.FAULT in host.drains and not host.broken and not plan.is_full():
            plan.make_all(_advance_repair(plan, host))
        elif host.returns_by_itself and not host.is_sick and not plan.is_full():
            plan.make(d.Undrain(host.spec.name, c.Recovered(host.is_ignored), Cause.FAULT))
    for host in sorted((each for each in hosts if each.is_sick), key=lambda h: not h.is_dead):
        if not plan.is_full() and plan.make_all(_drain_if_allowed(cluster, plan.now, host)):
            plan.wake(plan.now)


def _note_health(
    cluster: Cluster, now: Millis, note: d.NoteHealth, has_just_joined: bool = False
) -> Iterator[d.Decision]:
    host = cluster.hosts[note.host]
    had_failed = host.fails_checks
    yield replace(note, ignored=host.is_ignored and _is_wrong(note, wrong_checks(cluster)))
    yield from _ignore_wrong_checks(cluster, now)
    wait = time_to_compare(cluster, host)
    if host.fails_checks and has_just_joined:
        yield from suspect(cluster, host, now + max(wait, cluster.config.health.check_timeout))
    elif host.fails_checks and wait and not had_failed:
        yield from _suspect_if_allowed(cluster, host, now + wait)


def _ignore_wrong_checks(cluster: Cluster, now: Millis) -> Iterator[d.Decision]:
    """Starts or stops ignoring each host's finding. Operators are told when the first starts."""
    wrong, hosts = wrong_checks(cluster), _unhealthy_or_draining(cluster)
    was_any_ignored = any(host.is_ignored for host in hosts)
    for host in hosts:
        note = d.NoteHealth(host.spec.name, host.condition, host.finding, host.site_checks)
        ignored = _is_wrong(note, wrong) and not (host.broken or host.repair)
        if ignored == host.is_ignored:
            continue
        yield replace(note, ignored=ignored)
        if not ignored:
            yield from _suspect_if_allowed(cluster, host, now + time_to_compare(cluster, host))
        elif not was_any_ignored:
            was_any_ignored = True
            why = c.ChecksIgnored(host.site_checks, host.spec.name, host.finding)
            yield from notify_operators(cluster, why)


def _is_wrong(note: d.NoteHealth, wrong: set[int]) -> bool:
    return bool(note.site_checks) and wrong.issuperset(note.site_checks)


def _suspect_if_allowed(cluster: Cluster, host: Host, until: Millis) -> Iterator[d.Decision]:
    if host.drains or _hosts_out(cluster, host) < max_drains(cluster):
        yield from suspect(cluster, host, until)


def _reopen_suspect(plan: Plan, host: Host) -> Iterator[d.Decision]:
    """Reopens a host that is well again, or that only failed launches and cannot be repaired."""
    name = host.spec.name
    is_due = host.is_sick and plan.is_due(host.suspect_until)
    if is_due and not host.fails_checks and not _may_drain(plan.cluster, host):
        yield d.NoteLaunches(name, (), c.LaunchesRetried())
        yield d.Undrain(name, c.LaunchesRetried(), Cause.SUSPECT)
    elif not host.is_sick:
        yield d.Undrain(name, c.Recovered(host.is_ignored), Cause.SUSPECT)


def _drain_if_allowed(cluster: Cluster, now: Millis, host: Host) -> Iterator[d.Decision]:
    """Drains a sick host, within `max_drains`. If it is dead, its runs are lost at once."""
    name, is_suspect = host.spec.name, Cause.SUSPECT in host.drains
    is_due = not is_suspect or host.suspect_until <= now
    if is_due and _may_drain(cluster, host):
        yield from drain_host(cluster, name, Cause.FAULT, c.FoundSick(host.fault))
        if is_suspect:
            yield d.Undrain(name, c.SuspicionConfirmed(), Cause.SUSPECT)
        if host.fails_checks:
            yield from _blame_young_runs(cluster, now, name)
    if host.is_dead:
        why = c.OnHost(name, c.FoundSick(host.finding))
        yield from end_reservations(cluster.reserved_on(name), why)
        if is_due and host.drains.keys() - _IN_SERVICE:  # One that is not drained keeps them.
            yield from lose_runs(cluster, now, why)


def _may_drain(cluster: Cluster, host: Host) -> bool:
    """A host that only fails launches is drained only if there is a repair to try."""
    is_worth_it = host.fails_checks or (host.cannot_launch and bool(cluster.config.health.repairs))
    is_in_service = host.drains.keys() <= _IN_SERVICE
    return is_worth_it and is_in_service and _hosts_out(cluster, host) < max_drains(cluster)


def _advance_repair(plan: Plan, host: Host) -> Iterator[d.Decision]:
    """The next step for a host that is drained for a fault."""
    cluster, name = plan.cluster, host.spec.name
    health, is_empty = cluster.config.health, not cluster.running_on(name)
    if host.repair:
        if plan.is_due(host.repair.until):
            yield from _condemn(cluster, host, c.RepairTimedOut(host.repair.why))
    elif (times := len(host.fault_drains)) > health.max_relapses + 1:
        if is_empty:
            yield from _condemn(cluster, host, c.KeepsRelapsing(times, health.relapse_window))
    elif not host.is_sick:
        if Cause.CHECK not in host.drains:  # Its idle checks decide too whether a repair helped.
            yield d.Undrain(name, c.Recovered(host.is_ignored), Cause.FAULT)
    elif is_empty and not (host.is_held_by_operator or host.check):
        if host.repairs_tried < len(health.repairs):
            yield _next_repair(plan, host)
        else:
            yield from _condemn(cluster, host, c.RepairsFailed(host.repairs_tried))


def _next_repair(plan: Plan, host: Host) -> d.Repair:
    config, index = plan.cluster.config, host.repairs_tried
    health = config.health
    until = plan.now + health.repair_timeout + health.check_timeout + config.policy.host_lost_after
    plan.wake(until)
    why = c.NextRepair(index + 1, len(health.repairs))
    return d.Repair(host.spec.name, host.repairs + 1, health.repairs[index], until, why)


def _condemn(cluster: Cluster, host: Host, why: c.HostCause) -> Iterator[d.Decision]:
    name = host.spec.name
    found = c.FoundSick(host.fault) if host.is_sick else host.drains[Cause.FAULT]
    yield d.Condemn(name, why)
    yield from notify_operators(cluster, c.HostBroken(name, why, found), host=name)


def _blame_young_runs(cluster: Cluster, now: Millis, host: str) -> Iterator[d.Decision]:
    """Any long, wide run meets a fault in the end. One that meets it early may have caused it."""
    for job in cluster.running_on(host):
        age = now - job.running.start
        is_blamed = job.running.blamed or host in job.blamed_for
        if not is_blamed and age <= max(job.min_runtime, EARLY_IN_A_RUN):
            yield d.Blame(job.id, job.runs, host, c.HostFellSick(host, age))


def _finding(event: HostChecked | HostJoined | RepairEnded) -> c.Checked:
    return c.Checked(event.condition, c.clipped(event.detail))


def _site_checks(event: HostChecked | HostJoined) -> tuple[int, ...]:
    return () if event.condition is Condition.WELL else event.site_checks[:LAST_CHECK_NUMBER]


def _unhealthy_or_draining(cluster: Cluster) -> list[Host]:
    return [cluster.hosts[name] for name in sorted(cluster.unhealthy_or_draining)]


def _is_sick_in_use(host: Host) -> bool:
    return host.is_sick and not host.drains


def _hosts_out(cluster: Cluster, host: Host) -> int:
    """Those that faults keep out of service. Suspects count, unless `host` is one of them."""
    if Cause.SUSPECT in host.drains:
        return hosts_drained_for(cluster, Cause.FAULT)
    return hosts_drained_for(cluster, Cause.FAULT, Cause.SUSPECT)
