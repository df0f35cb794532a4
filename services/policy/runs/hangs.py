"""Runs that seem to hang, judged from what all their hosts report.

A gang that has passed its --stall-timeout is stopped. A run on one host needs no help with that,
since its supervisor ends it. Any other sign of a hang only warns the run's owner.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job, Run
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import RunQuiet
from tenure.schemas.jobs import Outcome
from tenure.schemas.quiet import Quiet, Stall
from tenure.schemas.units import Millis

REMEDY = "Look with `tenure exec`, or use --stall-timeout to have a hung run ended."


def run_quiet(cluster: Cluster, now: Millis, event: RunQuiet) -> Iterator[d.Decision]:
    job, host = cluster.jobs.get(event.job), event.host
    run = job.run if job and job.runs == event.run else None
    before = _reports(run) if run and run.notice is None else {}
    if not job or host not in before:
        reason = f"run {event.run} of job {event.job} is not running there"
        yield d.Refuse(d.Refusal.REPEATED, reason)
        return
    quiet = event.quiet
    if quiet.stall is Stall.CONFIRMED and any(q.stall is Stall.NONE for q in before.values()):
        quiet = replace(quiet, stall=Stall.SUSPECTED)  # A host has seen progress since then.
    if quiet == before[host]:
        yield d.Refuse(d.Refusal.REPEATED, f"that is known of job {job.id} already")
        return
    after = before | {host: quiet}
    was, warning = _warning(cluster, before), _warning(cluster, after)
    is_news = type(warning) is not type(was)
    why = (warning or c.NoLongerQuiet()) if is_news else c.HostReported(host)
    yield d.NoteQuiet(job.id, job.runs, host, quiet, why)
    yield from _judge_stall(job, host, after)


def hang_warning(cluster: Cluster, job: Job) -> str:
    run = job.run
    if not run or not run.quiet_on or run.notice is not None:
        return ""
    warning = _warning(cluster, _reports(run))
    return f"It may hang: {warning}. {REMEDY}" if warning else ""


def _reports(run: Run) -> dict[str, Quiet]:
    """What each host that still holds the run has last reported."""
    return {host: run.quiet_on.get(host, Quiet()) for host in run.hosts if host not in run.left}


def _warning(cluster: Cluster, reports: Mapping[str, Quiet]) -> c.HangWarning | None:
    if all(quiet.silent_for for quiet in reports.values()):
        pauses = [q.longest_pause for q in reports.values() if q.longest_pause is not None]
        if pauses:
            return c.ProgressStopped(min(q.silent_for for q in reports.values()), min(pauses))
    if not all(quiet.is_resting for quiet in reports.values()):  # That is an idle run.
        for host, quiet in reports.items():
            if quiet.idle_gpus:
                return c.SomeGpusIdle(host, quiet.idle_gpus, cluster.config.usage.idle_after)
    return None


def _judge_stall(job: Job, reporter: str, reports: Mapping[str, Quiet]) -> Iterator[d.Decision]:
    confirmed = [host for host, quiet in reports.items() if quiet.stall is Stall.CONFIRMED]
    timeout = job.request.command.stall_timeout if job.request.command else None
    if timeout and len(confirmed) == len(reports):
        yield d.Stop(job.id, job.runs, job.running.hosts, Outcome.FINISHED, c.Stalled(timeout))
    elif reports[reporter].stall is Stall.NONE:
        for host in confirmed:
            doubted = replace(reports[host], stall=Stall.SUSPECTED)
            yield d.NoteQuiet(job.id, job.runs, host, doubted, c.StallInDoubt(reporter))
