"""The steps of the cycle that follow the clock alone: time limits and back-offs."""

from tenure.schemas.decisions import Requeue
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import format_duration
from tenure.services.policy.endings import stop
from tenure.services.policy.plan import Plan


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
