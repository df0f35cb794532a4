"""Compares a host with its assignment, and lists what to do about it. It has no I/O and no clock.

`reconcile` remembers nothing between calls, so it asks for an action again and again until the
effect shows. A lost message or a restart of the agent therefore needs no handling of its own.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tenure.schemas.assignment import AssignedRun, Assignment, Order
from tenure.schemas.events import AgentReport, HostJoined, RunExited
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.jobs import Ending
from tenure.schemas.units import WHOLE, Parts


class RunId(NamedTuple):
    job: int
    run: int

    @classmethod
    def of(cls, run: AssignedRun) -> "RunId":
        return cls(run.job, run.run)


class Watermark(Frozen, frozen=True):
    """The cluster and log that the host's records belong to, and the oldest step to act on.

    An older assignment could list a run whose record has been deleted, and launch it again.
    """

    cluster: str = ""
    step: int = 0
    log: str = ""  # It is empty in a state folder of 0.1.0.


class RunStatus(Frozen, frozen=True):
    """What the reconciler sees of a `LocalRun`."""

    gpus: tuple[int, ...]
    alive: bool = True  # It has a process, or is about to.
    exit: RunExited | None = None  # It is set shortly after the last process is gone.
    gpu_part: Parts = WHOLE
    devices: tuple[int, ...] = ()
    is_uploading: bool = False  # Its folder still has output that the store lacks.


class CheckStatus(Frozen, frozen=True):
    """What the host's health checks say. The first three fields are those of `HostChecked`."""

    condition: Condition = Condition.WELL
    detail: str = ""
    site_checks: tuple[int, ...] = ()
    has_result: bool = True  # Every check has passed once, or is failing.
    done_after: frozenset[RunId] = frozenset()  # The checks have run since these runs exited.


class Situation(Frozen, frozen=True):
    spec: HostSpec
    watermark: Watermark
    runs: Mapping[RunId, RunStatus]
    assignment: Assignment
    was_joined: bool = False  # This agent has held the host's name at some time since it started.
    checks: CheckStatus = CheckStatus()


class LaunchRun(Frozen, frozen=True):
    """Record the run on disk, and then start it."""

    run: AssignedRun


class WithdrawRun(Frozen, frozen=True):
    """End a run without launching it: it was told to stop first, or the host is sick."""

    id: RunId


class StopRun(Frozen, frozen=True):
    """Have the supervisor signal a run, and kill it after its grace. The order says when."""

    id: RunId
    order: Order


class KillRun(Frozen, frozen=True):
    """Kill a run that is no longer assigned, with no grace: its job or GPUs may be in use again."""

    id: RunId


class CheckHost(Frozen, frozen=True):
    """Run the health checks again, since a fault of the host may have ended this run."""

    id: RunId


class RemoveMarkers(Frozen, frozen=True):
    """Delete the markers that later runs wrote to fence off this lost run, which is now gone."""

    id: RunId


class ForgetRuns(Frozen, frozen=True):
    """Store the watermark, and only then delete these runs' records."""

    ids: tuple[RunId, ...]
    watermark: Watermark


class SwitchCluster(Frozen, frozen=True):
    """Delete all records, and start afresh in a cluster whose job ids and steps are unrelated."""

    watermark: Watermark


class SendJoin(Frozen, frozen=True):
    event: HostJoined


class SendReport(Frozen, frozen=True):
    event: AgentReport


class ExitNameTaken(Frozen, frozen=True):
    """Another agent has joined under this name. If this one joined again, they would take turns."""


class ExitGivenBack(Frozen, frozen=True):
    """The host was given back to its provider, and its name will never be used again."""


_RunAction = LaunchRun | WithdrawRun | StopRun | KillRun | CheckHost | RemoveMarkers | ForgetRuns
Action = _RunAction | SwitchCluster | SendJoin | SendReport | ExitNameTaken | ExitGivenBack


def reconcile(now: Situation) -> list[Action]:
    assignment = now.assignment
    if not assignment.cluster:  # The journal is empty, or the API has not read it yet.
        return list(_join_once_checked(now))
    if is_other_cluster(now.watermark, now.spec.agent, assignment):
        kills: list[Action] = [KillRun(id) for id, run in now.runs.items() if run.alive]
        return kills or [SwitchCluster(_watermark_of(assignment))]
    if assignment.step < now.watermark.step:
        return []
    assigned = _assigned_to_this_agent(now)
    stale = {id: run for id, run in now.runs.items() if id not in assigned}
    dying = {id: run for id, run in stale.items() if run.alive}
    return [
        *(KillRun(id) for id in dying),
        *_advance_runs(now, assigned, dying),
        *_confirm_lost_runs(now),
        *_forget(now, stale),
        *([] if dying else _stay_joined(now)),
    ]


