"""The story of each run. The cluster forgets a run as it ends; this fold tells how it went."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas.decisions import (
    Decision,
    EndRun,
    Leave,
    LoseHost,
    LoseRun,
    Place,
    Preempt,
    Refuse,
    Stop,
)
from tenure.schemas.events import HostSilent, RunExited
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member, Outcome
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


class OpenRuns:
    """The runs that have not ended. Give it each step that the cluster folds from now on."""

    def __init__(self, cluster: Cluster) -> None:
        self.by_job = {
            id: RunSummary(id, run.number, run.members, run.start, run.protected_until, run.notice)
            for id, job in cluster.live.items()
            if (run := job.run)
        }

    def fold(self, step: Step) -> list[RunSummary]:
        """Each run that the step starts, gives notice or ends, as it then stands."""
        changed, now = [], step.time
        for decision in step.decisions():
            match decision:
                case Place(job, run, members, min_runtime):
                    self.by_job[job] = story = RunSummary(job, run, members, now, now + min_runtime)
                case Preempt(job) | Stop(job):
                    story = self.by_job[job]
                    if story.notice is None:
                        self.by_job[job] = story = replace(story, notice=now)
                case EndRun(job, _, outcome, code):
                    story = replace(self.by_job.pop(job), end=now, outcome=outcome, exit_code=code)
                case _:
                    continue
            changed.append(story)
        return changed


# MERGED: The parts of runs that ended before all of their output was stored.
# MERGED:
# MERGED: Every other part's output is whole in the store, since its agent sent it before the exit.


class LateOutput(NamedTuple):
    """`agent` is the id of the agent that has the rest. It is empty if the run was lost.

    `silent_at` is when its host was given up for its silence, if that is how it was lost.
    """

    job: int
    run: int
    host: str
    agent: str
    silent_at: Millis | None = None


def late_output_in(step: Step) -> Iterator[LateOutput]:
    """A later one takes the place of an earlier one for the same part."""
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
    """With no exit, a part ends only with its host, which a decision just before it names."""
    host = None
    for decision in decisions:
        if isinstance(decision, LoseHost | LoseRun):
            host = decision.host
        elif host and isinstance(decision, Leave | EndRun):
            yield LateOutput(decision.job, decision.run, host, "")
