"""Runs that hold GPUs and leave them idle: flagged at once, and demoted when unprotected."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas.events import RunIdle
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import Millis, format_duration
from tenure.services.policy.plan import Plan
from tenure.services.policy.runs.run_exit import stop


def run_idle(cluster: Cluster, now: Millis, event: RunIdle) -> Iterator[d.Decision]:
    job = cluster.jobs.get(event.job)
    run = job.run if job and job.request.gpus else None
    if not run or run.number != event.run or event.host not in run.hosts or run.notice is not None:
        yield d.Refuse(
            d.Refusal.REPEATED, f"run {event.run} of job {event.job} is not at work there"
        )
    elif event.idle == (event.host in run.idle_on):
        yield d.Refuse(d.Refusal.REPEATED, f"that is known of job {event.job} already")
    else:
        what = _has_idled(cluster) if event.idle else "it uses its GPUs again"
        yield d.NoteIdle(event.job, event.run, event.host, event.idle, f"{what} on {event.host}")


def demote_idle_runs(plan: Plan) -> None:
    cluster = plan.cluster
    for id in sorted([id for pool in cluster.pools.values() for id in pool.idle]):
        job = cluster.jobs[id]
        run = job.running
        if not plan.is_due(run.protected_until) or plan.is_full():
            continue
        if cluster.config.usage.stop_idle:
            plan.make(stop(job, Outcome.CANCELLED, f"stopped because {_has_idled(cluster)}"))
        elif not run.demoted:
            plan.make(d.Demote(id, run.number, _has_idled(cluster)))


def warning(cluster: Cluster) -> str:
    fate = "is stopped" if cluster.config.usage.stop_idle else "is the first to be preempted"
    return f"Once unprotected, an idle run {fate}."


def _has_idled(cluster: Cluster) -> str:
    return f"it has left its GPUs idle for over {format_duration(cluster.config.usage.idle_after)}"
