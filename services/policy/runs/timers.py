"""The steps of the cycle that follow the clock alone: time limits, back-offs and leases."""

from tenure.projections.state.cluster import Cluster
from tenure.schemas.decisions import Defer, Requeue
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import Millis, format_duration
from tenure.services.policy.plan import Plan
from tenure.services.policy.runs.run_exit import stop


def lease_waits(cluster: Cluster) -> dict[int, Millis]:
    """By job, when its wait for a lease ends."""
    jobs = (cluster.jobs[id] for _, id in cluster.timers)
    return {job.id: job.deferred_until for job in jobs if job.request.lease and job.deferred_until}


def keep_lease_waits(plan: Plan, waits: dict[int, Millis], last_decision: Millis) -> None:
    """A new leader's wall clock may have jumped, so what was left of each wait starts again."""
    for id, until in waits.items():  # all of them, however full the step is
        job, left = plan.cluster.live.get(id), until - last_decision
        if job and job.deferred_until == until and left > 0:
            wait = f"it waits {format_duration(left)} more for its lease to end"
            reason = f"the scheduler has a new leader; {wait}"
            plan.make(Defer(id, plan.now + left, reason, job.avoided_hosts))


def fire_timers(plan: Plan) -> None:
    """Stop the runs that are past their time limit, and requeue the jobs whose back-off is over."""
    timers = plan.cluster.timers
    while timers and timers[0][0] <= plan.now and not plan.is_full():
        job = plan.cluster.jobs[timers[0][1]]
        if job.run is not None:
            limit = format_duration(job.request.time_limit or 0)
            plan.make(stop(job, Outcome.TIMED_OUT, f"reached its time limit of {limit}"))
        elif job.deferred_until is not None:
            plan.make(Requeue(job.id, job.queued_since, "its wait is over", job.avoided_hosts))
        else:
            reason = "no other host has taken it, so it may go where it failed before"
            plan.make(Requeue(job.id, job.queued_since, reason))


def wake_for_timers(plan: Plan) -> None:
    if plan.cluster.timers:
        plan.wake(plan.cluster.timers[0][0])
