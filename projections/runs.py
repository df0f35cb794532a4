"""The story of each run. The cluster forgets a run as it ends; this fold tells how it went."""

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas.decisions import EndRun, Place, Preempt, Stop
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member, Outcome
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis


class RunStory(Frozen, frozen=True):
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
            id: RunStory(id, run.number, run.members, run.start, run.protected_until, run.notice)
            for id, job in cluster.live.items()
            if (run := job.run)
        }

    def fold(self, step: Step) -> list[RunStory]:
        """Each run that the step starts, gives notice or ends, as it then stands."""
        changed, now = [], step.time
        for decision in step.decisions():
            match decision:
                case Place(job, run, members, min_runtime):
                    self.by_job[job] = story = RunStory(job, run, members, now, now + min_runtime)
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
