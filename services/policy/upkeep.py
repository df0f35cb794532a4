"""The steps of the cycle that follow the clock alone: time limits, back-offs and drains."""

from tenure.schemas.decisions import Requeue
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import format_duration
from tenure.services.policy.endings import stop
from tenure.services.policy.moves import preempt
from tenure.services.policy.plan import Plan


def sound_alarms(plan: Plan) -> None:
    """Stop the runs that are past their time limit, and requeue the jobs whose back-off is over."""
    alarms = plan.cluster.alarms
    while alarms and alarms[0][0] <= plan.now and not plan.is_full():
        job = plan.cluster.jobs[alarms[0][1]]
        if job.run is None:
            plan.make(Requeue(job.id, job.queued_since, "its back-off is over"))
        else:
            limit = format_duration(job.request.time_limit or 0)
            plan.make(stop(job, Outcome.TIMED_OUT, f"reached its time limit of {limit}"))


def wake_for_alarms(plan: Plan) -> None:
    if plan.cluster.alarms:
        plan.wake(plan.cluster.alarms[0][0])


def empty_draining_hosts(plan: Plan) -> None:
    for host in sorted(plan.cluster.draining):
        for job in plan.cluster.running_on(host):
            run = job.running
            if run.notice is not None:
                continue
            if run.protected_until > plan.now:
                plan.wake(run.protected_until)
            elif not plan.is_full():
                reason = f"preempted because {host} was {plan.cluster.hosts[host].drain}"
                preempt(plan, job, None, reason)
