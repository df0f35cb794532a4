"""The steps of the cycle that follow the clock alone: time limits, back-offs and leases."""

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.decisions import Defer, Requeue
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import Millis, format_duration
from tenure.services.policy.endings import stop
from tenure.services.policy.plan import Plan


def lease_waits(cluster: Cluster) -> dict[int, Millis]:
    """By job, what was left of its wait when the last decision was made."""
    waiting = ((time, cluster.jobs[id]) for time, id in cluster.alarms)
    return {
        job.id: time - cluster.time for time, job in waiting if job.request.lease and not job.run
    }


def keep_lease_waits(plan: Plan, waits: dict[int, Millis]) -> None:
    """Between two leaders, time is the wall clock's word. A lease must not rest on that."""
    for id, left in waits.items():
        if id in plan.cluster.live and left > 0:  # All of them, however full the step is.
            wait = f"it waits {format_duration(left)} more for its lease to end"
            plan.make(Defer(id, plan.now + left, f"the scheduler has a new leader; {wait}"))


def sound_alarms(plan: Plan) -> None:
    """Stop the runs that are past their time limit, and requeue the jobs whose back-off is over."""
    alarms = plan.cluster.alarms
    while alarms and alarms[0][0] <= plan.now and not plan.is_full():
        job = plan.cluster.jobs[alarms[0][1]]
        if job.run is None:
            plan.make(Requeue(job.id, job.queued_since, "its wait is over"))
        else:
            limit = format_duration(job.request.time_limit or 0)
            plan.make(stop(job, Outcome.TIMED_OUT, f"reached its time limit of {limit}"))


def wake_for_alarms(plan: Plan) -> None:
    if plan.cluster.alarms:
        plan.wake(plan.cluster.alarms[0][0])
