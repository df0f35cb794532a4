"""Compares a host with its assignment, and says what is to be done. It has no I/O and no clock.

The answer depends on the situation alone: an action is asked for again until its effect shows.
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


class Watermark(Frozen, frozen=True):
    """The cluster and log that the records belong to, and the oldest step that may be acted on."""

    cluster: str = ""
    step: int = 0
    log: str = ""  # 0.1.0 kept none.


class RunStatus(Frozen, frozen=True):
    """A run on record. `exit` is set once nothing of it is alive.

    While it `is_shipping`, its folder has output that the store lacks.
    """

    gpus: tuple[int, ...]
    alive: bool = True
    exit: RunExited | None = None
    gpu_part: Parts = WHOLE
    devices: tuple[int, ...] = ()
    is_shipping: bool = False


class CheckStatus(Frozen, frozen=True):
    """What the host's checks have found, as in `HostChecked`.

    `has_result` once each has passed once or is failing. They have looked again since the exit of
    each run in `done_after`.
    """

    condition: Condition = Condition.WELL
    detail: str = ""
    site_checks: tuple[int, ...] = ()
    has_result: bool = True
    done_after: frozenset[RunId] = frozenset()


class Situation(Frozen, frozen=True):
    """`was_joined` is whether this agent has held the host since it started."""

    spec: HostSpec
    floor: Watermark
    runs: Mapping[RunId, RunStatus]
    assignment: Assignment
    was_joined: bool = False
    checks: CheckStatus = CheckStatus()


class LaunchRun(Frozen, frozen=True):
    """Record the run, and then start it."""

    run: AssignedRun


class WithdrawRun(Frozen, frozen=True):
    """Record as ended a run that was not launched: it was told to leave, or its host is sick."""

    id: RunId


class StopRun(Frozen, frozen=True):
    """Pass an order on to a run's supervisor."""

    id: RunId
    order: Order


class KillRun(Frozen, frozen=True):
    """End a stale run with no grace: its job and its GPUs may be in use again."""

    id: RunId


class CheckHost(Frozen, frozen=True):
    """Run the host's checks again, since a fault of the host may be what ended this run."""

    id: RunId


class RemoveMarkers(Frozen, frozen=True):
    """Delete what later runs wrote in the job's folder to end this lost run, which is gone."""

    id: RunId


class SendReport(Frozen, frozen=True):
    event: AgentReport


class ForgetRuns(Frozen, frozen=True):
    """Store the floor, and only then delete these records: no older step can now launch them."""

    ids: tuple[RunId, ...]
    floor: Watermark


class SwitchCluster(Frozen, frozen=True):
    """Delete all records, and take up a cluster whose job ids and steps mean something else."""

    floor: Watermark


class SendJoin(Frozen, frozen=True):
    event: HostJoined


class ExitNameTaken(Frozen, frozen=True):
    """Another agent has taken the host's name. To join again would start a tug of war."""


class ExitGivenBack(Frozen, frozen=True):
    """The host was given back to its provider, and its name will never be used again."""


_AboutRun = LaunchRun | WithdrawRun | StopRun | KillRun | CheckHost | RemoveMarkers
Action = (
    _AboutRun | SendReport | ForgetRuns | SwitchCluster | SendJoin | ExitNameTaken | ExitGivenBack
)


def reconcile(now: Situation) -> list[Action]:
    assignment = now.assignment
    if not assignment.cluster:  # The journal is empty, or the API has not read it yet.
        return list(_offer(now))
    if are_records_void(now.floor, now.spec.agent, assignment):
        kills: list[Action] = [KillRun(id) for id, run in now.runs.items() if run.alive]
        return kills or [SwitchCluster(_floor_of(assignment))]
    if assignment.step < now.floor.step:
        return []
    assigned = _assigned_to_this_agent(now)
    stale = {id: run for id, run in now.runs.items() if id not in assigned}
    dying = {id: run for id, run in stale.items() if run.alive}
    return [
        *(KillRun(id) for id in dying),
        *_carry_out(now, assigned, dying),
        *_confirm_gone(now),
        *_forget(now, stale),
        *([] if dying else _join(now)),
    ]


def are_records_void(floor: Watermark, agent: str, assignment: Assignment) -> bool:
    """Whether this is another cluster, or a restored one, which gives job ids and steps again.

    A restore and a move both change the log, but only a restore marks every host as lost.
    """
    if assignment.cluster != floor.cluster:
        return True
    if assignment.log == floor.log:
        return False
    is_joined = assignment.joined is not None and assignment.joined.agent == agent
    return assignment.step < floor.step or bool(floor.log and not is_joined)


