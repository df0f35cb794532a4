"""How a sick host comes back with no person involved.

    sick -> suspect -> draining -> each repair in turn, and the checks after it -> ready
                                -> broken, if no repair helps or the fault keeps coming back

A check can be wrong, and then it is wrong everywhere. So a host that fails one of the site's
checks is only suspect until the others have reported, a check that fails on nearly all hosts is
ignored, and only so many hosts are drained at once.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.schemas import decisions as d
from tenure.schemas.config.health import MAX_COMMANDS
from tenure.schemas.events import HostChecked, HostJoined, RepairEnded
from tenure.schemas.hosts import Cause, Condition
from tenure.schemas.units import HOUR, Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy.details import with_detail
from tenure.services.policy.hosts.drains import begin_drain
from tenure.services.policy.notifications import call_person
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import end_reservations
from tenure.services.policy.runs.run_exit import lose_runs
from tenure.services.policy.suspects import suspect, time_to_compare, wrong_checks

HOSTS_PER_DRAIN = 5
LEAST_CAP = 2
EARLY_IN_A_RUN = HOUR  # or within its minimum runtime


def checked(cluster: Cluster, now: Millis, event: HostChecked) -> Iterator[d.Decision]:
    name, host = event.host, cluster.hosts[event.host]
    site_checks = _site_checks(event)
    if host.repair or event.repairs != host.repairs:
        yield d.Refuse(d.Refusal.REPEATED, f"that check of {name} is from before its last repair")
    elif (event.condition, site_checks) == (host.condition, host.site_checks):
        yield d.Refuse(d.Refusal.REPEATED, f"{name} is known to be {host.condition}")
    else:
        was_anyone_waiting = any(
            _is_sick_in_use(cluster.hosts[other]) for other in cluster.unhealthy_or_draining
        )
        note = d.NoteHealth(name, event.condition, _finding(event), site_checks)
        yield from _note_health(cluster, now, note)
        yield from _take_out(cluster, now, host)
        if _is_sick_in_use(host) and not was_anyone_waiting:
            cap = _cap_is_reached(cluster, host)
            reason = f"{name} is {host.finding}, and stays undrained: {cap}"
            yield from call_person(cluster, reason, host=name)


def joined_sick(cluster: Cluster, now: Millis, event: HostJoined) -> Iterator[d.Decision]:
    """It takes no run until its checks pass. After a boot, a fabric may come up a little late."""
    host = cluster.hosts[event.host.name]
    if event.condition is not Condition.WELL and not host.repair:
        found = event.condition, _finding(event), _site_checks(event)
        yield from _note_health(cluster, now, d.NoteHealth(host.spec.name, *found), is_new=True)


def repair_ended(cluster: Cluster, now: Millis, event: RepairEnded) -> Iterator[d.Decision]:
    repair = cluster.hosts[event.host].repair
    if repair is None or repair.number != event.number:
        yield d.Refuse(
            d.Refusal.REPEATED, f"repair {event.number} of {event.host} is not under way"
        )
    else:
        yield d.EndRepair(event.host, event.condition, _finding(event))


def remediate_sick_hosts(plan: Plan) -> None:
    cluster = plan.cluster
    plan.make_all(_ignore_wrong_checks(cluster, plan.now))
    hosts = [cluster.hosts[name] for name in sorted(cluster.unhealthy_or_draining)]
    for host in hosts:
        if Cause.SUSPECT in host.drains and not plan.is_full():
            plan.make_all(_review_suspect(plan, host))
        if Cause.FAULT in host.drains and not host.broken and not plan.is_full():
            plan.make_all(_treat(plan, host))
    for host in sorted((each for each in hosts if each.is_sick), key=lambda h: not h.is_dead):
        if not plan.is_full() and plan.make_all(_take_out(cluster, plan.now, host)):
            plan.wake(plan.now)


def _note_health(
    cluster: Cluster, now: Millis, note: d.NoteHealth, is_new: bool = False
) -> Iterator[d.Decision]:
    host = cluster.hosts[note.host]
    had_failed = host.fails_checks
    yield replace(note, ignored=host.is_ignored and _is_wrong(note, wrong_checks(cluster)))
    yield from _ignore_wrong_checks(cluster, now)
    wait = time_to_compare(cluster, host)
    if host.fails_checks and is_new:
        yield from suspect(cluster, host, now + max(wait, cluster.config.health.check_timeout))
    elif host.fails_checks and wait and not had_failed:
        yield from _suspect_within_cap(cluster, host, now + wait)


def _ignore_wrong_checks(cluster: Cluster, now: Millis) -> Iterator[d.Decision]:
    wrong = wrong_checks(cluster)
    hosts = [cluster.hosts[name] for name in sorted(cluster.unhealthy_or_draining)]
    was_any_ignored = any(host.is_ignored for host in hosts)
    for host in hosts:
        note = d.NoteHealth(host.spec.name, host.condition, host.finding, host.site_checks)
        ignored = _is_wrong(note, wrong) and not (host.broken or host.repair)
        if ignored == host.is_ignored:
            continue
        yield replace(note, ignored=ignored)
        if not ignored:
            yield from _suspect_within_cap(cluster, host, now + time_to_compare(cluster, host))
        elif not was_any_ignored:
            was_any_ignored, numbers = True, " and ".join(map(str, host.site_checks))
            reason = f"check {numbers} of [health] fails on nearly all hosts, and is ignored"
            yield from call_person(cluster, f"{reason}. {host.spec.name} is {host.finding}")


def _is_wrong(note: d.NoteHealth, wrong: set[int]) -> bool:
    return bool(note.site_checks) and wrong.issuperset(note.site_checks)


def _suspect_within_cap(cluster: Cluster, host: Host, until: Millis) -> Iterator[d.Decision]:
    if host.drains or not _cap_is_reached(cluster, host):
        yield from suspect(cluster, host, until)


def _review_suspect(plan: Plan, host: Host) -> Iterator[d.Decision]:
    name = host.spec.name
    is_due = host.is_sick and plan.is_due(host.suspect_until)
    if is_due and not host.fails_checks and not _may_drain(plan.cluster, host):
        yield d.NoteLaunches(name, (), "launches are tried again")
        yield d.Undrain(name, "launches are tried again", Cause.SUSPECT)
    elif not host.is_sick:
        yield d.Undrain(name, _why_well(host), Cause.SUSPECT)


def _take_out(cluster: Cluster, now: Millis, host: Host) -> Iterator[d.Decision]:
    """Drain a sick host, if the cap allows. If it is dead, its runs are lost at once."""
    name, is_suspect = host.spec.name, Cause.SUSPECT in host.drains
    is_due = not is_suspect or host.suspect_until <= now
    if is_due and _may_drain(cluster, host):
        yield from begin_drain(cluster, name, Cause.FAULT, f"found {host.fault}")
        if is_suspect:
            yield d.Undrain(name, "it is drained for its fault instead", Cause.SUSPECT)
        if host.fails_checks:
            yield from _blame_young_runs(cluster, now, name)
    if host.is_dead:
        reason = f"{name} was found {host.finding}"
        yield from end_reservations(cluster.reserved_on(name), reason)
        if is_due and host.drains.keys() - {Cause.SUSPECT}:  # Past the cap it keeps its runs.
            yield from lose_runs(cluster, now, name, reason)


def _may_drain(cluster: Cluster, host: Host) -> bool:
    """A host that only fails launches is drained only if there is a repair to try."""
    is_worth_it = host.fails_checks or (host.cannot_launch and bool(cluster.config.health.repairs))
    is_in_service = host.drains.keys() <= {Cause.SUSPECT}
    return is_worth_it and is_in_service and not _cap_is_reached(cluster, host)


def _treat(plan: Plan, host: Host) -> Iterator[d.Decision]:
    cluster, name = plan.cluster, host.spec.name
    health, is_empty = cluster.config.health, not cluster.running_on(name)
    if host.repair:
        if plan.is_due(host.repair.until):
            yield from _condemn(cluster, host, f"it never came back from {host.repair.reason}")
    elif len(host.fault_drains) > health.max_relapses + 1:
        if is_empty:
            often = f"{len(host.fault_drains)} times in {format_duration(health.relapse_window)}"
            yield from _condemn(cluster, host, f"it fell sick {often}")
    elif not host.is_sick:
        yield d.Undrain(name, _why_well(host), Cause.FAULT)
    elif is_empty and not host.is_held_by_operator:
        if host.repairs_tried < len(health.repairs):
            yield _next_repair(plan, host)
        elif host.repairs_tried:
            yield from _condemn(
                cluster, host, f"{plural(host.repairs_tried, 'repair')} did not help"
            )
        else:
            yield from _condemn(cluster, host, "[health] lists no repairs")


def _next_repair(plan: Plan, host: Host) -> d.Repair:
    config, index = plan.cluster.config, host.repairs_tried
    health = config.health
    until = plan.now + health.repair_timeout + health.check_timeout + config.policy.host_lost_after
    plan.wake(until)
    reason = f"repair {index + 1} of {len(health.repairs)}"
    return d.Repair(host.spec.name, host.repairs + 1, health.repairs[index], until, reason)


def _condemn(cluster: Cluster, host: Host, reason: str) -> Iterator[d.Decision]:
    name = host.spec.name
    yield d.Condemn(name, reason)
    words = f"{name} is broken: {host.reason}. Once it is mended, run `tenure undrain {name}`."
    yield from call_person(cluster, words, host=name)


def _blame_young_runs(cluster: Cluster, now: Millis, host: str) -> Iterator[d.Decision]:
    """Any long, wide run meets a fault in the end. One that meets them early may be their cause."""
    for job in cluster.running_on(host):
        age = now - job.running.start
        is_news = not job.running.blamed and host not in job.blamed_for
        if is_news and age <= max(job.min_runtime, EARLY_IN_A_RUN):
            yield d.Blame(
                job.id, job.runs, host, f"{host} fell sick {format_duration(age)} into it"
            )


def _finding(event: HostChecked | HostJoined | RepairEnded) -> str:
    return with_detail(event.condition.value, event.detail)


def _site_checks(event: HostChecked | HostJoined) -> tuple[int, ...]:
    return () if event.condition is Condition.WELL else event.site_checks[:MAX_COMMANDS]


def _why_well(host: Host) -> str:
    return "its failing check is ignored" if host.is_ignored else "its checks pass again"


def _is_sick_in_use(host: Host) -> bool:
    return host.is_sick and not host.drains


def _cap_is_reached(cluster: Cluster, host: Host) -> str | None:
    """Suspects count too, except against one of their own that is now to be drained."""
    cap = cluster.config.health.max_drains
    if cap is None:
        cap = max(LEAST_CAP, len(cluster.hosts) // HOSTS_PER_DRAIN)
    causes = {Cause.FAULT} if Cause.SUSPECT in host.drains else {Cause.FAULT, Cause.SUSPECT}
    out = sum(
        not causes.isdisjoint(cluster.hosts[name].drains) for name in cluster.unhealthy_or_draining
    )
    return f"faults keep {plural(out, 'host')} out, and max_drains is {cap}" if out >= cap else None
