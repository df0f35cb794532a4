"""Writes a small journal by hand: events at chosen times, answered by the real core."""

from tenure.projections.state.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.config.cluster import Budget, Config, Policy
from tenure.schemas.config.health import Health
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, JobRequest
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import DAY, HOUR, MINUTE
from tenure.services.policy.core import POLICY_VERSION, decide
from tests.support.storage.journals import commit_steps, rechained

ZERO = 20_000 * DAY + 22 * HOUR + 7 * MINUTE  # so that a few hours cross a midnight
CONFIG = Config(
    (Budget("a", 1.0), Budget("b", 3.0)), Policy(debug_lane=False), Health(repairs=("mend",))
)


class Script:
    """One host of 8 GPUs, of which `a` has a share of 2. Times are hours from `zero`."""

    def __init__(self, log, config=CONFIG, zero=ZERO):
        self.log, self.cluster, self.steps = log, Cluster(), []
        self._zero, self._committed = zero, 0
        self.at(0, e.ConfigChanged(config, "admin"), e.HostJoined(HostSpec("h", 8, 64)))

    def time(self, hours):
        return self._zero + round(hours * HOUR)

    def at(self, hours, *events):
        now = self.time(hours)
        answers, cycle, _ = decide(self.cluster, now, events)
        intakes = tuple(Intake("t", 0, *each) for each in zip(events, answers, strict=True))
        self.steps.append(Step(0, "", 1, now, POLICY_VERSION, "", intakes, cycle))

    async def commit(self):
        await commit_steps(self.log, rechained(self.steps)[self._committed :])
        self._committed = len(self.steps)


def submit(gpus, budget="a", user="ada", min_runtime=8 * HOUR, **terms):
    return e.JobSubmitted(JobRequest(user, None, gpus, budget, min_runtime, **terms))


def exits(job):
    return e.RunExited(job, 1, "h", Ending.EXITED, 0)
