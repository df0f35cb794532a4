"""What the journal says of each run, which the cluster's state forgets as soon as the run ends.

`RunSummary` is a run from start to end. `LateOutput` marks the hosts whose output of an ended run
may be incomplete in the store. Any other host sent all of it before it reported the exit.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas.causes import Exited, FailedAfterRestore, clipped
from tenure.schemas.decisions import (
    Decision,
    EndRun,
    Extend,
    Leave,
    LoseHost,
    LoseRun,
    Place,
    Preempt,
    Refuse,
    Stop,
)
from tenure.schemas.events import Event, HostSilent, RunExited
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Ending, HostExit, Member, Outcome
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis


class RunSummary(Frozen, frozen=True):
    job: int
    run: int
    members: tuple[Member, ...]
    start: Millis
    protected_until: Millis
    notice: Millis | None = None
    end: Millis | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    work_lost: Millis = 0
    suspended: bool = False
    restored: bool = False  # Until it has ended, this says only that it was given an image.
    exits: tuple[HostExit, ...] = ()  # in the order in which the hosts reported them


class OpenRuns:
    """Tracks the runs that have not ended. Call `fold` with each step that the cluster folds."""

    def __init__(self, cluster: Cluster) -> None:
        self.by_job = {
            id: RunSummary(
                *(id, run.number, run.members, run.start, run.protected_until, run.notice),
                restored=run.image is not None,
                exits=tuple(map(_exit_in, run.left.values())),
            )
            for id, job in cluster.live.items()
            if (run := job.run)
        }

    def fold(self, step: Step) -> list[RunSummary]:
        """The new summary of each run that the step starts, extends, tells to stop, or ends."""
        changed, now = [], step.time
        for event, decision in _decisions_with_events(step):
            match decision:
                case Place(job, run, members, min_runtime, image=image):
                    until = now + min_runtime
                    summary = RunSummary(job, run, members, now, until, restored=image is not None)
                    self.by_job[job] = summary
                case Extend(job, _, min_runtime):
                    summary = self.by_job[job]
                    summary = replace(summary, protected_until=summary.start + min_runtime)
                    self.by_job[job] = summary
                case Preempt(job) | Stop(job):
                    summary = self.by_job[job]
                    if summary.notice is None:
                        self.by_job[job] = summary = replace(summary, notice=now)
                case Leave(job):
                    summary = self.by_job[job]
                    self.by_job[job] = replace(summary, exits=(*summary.exits, _exit_in(decision)))
                    continue
                case EndRun(job):
                    summary = _ended(_with_last_exit(self.by_job.pop(job), event), decision, now)
                case _:
                    continue
            changed.append(summary)
        return changed


def _decisions_with_events(step: Step) -> Iterator[tuple[Event | None, Decision]]:
    yield from ((intake.event, each) for intake in step.intakes for each in intake.answer)
    yield from ((None, each) for each in step.cycle)


def _exit_in(report: Leave | RunExited) -> HostExit:
    said = report.why if isinstance(report, Leave) else report
    if not isinstance(said, Exited | RunExited):
        return HostExit(report.host, report.ending, report.exit_code)
    return HostExit(said.host, said.ending, said.exit_code, clipped(said.detail), said.stalled)


def _with_last_exit(run: RunSummary, event: Event | None) -> RunSummary:
    """The last host to go has no `Leave`. Either the event is its exit, or it was lost."""
    gone = {each.host for each in run.exits}
    reported = [_exit_in(event)] if isinstance(event, RunExited) and event.job == run.job else []
    lost = [HostExit(each.host, Ending.VANISHED) for each in run.members if each.host not in gone]
    return replace(run, exits=(*run.exits, *(reported or lost)))


def _ended(run: RunSummary, end: EndRun, now: Millis) -> RunSummary:
    """A run that never launched hands an earlier run's image on, and did nothing with it."""
    hands_image_on = end.image is not None and end.image.run != run.run
    restore_failed = end.restore_failed and not end.why.find(FailedAfterRestore)
    return replace(
        run,
        end=now,
        outcome=end.outcome,
        exit_code=end.exit_code,
        work_lost=end.work_lost,
        suspended=end.image is not None and not hands_image_on,
        restored=run.restored and not (restore_failed or hands_image_on),
    )


class LateOutput(NamedTuple):
    """One host's part of a run that ended before all of its output was stored.

    `agent` is the id of the agent that has the rest, or empty if the run was lost. `silent_at` is
    when the host was declared lost, if the cause was its silence.
    """

    job: int
    run: int
    host: str
    agent: str
    silent_at: Millis | None = None


def late_output_in(step: Step) -> Iterator[LateOutput]:
    """A later result replaces an earlier one for the same job, run and host."""
    for intake in step.intakes:
        match intake.event, intake.answer:
            case _, [Refuse()]:
                pass
            case RunExited(job, run, host, output_held_by=agent), _ if agent:
                yield LateOutput(job, run, host, agent)
            case RunExited(), _:
                pass
            case HostSilent(), answer:
                yield from (part._replace(silent_at=step.time) for part in _lost_in(answer))
            case _, answer:
                yield from _lost_in(answer)
    yield from _lost_in(step.cycle)


def _lost_in(decisions: Iterable[Decision]) -> Iterator[LateOutput]:
    """Without an exit, a part ends only when it is lost. The decision before names its host."""
    host = None
    for decision in decisions:
        if isinstance(decision, LoseHost | LoseRun):
            host = decision.host
        elif host and isinstance(decision, Leave | EndRun):
            yield LateOutput(decision.job, decision.run, host, "")
