"""Runs that hold GPUs and leave them idle: flagged at once, and demoted when unprotected."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import RunIdle
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import Millis
from tenure.services.policy.plan import Plan
from tenure.services.policy.runs.run_exit import stop


def run_idle(cluster: Cluster, now: Millis, event: RunIdle) -> Iterator[d.Decision]:
    job, host = cluster.jobs.get(event.job), event.host
    run = job.run if job and job.request.gpus else None
    if not run or run.number != event.run or host not in run.hosts or run.notice is not None:
        reason = f"run {event.run} of job {event.job} is not running there"
        yield d.Refuse(d.Refusal.REPEATED, reason)
    elif event.idle == (host in run.idle_on):
        yield d.Refuse(d.Refusal.REPEATED, f"that is known of job {event.job} already")
    else:
        idle_after = cluster.config.usage.idle_after
        why = c.GpusIdle(idle_after, host) if event.idle else c.GpusInUseAgain(host)
        yield d.NoteIdle(event.job, event.run, host, event.idle, why)


def demote_idle_runs(plan: Plan) -> None:
    cluster = plan.cluster
    for id in sorted([id for pool in cluster.pools.values() for id in pool.idle]):
        job, why = cluster.jobs[id], c.GpusIdle(cluster.config.usage.idle_after)
        if not plan.is_due(job.running.protected_until) or plan.is_full():
            continue
        if cluster.config.usage.stop_idle:
            plan.make(stop(job, Outcome.CANCELLED, why))
        elif not job.running.demoted:
            plan.make(d.Demote(id, job.runs, why))
