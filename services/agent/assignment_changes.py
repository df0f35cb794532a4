"""What a published decision does to one host's assignment."""

from typing import assert_never

from msgspec.structs import replace

from tenure.projections.state.assignment import heartbeat_gap, part_of
from tenure.projections.state.host_transitions import with_lost_run
from tenure.schemas import decisions as d
from tenure.schemas.hosts import AssignedRun, Assignment, Care, LostRun, Order

Runs = tuple[AssignedRun, ...]


def changed(assignment: Assignment, host: str, published: d.Published) -> Assignment:
    """The very same assignment if the decision is not about this host."""
    after = _after(assignment, host, published.decision)
    return assignment if after == assignment else replace(after, step=published.step)


def _after(before: Assignment, host: str, decision: d.Decision) -> Assignment:
    if isinstance(decision, d.Configure):
        config = decision.config
        pace = heartbeat_gap(config.policy)
        return replace(before, heartbeat_every=pace, health=config.health, usage=config.usage)
    if isinstance(decision, d.Shrink) and decision.host == host:
        return replace(before, given_back=True)
    if isinstance(decision, d.AboutRun):
        return replace(before, runs=_runs_after(before.runs, host, decision))
    if isinstance(decision, d.ConfirmGone):
        before = replace(before, runs=tuple(_confirmed(run, decision) for run in before.runs))
    if not isinstance(decision, d.AboutHost) or d.host_of(decision) != host:
        return before
    match decision:
        case d.AddHost():
            return replace(before, joined=decision.host)
        case d.LoseHost():
            return replace(before, joined=None)
        case d.RemoveHost():
            return replace(before, joined=None, care=Care(), lost_runs=())
        case d.LoseRun():
            return replace(before, lost_runs=with_lost_run(before.lost_runs, decision))
        case d.ConfirmGone(_, job, run):
            left = tuple(each for each in before.lost_runs if each != LostRun(job, run))
            return replace(before, lost_runs=left)
        case d.Drain() | d.Undrain():
            return before
    return replace(before, care=_care_after(before.care, decision))


def _runs_after(runs: Runs, host: str, decision: d.AboutRun) -> Runs:
    match decision:
        case d.Place():
            return _with(runs, decision, host)
        case d.Preempt():
            return _altered(runs, decision.job, order=Order.PREEMPT)
        case d.Stop():
            return _altered(runs, decision.job, order=Order.STOP)
        case d.NoteIdle() if decision.host == host:
            return _altered(runs, decision.job, idle=decision.idle)
        case d.Leave() if decision.host == host:
            return _without(runs, decision.job)
        case d.EndRun():
            return _without(runs, decision.job)
        case d.NoteIdle() | d.Leave() | d.Demote() | d.Blame():
            return runs
    assert_never(decision)


def _care_after(care: Care, decision: d.AboutHealth) -> Care:
    match decision:
        case d.NoteHealth():
            return replace(care, condition=decision.condition, site_checks=decision.site_checks)
        case d.Repair():
            return replace(care, repairs=decision.number, repairing=decision.command)
        case d.EndRepair():
            return replace(care, condition=decision.condition, repairing=None, site_checks=())
        case d.Condemn():
            return replace(care, repairing=None)
        case d.AvoidGpus():
            return replace(care, avoided=decision.gpus)
        case d.PlanMaintenance() | d.NoteLaunches():
            return care
    assert_never(decision)


def _confirmed(run: AssignedRun, gone: d.ConfirmGone) -> AssignedRun:
    if run.job != gone.job:
        return run
    return replace(run, lost_on=tuple(host for host in run.lost_on if host != gone.host))


def _with(runs: Runs, place: d.Place, host: str) -> Runs:
    if all(member.host != host for member in place.members):
        return runs
    return tuple(sorted((*runs, part_of(place, host)), key=lambda run: run.job))


def _without(runs: Runs, job: int) -> Runs:
    return tuple(run for run in runs if run.job != job)


def _altered(runs: Runs, job: int, **changes: object) -> Runs:
    return tuple(replace(run, **changes) if run.job == job else run for run in runs)
