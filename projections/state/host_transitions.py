"""What each decision about a host does to it."""

from typing import assert_never

from tenure.projections.state import check_transitions
from tenure.projections.state.assignment import heartbeat_gap, with_lost_run
from tenure.projections.state.cluster import Cluster, start_waiting, stop_waiting
from tenure.projections.state.hosts import Host
from tenure.projections.state.pool import Unit
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.assignment import LostRun
from tenure.schemas.hosts import Cause, HostSpec
from tenure.schemas.limits import CONTACT_HEARTBEATS


def change_host(cluster: Cluster, decision: d.AboutHost) -> None:
    if isinstance(decision, d.RemoveHost):
        gone = cluster.hosts.pop(decision.host)
        _leave_pool(cluster, gone)
        cluster.host_numbers &= ~(1 << gone.number)
        cluster.unhealthy_or_draining.discard(decision.host)
        return
    if isinstance(decision, d.AddHost):
        host = cluster.hosts.get(decision.host.name) or _new_host(cluster, decision.host)
    else:
        host = cluster.hosts[decision.host]
    if not isinstance(decision, d.AvoidGpus):
        host.changed_at = cluster.time
    match decision:
        case d.AddHost():
            if host.spec.pool != decision.host.pool:
                _leave_pool(cluster, host)
            host.spec, host.lost = decision.host, None
            _note_refused_accounts(cluster, host.spec)
        case d.LoseHost():
            host.lost = decision.why
        case d.Drain():
            _drain(cluster, host, decision)
        case d.Undrain():
            _undrain(cluster, host, decision.cause)
        case d.PlanMaintenance():
            host.maintenance = decision
        case d.NoteHealth():
            host.sick_since = host.sick_since if host.fails_checks else cluster.time
            host.condition, host.finding = decision.condition, decision.why
            host.site_checks, host.is_ignored = decision.site_checks, decision.ignored
            host.was_only_slow &= host.is_only_slow or not host.is_sick
        case d.NoteLaunches():
            host.failed_launches, host.launches_noted = decision.failed, cluster.time
            host.last_failed_launch = decision.why.find(c.LaunchFailed)
            host.was_closed = (host.was_closed or host.cannot_launch) and not decision.cleared
        case d.LoseRun():
            host.lost_runs = with_lost_run(host.lost_runs, decision)
            job = cluster.jobs[decision.job]
            job.lost_on = tuple(sorted({*job.lost_on, decision.host}))
            if host.lost is None:  # A silent host's runs already know that they are cut off.
                contact = CONTACT_HEARTBEATS * heartbeat_gap(cluster.config.policy)
                job.in_contact_until = cluster.time + contact
        case d.ConfirmGone():
            _confirm_gone(cluster, host, LostRun(decision.job, decision.run))
        case d.Repair():
            host.repair, host.repairs = decision, decision.number
            host.repairs_tried += 1
        case d.EndRepair():
            host.repair, host.condition, host.finding = None, decision.condition, decision.why
            host.failed_launches, host.site_checks, host.is_ignored = (), (), False
        case d.Condemn():
            host.repair, host.broken = None, decision.why
            if not host.returns_by_itself:  # Otherwise it could come and go without end.
                host.fault_drains = ()
        case d.AvoidGpus():
            host.avoided, host.avoided_for = decision.gpus, decision.why
        case d.BeginCheck():
            host.check, host.checks_begun = decision, decision.number
        case d.EndCheck():
            check_transitions.end_check(cluster, host, decision)
        case d.NoteFailures():
            host.latest_runs, host.failing_jobs = {}, decision.why
        case _:
            assert_never(decision)
    index_host(cluster, host)


def index_host(cluster: Cluster, host: Host) -> None:
    name = host.spec.name
    cluster.hosts[name] = host
    cluster.host_numbers |= 1 << host.number
    cluster.open_pool(host.spec.pool)
    for unit in Unit:
        cluster.pools[host.spec.pool, unit].set_host(host, cluster.time)
    if host.is_unhealthy_or_draining:
        cluster.unhealthy_or_draining.add(name)
    else:
        cluster.unhealthy_or_draining.discard(name)


def _new_host(cluster: Cluster, spec: HostSpec) -> Host:
    taken = cluster.host_numbers
    number = (~taken & taken + 1).bit_length() - 1  # the lowest free one: a removal leaves a gap
    if (grown := cluster.fleet.grown_hosts.get(spec.name)) is None:
        return Host(spec, number, checked_at=cluster.time)
    cluster.fleet.note_use(spec.name, cluster.time)
    tiers = [tier.name for tier in cluster.config.pool(grown.pool).tiers]
    return Host(spec, number, tiers.index(grown.tier) + 1, checked_at=cluster.time)


def _note_refused_accounts(cluster: Cluster, spec: HostSpec) -> None:
    """Jobs that were admitted while every host would run them must now keep off this one."""
    users = cluster.live_by_user if spec.only_account or spec.refuses_root else ()
    accounts = {user: cluster.config_state.account_of(user) for user in users}
    refused = {user: name for user, name in accounts.items() if not spec.runs_jobs_of(name)}
    for job in cluster.live.values() if refused else ():
        if account := refused.get(job.request.user):
            stop_waiting(cluster, job)
            job.constrain(account=account)
            if job.run is None:
                start_waiting(cluster, job)


def _leave_pool(cluster: Cluster, host: Host) -> None:
    for unit in Unit:
        cluster.pools[host.spec.pool, unit].drop_host(host.spec.name, cluster.time)


def _confirm_gone(cluster: Cluster, host: Host, gone: LostRun) -> None:
    host.lost_runs = tuple(run for run in host.lost_runs if run != gone)
    if job := cluster.jobs.get(gone.job):
        job.lost_on = tuple(name for name in job.lost_on if name != host.spec.name)
        if run := job.run:
            run.lost_on = tuple(name for name in run.lost_on if name != host.spec.name)


def _drain(cluster: Cluster, host: Host, drain: d.Drain) -> None:
    host.drains[drain.cause] = drain.why
    if drain.cause is Cause.RECLAIM:
        host.reclaimed_at = drain.until
    if drain.cause is Cause.SUSPECT:
        host.suspect_until = drain.until or 0
    if drain.cause is Cause.CHECK:
        check_transitions.begin_round(cluster, host, drain.why)
    if drain.cause is Cause.FAULT:
        host.was_only_slow = host.is_only_slow
        long_ago = cluster.time - cluster.config.health.relapse_window
        host.fault_drains = (*(time for time in host.fault_drains if time > long_ago), cluster.time)


def _undrain(cluster: Cluster, host: Host, cause: Cause) -> None:
    host.drains.pop(cause, None)
    if cause is Cause.MAINTENANCE:
        host.maintenance = None
    elif cause is Cause.RECLAIM:
        host.reclaimed_at = None
    elif cause is Cause.CHECK:
        host.checked_at = cluster.time
    elif cause is Cause.FAULT:
        host.broken, host.repairs_tried, host.failed_launches = None, 0, ()
