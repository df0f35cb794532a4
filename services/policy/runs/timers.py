"""The steps of the cycle that follow the clock alone: time limits, back-offs and leases."""

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas.decisions import Defer, Requeue
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import Millis
from tenure.services.policy.plan import Plan
from tenure.services.policy.runs.run_exit import stop


def fire_timers(plan: Plan) -> None:
    """Stops runs that have reached their time limit, and requeues jobs whose back-off is over."""
    timers = plan.cluster.timers
    while timers and timers[0][0] <= plan.now and not plan.is_full():
        job = plan.cluster.jobs[timers[0][1]]
        if job.run is not None:
            plan.make(stop(job, Outcome.TIMED_OUT, c.ReachedTimeLimit(job.request.time_limit or 0)))
        elif job.deferred_until is not None:
            plan.make(Requeue(job.id, job.queued_since, c.BackOffOver(), job.avoided_hosts))
        else:
            plan.make(Requeue(job.id, job.queued_since, c.NoOtherHost()))


def wake_for_timers(plan: Plan) -> None:
    if plan.cluster.timers:
        plan.wake(plan.cluster.timers[0][0])


def lease_waits(cluster: Cluster) -> dict[int, Millis]:
    """For each job that waits for a lease to end, when it does."""
    jobs = (cluster.jobs[id] for _, id in cluster.timers)
    return {job.id: job.deferred_until for job in jobs if job.request.lease and job.deferred_until}


def restart_lease_waits(plan: Plan, waits: dict[int, Millis], last_decision: Millis) -> None:
    """A new leader takes its time from the wall clock, which may have jumped forward.

    So each wait for a lease gets again what it had left at the old leader's last decision.
    """
    for id, until in waits.items():  # None may be skipped, however full the step is.
        job, left = plan.cluster.live.get(id), until - last_decision
        if job and job.deferred_until == until and left > 0:
            why = c.then(c.NewLeader(), c.WaitsForLease(left))
            plan.make(Defer(id, plan.now + left, why, job.avoided_hosts))
