"""Decides whether a failed launch is the fault of the job or of the host.

A job is at fault if it fails on several hosts. A host is at fault if it collects several pieces of
evidence before any launch works there. Each submission that fails there is one piece, and a job
that then starts on another host is one more.

One person's mistake can make any number of launches fail, and must not close a host. So all their
jobs are one piece if they fail on other hosts too, or if the agent gives an exit code, as it does
when the job is the likely cause, such as with a missing folder.
"""

from collections.abc import Iterator, Sequence

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.decisions import EvidenceKind, LaunchEvidence
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Ending, JobState
from tenure.schemas.units import HOUR, MINUTE, SECOND, Millis
from tenure.services.policy.notifications import notify_operators
from tenure.services.policy.placement.layouts import fits_ready_hosts, suited_hosts
from tenure.services.policy.suspects import suspect

MAX_TRIES = 3
CLOSED_FOR = 5 * MINUTE  # before launches are tried again on a host that has no repairs
REPAIRED_AFTER = 15 * SECOND  # By then its jobs may have failed elsewhere too, which clears it.
BACK_OFFS = (5 * SECOND, 30 * SECOND, CLOSED_FOR)
EVIDENCE_KEPT_FOR = HOUR  # after the last of it
LAUNCHED = frozenset({Ending.EXITED, Ending.STOPPED, Ending.WARNED})


def weigh_evidence(
    cluster: Cluster, now: Millis, job: Job, exited: c.Exited
) -> Iterator[d.Decision]:
    """Notes what one host's report of a run shows about that host and those tried before."""
    host = cluster.hosts[exited.host]
    others = [other for other in _hosts_failed_on(cluster, job) if other is not host]
    submission, owner = _evidence(job, EvidenceKind.SUBMISSION), _evidence(job, EvidenceKind.OWNER)
    if exited.ending is Ending.LAUNCH_FAILED:
        for other in others:
            yield from _withdraw(other, [submission], instead=[owner])
        if exited.exit_code is not None:
            kind = EvidenceKind.OWNER_AT_FAULT
        elif others:
            kind = EvidenceKind.OWNER
        elif len(suited_hosts(cluster.pool_of(job), job)) > len(job.running.hosts):
            kind = EvidenceKind.SUBMISSION
        else:  # No other host can show whose fault it is, so each task of an array counts.
            kind = EvidenceKind.JOB
        yield from _add(cluster, now, host, _evidence(job, kind), c.LaunchFailed(job.id, exited))
    elif exited.ending in LAUNCHED:
        if (host.failed_launches or host.was_closed) and not host.cannot_launch:
            yield d.NoteLaunches(exited.host, (), c.LaunchWorked(job.id), cleared=True)
        for other in others:
            last = other.last_failed_launch
            if last and {submission, owner}.intersection(other.failed_launches):
                yield from _add(cluster, now, other, _evidence(job, EvidenceKind.JOB), last)


def after_failure(
    cluster: Cluster, now: Millis, job: Job, end: d.EndRun, has_launched: bool
) -> d.Decision:
    """The job tries again, on other hosts if it can, and fails once the fault is its own.

    A gang that `has_launched` on its other hosts is not at fault, and keeps trying.
    """
    host, failed_on = cluster.hosts[end.host], job.not_launched_on
    avoid = hosts_to_avoid(cluster, job, failed_on)
    # While an untried host could run it, a second failure on one host says nothing new.
    tries = len(set(failed_on)) if avoid else len(failed_on)
    if not host.spec.runs_jobs_of(cluster.config_state.account_of(job.request.user)):
        return d.Defer(job.id, now + BACK_OFFS[1], c.then(end.why, c.WaitsForSuitableHost()))
    if end.exit_code is not None:
        if avoid and tries < MAX_TRIES:
            return d.Requeue(job.id, job.queued_since, c.then(end.why, c.TriesAnotherHost()), avoid)
        return d.Finish(job.id, JobState.FAILED, end.exit_code, end.why)
    if tries < MAX_TRIES or has_launched or host.was_closed:
        pause = BACK_OFFS[min(tries, len(BACK_OFFS)) - 1]
        return d.Defer(job.id, now + pause, c.then(end.why, c.BacksOff(pause)), avoid)
    return d.Finish(job.id, JobState.FAILED, None, c.then(end.why, c.FailedRepeatedly(tries)))


def withdraw_evidence(cluster: Cluster, job: Job) -> Iterator[d.Decision]:
    """A job that has failed to launch for good was at fault itself, which clears its hosts."""
    for host in _hosts_failed_on(cluster, job):
        yield from _withdraw(host, [_evidence(job, kind) for kind in EvidenceKind])


def hosts_to_avoid(cluster: Cluster, job: Job, failed_on: Sequence[str]) -> tuple[str, ...]:
    """Those that it failed on, unless it could not run without them."""
    hosts = tuple(sorted(set(failed_on)))
    can_do_without = any(fits_ready_hosts(pool, job, hosts) for pool in cluster.choices_of(job))
    return hosts if can_do_without else ()


def _evidence(job: Job, kind: EvidenceKind) -> LaunchEvidence:
    ids = {EvidenceKind.JOB: job.id, EvidenceKind.SUBMISSION: job.array or job.id}
    return LaunchEvidence(kind, str(ids.get(kind, job.request.user)))


def _hosts_failed_on(cluster: Cluster, job: Job) -> Iterator[Host]:
    return filter(None, map(cluster.hosts.get, dict.fromkeys(job.not_launched_on)))


def _add(
    cluster: Cluster, now: Millis, host: Host, evidence: LaunchEvidence, why: c.LaunchFailed
) -> Iterator[d.Decision]:
    known = host.failed_launches if now - host.launches_noted < EVIDENCE_KEPT_FOR else ()
    if host.cannot_launch or evidence in known:
        return
    name, was_closed = host.spec.name, host.was_closed
    yield d.NoteLaunches(name, (*known, evidence), why)
    if host.cannot_launch:
        repairs = cluster.config.health.repairs
        yield from suspect(cluster, host, now + (REPAIRED_AFTER if repairs else CLOSED_FOR))
        if not was_closed and not repairs:
            yield from notify_operators(cluster, c.ClosedToLaunches(name, host.fault), host=name)


def _withdraw(
    host: Host, evidence: Sequence[LaunchEvidence], instead: Sequence[LaunchEvidence] = ()
) -> Iterator[d.Decision]:
    kept = tuple(each for each in host.failed_launches if each not in evidence)
    if host.last_failed_launch and kept != host.failed_launches and Cause.FAULT not in host.drains:
        failed = tuple(dict.fromkeys((*kept, *instead)))
        cleared = host.cannot_launch and len(failed) < len(host.failed_launches)
        yield d.NoteLaunches(host.spec.name, failed, host.last_failed_launch, cleared)
