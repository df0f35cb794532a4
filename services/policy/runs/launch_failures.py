"""Whose fault a failed launch is: the job's, if it fails on several hosts, or the host's.

A host collects evidence until a launch works there. Each submission that it fails counts once, and
each job once more if it then starts on another host. But one person's mistake can make any number
of launches fail. So their jobs count as one if they fail on other hosts too, or if the agent gives
an exit code, as it does for what a job has likely caused, such as a missing folder.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas import decisions as d
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Ending, JobState
from tenure.schemas.units import HOUR, MINUTE, SECOND, Millis, format_duration
from tenure.services.policy.notifications import call_person
from tenure.services.policy.placement.layouts import fits_ready_hosts, suited_hosts
from tenure.services.policy.suspects import suspect

MAX_TRIES = 3
CLOSED_FOR = 5 * MINUTE  # before launches are tried again on a host that no repair has mended
REPAIRED_AFTER = 15 * SECOND  # By then its jobs may have failed elsewhere too.
BACK_OFFS = (5 * SECOND, 30 * SECOND, CLOSED_FOR)
EVIDENCE_KEPT_FOR = HOUR  # after the last of it
LAUNCHED = frozenset({Ending.EXITED, Ending.STOPPED, Ending.WARNED})


class _Labels(NamedTuple):
    """What a job's failure can be recorded as on a host. A host counts each label once."""

    job: str
    submission: str
    owner: str
    doubtful: str


def weigh_evidence(cluster: Cluster, now: Millis, job: Job, leave: d.Leave) -> Iterator[d.Decision]:
    """Note what the end of one host's part of a run shows about launches."""
    host, labels = cluster.hosts[leave.host], _labels_of(job)
    others = [other for other in _hosts_failed_on(cluster, job) if other is not host]
    if leave.ending is Ending.LAUNCH_FAILED:
        for other in others:
            yield from _withdraw(other, (labels.submission,), instead=(labels.owner,))
        if leave.exit_code is not None:
            evidence = labels.doubtful
        elif others:
            evidence = labels.owner
        elif len(suited_hosts(cluster.pool_of(job), job)) > len(job.running.hosts):
            evidence = labels.submission
        else:  # No other host can show whose fault it is, so each task of an array counts.
            evidence = labels.job
        yield from _add(cluster, now, host, evidence, f"job {job.id} {leave.reason}")
    elif leave.ending in LAUNCHED:
        if (host.failed_launches or host.was_closed) and not host.cannot_launch:
            yield d.NoteLaunches(leave.host, (), f"job {job.id} was launched", cleared=True)
        for other in others:
            if {labels.submission, labels.owner}.intersection(other.failed_launches):
                yield from _add(cluster, now, other, labels.job, other.launch_fault)


def after_failure(
    cluster: Cluster, now: Millis, job: Job, end: d.EndRun, has_launched: bool
) -> d.Decision:
    """The job tries again, on other hosts if it can, and fails once the fault is its own.

    A gang that `has_launched` on its other hosts is not at fault, and keeps trying.
    """
    reason, failed_on = end.reason, job.not_launched_on
    avoid = hosts_to_avoid(cluster, job, failed_on)
    # While an untried host could run it, a second failure on one host says nothing new.
    tries = len(set(failed_on)) if avoid else len(failed_on)
    if not cluster.hosts[end.host].spec.runs_jobs_of(
        cluster.config_state.account_of(job.request.user)
    ):
        return d.Defer(job.id, now + BACK_OFFS[1], f"{reason}; it waits for a host that can run it")
    if end.exit_code is not None:
        if avoid and tries < MAX_TRIES:
            return d.Requeue(job.id, job.queued_since, f"{reason}; it tries another host", avoid)
        return d.Finish(job.id, JobState.FAILED, end.exit_code, reason)
    if tries < MAX_TRIES or has_launched or cluster.hosts[end.host].was_closed:
        pause = BACK_OFFS[min(tries, len(BACK_OFFS)) - 1]
        reason += f"; it waits {format_duration(pause)} to try again"
        return d.Defer(job.id, now + pause, reason, avoid)
    return d.Finish(job.id, JobState.FAILED, None, f"{reason}; that is {tries} times in a row")


def withdraw_evidence(cluster: Cluster, job: Job) -> Iterator[d.Decision]:
    """A job that has failed to launch for good was at fault itself."""
    for host in _hosts_failed_on(cluster, job):
        yield from _withdraw(host, _labels_of(job))


def hosts_to_avoid(cluster: Cluster, job: Job, failed_on: Sequence[str]) -> tuple[str, ...]:
    """Those that it failed on, unless it could not run without them."""
    hosts = tuple(sorted(set(failed_on)))
    can_do_without = any(fits_ready_hosts(pool, job, hosts) for pool in cluster.choices_of(job))
    return hosts if can_do_without else ()


def _labels_of(job: Job) -> _Labels:
    owner = f"a job of {job.request.user}"
    doubtful = f"{owner}, perhaps by its own fault"
    return _Labels(f"job {job.id}", f"submission {job.array or job.id}", owner, doubtful)


def _withdraw(
    host: Host, labels: Sequence[str], instead: tuple[str, ...] = ()
) -> Iterator[d.Decision]:
    kept = tuple(each for each in host.failed_launches if each not in labels)
    if kept != host.failed_launches and Cause.FAULT not in host.drains:
        failed = tuple(dict.fromkeys((*kept, *instead)))
        cleared = host.cannot_launch and len(failed) < len(host.failed_launches)
        yield d.NoteLaunches(host.spec.name, failed, host.launch_fault, cleared)


def _hosts_failed_on(cluster: Cluster, job: Job) -> Iterator[Host]:
    return filter(None, map(cluster.hosts.get, dict.fromkeys(job.not_launched_on)))


def _add(
    cluster: Cluster, now: Millis, host: Host, evidence: str, fault: str
) -> Iterator[d.Decision]:
    known = host.failed_launches if now - host.launches_noted < EVIDENCE_KEPT_FOR else ()
    if host.cannot_launch or evidence in known:
        return
    name, is_news = host.spec.name, not host.was_closed
    yield d.NoteLaunches(name, (*known, evidence), fault)
    if host.cannot_launch:
        repairs = cluster.config.health.repairs
        yield from suspect(cluster, host, now + (REPAIRED_AFTER if repairs else CLOSED_FOR))
        if is_news and not repairs:
            yield from call_person(cluster, f"{name} is {host.fault}", host=name)
