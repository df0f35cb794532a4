"""Keeping promises: a job with a reservation starts by its time, and sooner where it can."""

from collections.abc import Iterable, Iterator

from tenure.projections.folds.jobs import Job
from tenure.schemas.decisions import Unreserve
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.services.policy import reasons, tuning
from tenure.services.policy.claims import Claims
from tenure.services.policy.moves import clear_the_way, place, take
from tenure.services.policy.placement.cover import cost_of
from tenure.services.policy.placement.search import Search
from tenure.services.policy.placement.terms import Spot
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View


def keep_promises(plan: Plan, view: View) -> None:
    for _, _, job in sorted([(o.start_by, o.job.id, o.job) for o in view.pool.outlooks()]):
        if plan.is_full():
            return
        outlook = view.pool.outlook(job)
        if outlook.clear:
            place(plan, job, job.promise.members, reasons.for_keeping(view, job))
        elif plan.now > outlook.start_by:
            _promise_again(plan, view, job)
        elif not outlook.holders:
            continue
        elif not outlook.is_clearing and (spot := _better_spot(plan, view, job)):
            take(plan, view, job, spot, reasons.SOONER if spot.is_free else reasons.MOVED)
        elif plan.now + outlook.grace >= outlook.clear_by:
            clear_the_way(plan, view, job)


def wake_for_promises(plan: Plan, view: View) -> None:
    for outlook in view.pool.outlooks():
        if outlook.clear:
            plan.wake(plan.now)
        elif outlook.holders:
            plan.wake(min(outlook.clear_by - outlook.grace, outlook.start_by + 1))
        else:
            plan.wake(outlook.start_by + 1)


def end_promises(jobs: Iterable[Job], because: str) -> Iterator[Unreserve]:
    for job in jobs:
        yield Unreserve(job.id, f"its promise ended because {because}")


def _promise_again(plan: Plan, view: View, job: Job) -> None:
    """A fault has broken the promise. The job keeps its right to the runs that were in its way."""
    pool, victims = view.pool, {run.id: run for run in view.pool.outlook(job).holders}
    in_the_way = (
        holder.job
        for slots, claim in pool.stakes(job, job.promise.members)
        for holder in slots.holders.values()
        if holder.is_in_way_of(claim) and view.is_overdue(holder.job)
    )
    overdue = min(in_the_way, key=lambda holder: holder.id, default=None)
    plan.make(Unreserve(job.id, reasons.for_breaking(overdue)))
    if spot := Search(view, job).taking(victims):
        take(plan, view, job, spot, reasons.RENEWED)


def _better_spot(plan: Plan, view: View, job: Job) -> Spot | None:
    """A promise can only get earlier. Just before victims are told, cheaper ones are looked for."""
    outlook = view.pool.outlook(job)
    is_due = plan.now + outlook.grace >= outlook.clear_by
    if not (is_due or plan.is_stirred):
        return None
    search = Search(view, job)
    if spot := search.free():
        return spot
    if is_due:
        claims, in_its_way = Claims(view), {run.id: run for run in outlook.holders}
        spot = claims.find_among(job, claims.unprotected, beside=in_its_way)
    else:
        spot = search.spare()
    ready = max(outlook.clear_by, plan.now + outlook.grace)
    if not spot or spot.ready > min(ready, job.promise.start_by - LAUNCH_ALLOWANCE):
        return None
    saving = sum(cost_of(view, run) for run in outlook.holders) - spot.cost
    gain = ready - spot.ready + saving * view.policy.scaled(tuning.WAIT_PER_COST)
    return spot if gain > 0 and spot.members != job.promise.members else None
