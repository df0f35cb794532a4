"""What a published decision does to one host's assignment."""

from collections.abc import Iterable

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas.hosts import AssignedRun, Assignment, Order


def changed(assignment: Assignment, host: str, published: d.Published) -> Assignment:
    """The very same assignment if the decision is not about this host."""
    runs, joined = assignment.runs, assignment.joined
    match decision := published.decision:
        case d.Place():
            runs = _with(runs, decision, host)
        case d.Preempt():
            runs = _ordered(runs, decision.job, Order.PREEMPT)
        case d.Stop():
            runs = _ordered(runs, decision.job, Order.STOP)
        case d.Leave() | d.Release() if isinstance(decision, d.Release) or decision.host == host:
            runs = tuple(run for run in runs if run.job != decision.job)
        case d.AddHost() if decision.host.name == host:
            joined = decision.host
        case d.LoseHost() if decision.host == host:
            joined = None
    if (runs, joined) == (assignment.runs, assignment.joined):
        return assignment
    return replace(assignment, step=published.step, runs=runs, joined=joined)


def _with(runs: tuple[AssignedRun, ...], place: d.Place, host: str) -> tuple[AssignedRun, ...]:
    for member in place.members:
        if member.host == host:
            hosts = tuple(each.host for each in place.members)
            terms = place.min_runtime, place.grace
            new = AssignedRun(place.job, place.run, member.gpus, hosts, *terms)
            return tuple(sorted((*runs, new), key=lambda run: run.job))
    return runs


def _ordered(runs: Iterable[AssignedRun], job: int, order: Order) -> tuple[AssignedRun, ...]:
    return tuple(replace(run, order=order) if run.job == job else run for run in runs)
