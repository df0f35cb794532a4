"""Decides what is sent to webhooks: to the operators', and to the one that a job names.

Each call stays in the cluster's state until the webhook has taken it, so a crash loses none.
"""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import CallEnded
from tenure.schemas.jobs import Outcome
from tenure.schemas.limits import MAX_WAITING_CALLS_PER_USER
from tenure.schemas.units import Millis, format_wait

RESTARTS_TOLD = 5  # An owner is told at this many runs, and each time that the number doubles.


def restart_warning(job: Job) -> str:
    if isinstance(job.why, c.HeldForLostWork):
        return ""  # Its reason says all of this.
    if job.work_lost and not job.is_known_to_save:
        lost = format_wait(job.work_lost)
        return f"It is not known to save, so {lost} of its work may be lost. {c.HOW_TO_KEEP_WORK}"
    is_told = job.runs >= RESTARTS_TOLD and not (job.image or job.work_in_image)
    return str(c.RestartedOften(job.runs)) if is_told else ""


def notify_operators(
    cluster: Cluster, why: c.HostAlert | c.JobHeld, host: str | None = None, job: int | None = None
) -> Iterator[d.Decision]:
    if cluster.config.health.webhook is not None:
        yield d.CallPerson(cluster.last_call + 1, host, job, why)


def notify_owner(cluster: Cluster, decision: d.Decision) -> Iterator[d.TellOwner]:
    if not isinstance(
        decision, (d.Place, d.Preempt, d.Stop, d.EndRun, d.Finish, d.NoteQuiet, d.Hold, d.DropImage)
    ):
        return
    job = cluster.jobs[decision.job]
    if cluster.calls_by_user[job.request.user] >= MAX_WAITING_CALLS_PER_USER:
        return
    if job.request.command and job.request.command.webhook and (news := _news(job, decision)):
        why = c.RestartedOften(job.runs) if news is d.News.RESTARTING else decision.why
        yield d.TellOwner(cluster.last_call + 1, job.id, job.runs, news, why, job.request.user)


def call_ended(cluster: Cluster, now: Millis, event: CallEnded) -> Iterator[d.Decision]:
    if event.number not in cluster.calls:
        yield d.Refuse(d.Refusal.REPEATED, f"call {event.number} is not waiting to be made")
    else:
        yield d.EndCall(event.number, c.WebhookAnswered(c.clipped(event.fault)))


def _news(job: Job, decision: d.Decision) -> d.News | None:
    match decision:
        case d.Place():
            return d.News.STARTED
        case d.Preempt() | d.Stop(outcome=Outcome.PREEMPTED):
            return d.News.PREEMPTED
        case d.NoteQuiet(why=c.ProgressStopped() | c.SomeGpusIdle()):
            return d.News.QUIET
        case d.NoteQuiet(why=c.NoLongerQuiet()):
            return d.News.ACTIVE
        case d.Finish():
            return d.News.ENDED
        case d.Hold(by="") | d.Hold(why=c.HeldForSecret()):
            return d.News.HELD
        case d.EndRun() | d.DropImage() if decision.work_lost:
            return d.News.LOST_WORK
        case d.EndRun(outcome=Outcome.PREEMPTED | Outcome.LOST, image=None):
            times, rest = divmod(job.runs, RESTARTS_TOLD)
            return d.News.RESTARTING if not rest and times.bit_count() == 1 else None
    return None