def is_other_cluster(watermark: Watermark, agent: str, assignment: Assignment) -> bool:
    """Whether the records are of another cluster. A restored one counts, since it reuses job ids.

    A restore and a move to Kafka both change the log, but only a restore marks every host as lost.
    """
    if assignment.cluster != watermark.cluster:
        return True
    if assignment.log == watermark.log:
        return False
    is_joined = assignment.joined is not None and assignment.joined.agent == agent
    return assignment.step < watermark.step or bool(watermark.log and not is_joined)


def _watermark_of(assignment: Assignment) -> Watermark:
    return Watermark(assignment.cluster, assignment.step, assignment.log)


def _assigned_to_this_agent(now: Situation) -> dict[RunId, AssignedRun]:
    joined = now.assignment.joined
    if joined is None or joined.agent != now.spec.agent:
        return {}  # An earlier agent of this name was given the runs, and may have launched them.
    # On Kafka a step's decisions may come in two batches, so a run can briefly be in both lists.
    lost = {RunId(run.job, run.run) for run in now.assignment.lost_runs}
    return {id: run for run in now.assignment.runs if (id := RunId.of(run)) not in lost}


def _advance_runs(
    now: Situation, assigned: Mapping[RunId, AssignedRun], dying: Mapping[RunId, RunStatus]
) -> Iterator[Action]:
    """Takes each assigned run one stage further: launches it, stops it, or reports its exit."""
    may_launch = now.assignment.joined == now.spec and now.checks.has_result
    has_unreported_fault = _has_unreported_fault(now)
    for id, run in assigned.items():
        local = now.runs.get(id)
        if local is None:
            if run.order is not Order.RUN or has_unreported_fault:
                yield WithdrawRun(id)
            elif may_launch and not _is_blocked(run, dying, assigned):
                yield LaunchRun(run)
        elif local.exit is None:
            if local.alive and run.order is not Order.RUN:
                yield StopRun(id, run.order)
        elif not _may_be_hosts_fault(local.exit, run):
            yield SendReport(local.exit)
        elif id not in now.checks.done_after:
            yield CheckHost(id)
        elif not has_unreported_fault:  # Or the scheduler would blame the job for the host's fault.
            yield SendReport(local.exit)


def _has_unreported_fault(now: Situation) -> bool:
    checks, care = now.checks, now.assignment.care
    is_known = (checks.condition, checks.site_checks) == (care.condition, care.site_checks)
    return checks.condition is not Condition.WELL and not is_known


def _may_be_hosts_fault(exit: RunExited, run: AssignedRun) -> bool:
    if exit.ending in (Ending.STOPPED, Ending.WITHDRAWN):
        # A gang is stopped when one member fails, and this host may be what made that one fail.
        return run.order is Order.RUN or (run.order is Order.STOP and len(run.hosts) > 1)
    return exit.exit_code != 0 or exit.ending not in (Ending.EXITED, Ending.WARNED)


def _is_blocked(
    run: AssignedRun, dying: Mapping[RunId, RunStatus], assigned: Mapping[RunId, AssignedRun]
) -> bool:
    """Whether a run that is being killed is of the same job, or holds something that this needs.

    On a shared GPU, it blocks only if the parts of all dying and assigned runs exceed the whole.
    """
    if any(id.job == run.job or set(old.devices) & set(run.devices) for id, old in dying.items()):
        return True
    contested = {gpu for old in dying.values() for gpu in old.gpus}.intersection(run.gpus)
    runs: list[RunStatus | AssignedRun] = [*dying.values(), *assigned.values()] if dying else []
    return any(sum(each.gpu_part for each in runs if gpu in each.gpus) > WHOLE for gpu in contested)


def _confirm_lost_runs(now: Situation) -> Iterator[Action]:
    """Reports a lost run as vanished once neither it nor an earlier run of its job is alive."""
    for lost in now.assignment.lost_runs:
        ids = [id for id in now.runs if id.job == lost.job and id.run <= lost.run]
        if not any(now.runs[id].alive for id in ids):
            yield from map(RemoveMarkers, ids)
            yield SendReport(RunExited(lost.job, lost.run, now.spec.name, Ending.VANISHED))


def _forget(now: Situation, stale: Mapping[RunId, RunStatus]) -> Iterator[Action]:
    done = tuple(id for id, run in stale.items() if run.exit and not run.is_uploading)
    if done or now.assignment.log != now.watermark.log:
        yield ForgetRuns(done, _watermark_of(now.assignment))


def _stay_joined(now: Situation) -> Iterator[Action]:
    joined = now.assignment.joined
    if now.assignment.given_back:
        yield ExitGivenBack()
    elif joined is not None and joined.agent != now.spec.agent and now.was_joined:
        yield ExitNameTaken()
    elif joined != now.spec:
        yield from _join_once_checked(now)


def _join_once_checked(now: Situation) -> Iterator[Action]:
    if (checks := now.checks).has_result:
        yield SendJoin(HostJoined(now.spec, checks.condition, checks.detail, checks.site_checks))
