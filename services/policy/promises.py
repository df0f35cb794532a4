"""Keeping promises: a job with a reservation starts by its time, and sooner where it can."""

from tenure.projections.folds.jobs import Job
from tenure.schemas.decisions import Unreserve
from tenure.schemas.units import format_duration
from tenure.services.policy import tuning
from tenure.services.policy.moves import clear_the_way, place, take
from tenure.services.policy.plan import Plan
from tenure.services.policy.rights import Rights
from tenure.services.policy.search import Search
from tenure.services.policy.view import View
from tenure.services.policy.tuning import X


def keep_promises(plan: Plan, view: View) -> None:
    for job in sorted(view.pool.reserved.values(), key=lambda job: (job.promise.start_by, job.id)):
        if plan.is_full():
            return
        outlook = view.pool.outlook(job)
        if plan.now > job.promise.start_by:
            _break_promise(plan, view, job)
        elif outlook.clear:
            place(plan, job, job.promise.members, "as promised")
        elif outlook.holders and not _move(plan, view, job):
            clear_the_way(plan, view, job)


def set_wake_ups(plan: Plan, view: View) -> None:
    pool = view.pool
    if pool.budgeted or pool.reserved:
        plan.wake(plan.next_review)
    for job in pool.reserved.values():
        outlook = pool.outlook(job)
        if outlook.clear:
            plan.wake(plan.now)
        elif outlook.holders:
            plan.wake(max(plan.now, outlook.clear_by - outlook.grace))
        plan.wake(max(plan.now, job.promise.start_by + 1))


def _break_promise(plan: Plan, view: View, job: Job) -> None:
    late = format_duration(plan.now - job.promise.start_by)
    plan.make(Unreserve(job.id, f"its promise passed {late} ago"))


def _move(plan: Plan, view: View, job: Job) -> bool:
    """Give the job a better spot, if there is one. Its promise can only get earlier."""
    outlook, search = view.pool.outlook(job), Search(view, job)
    if spot := search.free():
        take(plan, view, job, spot, "sooner than promised")
        return True
    ready = max(outlook.clear_by, plan.now + outlook.grace)
    is_due = ready == plan.now + outlook.grace
    if is_due or plan.is_review:
        victims = Rights(view, job).victims() | {run.id: run for run in outlook.holders}
        spot = search.taking(victims)
    else:
        spot = search.spare()
    if not spot or spot.members == job.promise.members:
        return False
    if spot.ready > min(ready, job.promise.start_by - tuning.LAUNCH_ALLOWANCE):
        return False
    cost = sum(search._cost_of(run) or 0 for run in outlook.holders)
    worth = view.policy.scaled(tuning.WAIT_PER_COST)
    if (ready - spot.ready) - (0 if is_due else view.policy.scaled(tuning.REVIEW_PERIOD)) <= worth * (spot.cost - cost):
        return False
    take(plan, view, job, spot, "moved")
    return True