def _floor_of(assignment: Assignment) -> Watermark:
    return Watermark(assignment.cluster, assignment.step, assignment.log)


def _assigned_to_this_agent(now: Situation) -> dict[RunId, AssignedRun]:
    """Runs that were given to another agent of this name may have been launched by it."""
    joined = now.assignment.joined
    if joined is None or joined.agent != now.spec.agent:
        return {}
    # The log's decisions may come in two batches, so for a moment a run can be in both lists.
    lost = {(run.job, run.run) for run in now.assignment.lost_runs}
    runs = {RunId(run.job, run.run): run for run in now.assignment.runs}
    return {id: run for id, run in runs.items() if id not in lost}


def _carry_out(
    now: Situation, assigned: Mapping[RunId, AssignedRun], dying: Mapping[RunId, RunStatus]
) -> Iterator[Action]:
    may_launch = now.assignment.joined == now.spec and now.checks.has_result
    is_sick_unreported = _is_sick_unreported(now)
    for id, run in assigned.items():
        local = now.runs.get(id)
        if local is None:
            if run.order is not Order.RUN or is_sick_unreported:
                yield WithdrawRun(id)
            elif may_launch and not _in_the_way(dying, assigned, run):
                yield LaunchRun(run)
        elif local.exit is not None:
            if not _may_be_hosts_fault(local.exit, run):
                yield SendReport(local.exit)
            elif id not in now.checks.done_after:
                yield CheckHost(id)
            elif not is_sick_unreported:  # The scheduler blames the host only if it knows already.
                yield SendReport(local.exit)
        elif local.alive and run.order is not Order.RUN:
            yield StopRun(id, run.order)


def _is_sick_unreported(now: Situation) -> bool:
    checks, care = now.checks, now.assignment.care
    is_known = (checks.condition, checks.site_checks) == (care.condition, care.site_checks)
    return checks.condition is not Condition.WELL and not is_known


def _may_be_hosts_fault(exit: RunExited, run: AssignedRun) -> bool:
    if exit.ending in (Ending.STOPPED, Ending.WITHDRAWN):
        # A gang is stopped when one member fails, and this host may be what made that one fail.
        return run.order is Order.RUN or (run.order is Order.STOP and len(run.hosts) > 1)
    return exit.exit_code != 0 or exit.ending not in (Ending.EXITED, Ending.WARNED)


def _in_the_way(
    dying: Mapping[RunId, RunStatus], assigned: Mapping[RunId, AssignedRun], run: AssignedRun
) -> bool:
    """A stale share holds up a neighbour only if their GPU has no room for all of them."""
    if any(id.job == run.job or set(old.devices) & set(run.devices) for id, old in dying.items()):
        return True
    contested = {gpu for old in dying.values() for gpu in old.gpus}.intersection(run.gpus)
    holders: list[RunStatus | AssignedRun] = [*dying.values(), *assigned.values()] if dying else []
    return any(sum(h.gpu_part for h in holders if gpu in h.gpus) > WHOLE for gpu in contested)


def _confirm_gone(now: Situation) -> Iterator[Action]:
    for lost in now.assignment.lost_runs:
        ids = [id for id in now.runs if id.job == lost.job and id.run <= lost.run]
        if not any(now.runs[id].alive for id in ids):
            yield from map(RemoveMarkers, ids)
            yield SendReport(RunExited(lost.job, lost.run, now.spec.name, Ending.VANISHED))


def _forget(now: Situation, stale: Mapping[RunId, RunStatus]) -> Iterator[Action]:
    done = tuple(id for id, run in stale.items() if run.exit and not run.is_shipping)
    if done or now.assignment.log != now.floor.log:
        yield ForgetRuns(done, _floor_of(now.assignment))


def _join(now: Situation) -> Iterator[Action]:
    joined = now.assignment.joined
    if now.assignment.given_back:
        yield ExitGivenBack()
    elif joined is not None and joined.agent != now.spec.agent and now.was_joined:
        yield ExitNameTaken()
    elif joined != now.spec:
        yield from _offer(now)


def _offer(now: Situation) -> Iterator[Action]:
    if (checks := now.checks).has_result:
        yield SendJoin(HostJoined(now.spec, checks.condition, checks.detail, checks.site_checks))
