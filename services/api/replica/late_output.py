"""Tracks the runs that ended before all of their output was stored, and whether it may yet come."""

from collections import defaultdict
from collections.abc import Sequence

from tenure.projections.runs import LateOutput, late_output_in
from tenure.projections.state.jobs import Job
from tenure.schemas.steps import Step
from tenure.services.api.replica.follower import Follower
from tenure.services.api.replica.lookup import Lookup

JOBS_KEPT = 10_000  # Older ones are read from SQL.


class LateOutputIndex:
    """Recent steps are indexed here, so reading a new job's output never waits for SQL."""

    def __init__(self, follower: Follower, lookup: Lookup) -> None:
        self._cluster = follower.cluster
        self._lookup = lookup
        self._recent: dict[int, list[LateOutput]] = {}  # By job, oldest first.
        self._known_after = follower.cluster.time
        follower.on_step.append(self._on_step)

    async def of(self, jobs: Sequence[Job]) -> dict[int, list[LateOutput]]:
        """The late output of each job, by id. `jobs` are one submission's, sorted by id."""
        parts = [part for job in jobs for part in self._recent.get(job.id, ())]
        if jobs[0].submitted <= self._known_after:
            async with self._lookup.whole_history(past=self._known_after) as history:
                parts = await history.late_output(jobs[0].id, jobs[-1].id) + parts
        found = defaultdict(list)
        for part in {(part.job, part.run, part.host): part for part in parts}.values():
            found[part.job].append(part)
        return found

    def may_come(self, part: LateOutput) -> bool:
        """Only the agent that held it can send it. Another id means another state folder."""
        host = self._cluster.hosts.get(part.host)
        return bool(part.agent and host and host.lost is None and host.spec.agent == part.agent)

    async def was_never_launched(self, part: LateOutput) -> bool:
        """Whether the host was silent since before the placement, and so launched nothing.

        Fetching a launch counts as a heartbeat, so a host that launched the run was not silent.
        """
        if part.silent_at is None:
            return False
        heard_until = part.silent_at - self._cluster.config.policy.host_lost_after
        runs = await self._lookup.runs(part.job, range(part.run, part.run + 1))
        return any(run.start > heard_until for run in runs)

    def _on_step(self, step: Step) -> None:
        for part in late_output_in(step):
            self._recent.setdefault(part.job, []).append(part)
        while len(self._recent) > JOBS_KEPT:
            del self._recent[next(iter(self._recent))]
            self._known_after = step.time
