"""Managers' changes to budgets, made at once or planned. The API checks who may make them."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.config.changes import (
    BudgetChange,
    Verb,
    config_after,
    is_valid_name,
    person_after,
)
from tenure.schemas.config.cluster import ROOT, find_config_fault, is_within, parent_of
from tenure.schemas.events import BudgetChanged, ChangeCalledOff
from tenure.schemas.limits import MAX_PEOPLE, MAX_PLANNED_CHANGES, MAX_TEXT_LENGTH
from tenure.schemas.units import LONGEST_DURATION, Millis
from tenure.services.policy.plan import Plan

_UNDONE_BY = {
    Verb.CREATE: Verb.CLOSE,
    Verb.ADD_PEOPLE: Verb.REMOVE_PEOPLE,
    Verb.REMOVE_PEOPLE: Verb.ADD_PEOPLE,
}


def change_budget(cluster: Cluster, now: Millis, event: BudgetChanged) -> Iterator[d.Decision]:
    change, start = event.change, max(now, event.start or now)
    is_planned, why = start > now or event.until is not None, c.ManagersNote(event.reason)
    if fault := next(_faults(cluster, change), None) or _time_fault(cluster, now, event):
        yield d.Refuse(d.Refusal.INVALID, fault)
    elif _is_repeated(cluster, event) if is_planned else _changes_nothing(cluster, change):
        yield d.Refuse(d.Refusal.REPEATED, "that is so already")
    elif is_planned:
        number = cluster.config_state.last_plan + 1
        yield d.PlanChange(number, change, start, event.until, event.by, why)
    else:
        yield d.ChangeBudget(change, event.by, why)


def call_off(cluster: Cluster, now: Millis, event: ChangeCalledOff) -> Iterator[d.Decision]:
    if event.number in cluster.config_state.plans:
        why = c.Requested(c.RequestKind.CALLED_OFF, event.by, event.reason)
        yield d.EndChange(event.number, why)
    elif 0 < event.number <= cluster.config_state.last_plan:
        yield d.Refuse(d.Refusal.REPEATED, f"change {event.number} is over already")
    else:
        yield d.Refuse(d.Refusal.UNKNOWN, f"there is no change {event.number}")


def apply_planned_changes(plan: Plan) -> None:
    config_state = plan.cluster.config_state
    for _, number in sorted([(each.start, number) for number, each in config_state.plans.items()]):
        planned = config_state.plans[number]
        if plan.is_full():
            return
        if number not in config_state.begun and plan.is_due(planned.start):
            plan.make_all(_begin(plan.cluster, planned))
            if planned.until is not None:
                plan.wake(planned.until)
        elif number in config_state.begun and plan.is_due(planned.until or 0):
            plan.make(d.EndChange(number, c.ChangeExpired()))


def remove_closed_budgets(plan: Plan) -> None:
    cluster = plan.cluster
    for name in sorted(cluster.closed):
        is_there = name in cluster.queue_orders
        if is_there and not _has_jobs(cluster, name) and not plan.is_full():
            plan.make(d.ChangeBudget(BudgetChange(Verb.REMOVE, name), "", c.ClosedAndEmpty()))


def _begin(cluster: Cluster, planned: d.PlanChange) -> Iterator[d.Decision]:
    """A temporary setting overrides the lasting one. Other changes get an inverse at their end."""
    number, change = planned.number, planned.change
    if fault := next(_faults(cluster, change), None):
        yield d.EndChange(number, c.ChangeImpossible(c.Text(fault)))
    elif planned.until is not None and change.verb is Verb.SET:
        yield d.BeginChange(number, c.ChangeDue())
    else:
        inverse = _inverse_of(cluster, change) if planned.until is not None else None
        yield d.ChangeBudget(change, planned.by, planned.why)
        yield d.EndChange(number, c.ChangeMade())
        if inverse and planned.until is not None:
            later = cluster.config_state.last_plan + 1
            yield d.PlanChange(later, inverse, planned.until, None, planned.by, planned.why)


def _inverse_of(cluster: Cluster, change: BudgetChange) -> BudgetChange:
    """It leaves out the people whom the change does not affect, such as existing members."""
    people = cluster.config_state.people

    def is_affected(name: str) -> bool:
        return name not in people or person_after(people[name], change) != people[name]

    inverse = BudgetChange(_UNDONE_BY[change.verb], change.budget)
    if change.verb is Verb.CREATE:
        return inverse
    members, managers = (tuple(filter(is_affected, n)) for n in (change.members, change.managers))
    return replace(inverse, members=members, managers=managers)


def _faults(cluster: Cluster, change: BudgetChange) -> Iterator[str]:
    name, verb, known = change.budget, change.verb, cluster.queue_orders.keys() - {ROOT}
    new = name if verb is Verb.CREATE else change.to
    if verb is not Verb.CREATE and name not in known:
        yield f"there is no budget {name[:MAX_TEXT_LENGTH]!r}. See `tenure budgets`."
    if verb is Verb.REMOVE:
        yield "a budget is not removed but closed. It goes by itself once it has no jobs."
    if verb is Verb.MOVE and is_within(new, name):
        yield f"{name} cannot move into itself. Choose a parent outside it."
    if verb in (Verb.CREATE, Verb.MOVE):
        yield from _place_faults(cluster, new)
    if verb is Verb.REOPEN and parent_of(name) in cluster.closed:
        yield f"{parent_of(name)} is closed. Reopen that."
    if change.pool is not None and all(change.pool != pool for pool, _ in cluster.pools):
        yield f"there is no pool {change.pool[:MAX_TEXT_LENGTH]!r}. See `tenure pools`."
    named, people = {*change.members, *change.managers}, cluster.config_state.people
    if not all(map(is_valid_name, named)) or len(named | people.keys()) > MAX_PEOPLE:
        yield "a name is empty, unprintable or too long, or there are too many people."
    if fault := find_config_fault(config_after(cluster.config_state.lasting, change)):
        yield fault


def _place_faults(cluster: Cluster, new: str) -> Iterator[str]:
    parent = parent_of(new)
    if new in cluster.queue_orders:
        yield f"there is a budget {new!r} already. Choose another name."
    if parent in cluster.closed:
        yield f"{parent} is closed. Reopen it first."
    if parent in cluster.leaves and _has_jobs(cluster, parent):
        yield f"{parent} has jobs, and a budget with parts takes none. Wait for them to end."


def _time_fault(cluster: Cluster, now: Millis, event: BudgetChanged) -> str | None:
    start, until, verb = event.start or now, event.until, event.change.verb
    if until is not None and verb is not Verb.SET and verb not in _UNDONE_BY:
        return f"to {verb} a budget cannot have an end. Plan a second change."
    if until is not None and until <= max(now, start):
        return "the change would end before it starts, or is over already. Give a later end."
    if max(start, until or 0) > now + LONGEST_DURATION:
        return "the change is over 100 years away. Give times in seconds since 1970."
    if (start > now or until) and len(cluster.config_state.plans) >= MAX_PLANNED_CHANGES:
        return f"{MAX_PLANNED_CHANGES:,} changes are planned already. Call some off."
    changes = (event.change, *(plan.change for plan in cluster.config_state.plans.values()))
    if (start > now or until) and sum(len(x.members + x.managers) for x in changes) > MAX_PEOPLE:
        return f"the planned changes would name over {MAX_PEOPLE:,} people. Call some off."
    return None


def _is_repeated(cluster: Cluster, event: BudgetChanged) -> bool:
    return any(
        (plan.change, plan.until) == (event.change, event.until)
        and event.start in (None, plan.start)
        for plan in cluster.config_state.plans.values()
    )


def _changes_nothing(cluster: Cluster, change: BudgetChange) -> bool:
    config_state = cluster.config_state
    if config_after(config_state.lasting, change) != config_state.lasting:
        return False
    are_known = {*change.members, *change.managers} <= config_state.people.keys()
    if not are_known and change.verb is not Verb.REMOVE_PEOPLE:
        return False
    return all(person_after(person, change) == person for person in config_state.people.values())


def _has_jobs(cluster: Cluster, budget: str) -> bool:
    if any(is_within(leaf, budget) for leaf in cluster.waiting):
        return True
    groups = (runs for p in cluster.pools.values() for runs in (*p.running.values(), p.stopping))
    return any(is_within(job.budget, budget) for runs in groups for job in runs.values())
