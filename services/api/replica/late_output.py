"""Finds what the store lacks of the output of runs that have ended, and whether it may yet come."""

from collections import defaultdict
from collections.abc import Sequence

from tenure.projections.runs import LateOutput, late_output_in
from tenure.projections.state.jobs import Job
from tenure.schemas.steps import Step
from tenure.services.api.replica.follower import Follower
from tenure.services.api.replica.lookup import Lookup

JOBS_KEPT = 10_000  # SQL has the rest


class LateOutputIndex:
    """Recent steps are kept here, so that reading a new job's output waits for no processor."""

    def __init__(self, follower: Follower, lookup: Lookup) -> None:
        self._cluster = follower.cluster
        self._lookup = lookup
        self._recent: dict[int, list[LateOutput]] = {}  # by job, oldest first
        self._known_after = follower.cluster.time
        follower.on_step.append(self._note)

    async def of(self, jobs: Sequence[Job]) -> dict[int, list[LateOutput]]:
        """By job, as of the call. The jobs are one submission's, in order."""
        parts = [part for job in jobs for part in self._recent.get(job.id, ())]
        if jobs[0].submitted <= self._known_after:
            history = await self._lookup.history(past=self._known_after)
            parts = await history.late_output(jobs[0].id, jobs[-1].id) + parts
        found = defaultdict(list)
        for part in {(part.job, part.run, part.host): part for part in parts}.values():
            found[part.job].append(part)
        return found

    def may_come(self, part: LateOutput) -> bool:
        """An agent with another id has another state folder, which lacks the output."""
        host = self._cluster.hosts.get(part.host)
        return bool(part.agent and host and host.lost is None and host.spec.agent == part.agent)

    async def was_never_heard(self, part: LateOutput) -> bool:
        """Whether its host was silent since before the placement. A launch is a heartbeat."""
        if part.silent_at is None:
            return False
        heard_until = part.silent_at - self._cluster.config.policy.host_lost_after
        stories = await self._lookup.runs(part.job, range(part.run, part.run + 1))
        return any(story.start > heard_until for story in stories)

    def _note(self, step: Step) -> None:
        for part in late_output_in(step):
            self._recent.setdefault(part.job, []).append(part)
        while len(self._recent) > JOBS_KEPT:
            del self._recent[next(iter(self._recent))]
            self._known_after = step.time
