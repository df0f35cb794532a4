"""What owners are told of their jobs, through the webhooks that they gave."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import decisions as d
from tenure.schemas.events import CallEnded
from tenure.schemas.jobs import Outcome
from tenure.schemas.limits import MAX_WAITING_CALLS_PER_USER
from tenure.schemas.units import Millis
from tenure.services.policy.details import with_detail

RESTARTS_TOLD = 5  # and each time that they double


def restart_warning(job: Job) -> str:
    if job.runs < RESTARTS_TOLD:
        return ""
    return (
        f"It has been started {job.runs} times. If it loses work each time, checkpoint more "
        "often, or ask for a longer minimum runtime."
    )


def news_of(cluster: Cluster, decision: d.Decision) -> Iterator[d.TellOwner]:
    if not isinstance(decision, (d.Place, d.Preempt, d.Stop, d.EndRun, d.Finish)):
        return
    job = cluster.jobs[decision.job]
    if cluster.calls_by_user[job.request.user] >= MAX_WAITING_CALLS_PER_USER:
        return
    if job.request.command and job.request.command.webhook and (news := _news(job, decision)):
        reason = restart_warning(job) if news is d.News.RESTARTING else decision.reason
        yield d.TellOwner(cluster.last_call + 1, job.id, job.runs, news, reason, job.request.user)


def _news(job: Job, decision: d.Decision) -> d.News | None:
    match decision:
        case d.Place():
            return d.News.STARTED
        case d.Preempt() | d.Stop(outcome=Outcome.PREEMPTED):
            return d.News.PREEMPTED
        case d.Finish():
            return d.News.ENDED
        case d.EndRun(outcome=Outcome.PREEMPTED | Outcome.LOST):
            times, rest = divmod(job.runs, RESTARTS_TOLD)
            return d.News.RESTARTING if not rest and times.bit_count() == 1 else None
    return None


# MERGED: Calls for a person. Each stays in the fold until the webhook has it, so a crash loses none.


def call_person(
    cluster: Cluster, reason: str, host: str | None = None, job: int | None = None
) -> Iterator[d.Decision]:
    if cluster.config.health.webhook is not None:
        yield d.CallPerson(cluster.last_call + 1, host, job, reason)


def called(cluster: Cluster, now: Millis, event: CallEnded) -> Iterator[d.Decision]:
    if event.number not in cluster.calls:
        yield d.Refuse(d.Refusal.REPEATED, f"call {event.number} is not waiting to be made")
    else:
        outcome = "given up" if event.fault else "the webhook took it"
        yield d.EndCall(event.number, with_detail(outcome, event.fault))
