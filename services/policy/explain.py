"""Why a job waits, and what would start it sooner. It asks what the cycle asks."""

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job, admitted
from tenure.schemas.api import Why
from tenure.schemas.decisions import Refuse
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobRequest, JobState
from tenure.schemas.units import Millis, plural, seconds
from tenure.services.policy import admission, drains, idleness
from tenure.services.policy.obstacles import Obstacle, find_obstacle
from tenure.services.policy.order import place_in_line
from tenure.services.policy.prospects import Prospects
from tenure.services.policy.reasons import format_wait
from tenure.services.policy.sooner import find_sooner
from tenure.services.policy.view import View


class Explainer:
    """It holds until the cluster's next decision."""

    def __init__(self, cluster: Cluster, now: Millis) -> None:
        self._cluster = cluster
        self._now = max(now, cluster.time)
        self._prospects = {
            pool: Prospects(View(cluster, pool, self._now)) for pool in cluster.pools
        }

    def brief(self, job: Job) -> str:
        """The reason that binds, in a few words."""
        return self._obstacle(job).brief if job.state is JobState.QUEUED else job.reason

    def why(self, job: Job) -> Why:
        if job.state is JobState.QUEUED:
            return self._why_waiting(job, f"job {job.id} waits for")
        if job.run is None:
            return Why(f"job {job.id} has ended as {job.state}: {job.reason}.")
        left = job.run.protected_until - self._now
        if job.run.notice is not None:
            return Why(f"job {job.id} is stopping: {job.reason}.")
        if job.run.is_idle:
            return Why(
                f"job {job.id} is running, but {job.reason}. {idleness.warning(self._cluster)}"
            )
        if left > 0:
            words = f"job {job.id} is running, protected for another {format_wait(left)}."
        else:
            words = (
                f"job {job.id} is running. It is past its minimum runtime, and may be preempted."
            )
        return Why(f"{words} {drains.warning(self._cluster, job)}".strip())

    def what_if(self, request: JobRequest) -> Why:
        """The answer for a job that has not been submitted. It gets no promise."""
        verdict = admission.judge(self._cluster, request)
        if isinstance(verdict, Refuse):
            raise BadInput(verdict.reason)
        return self._why_waiting(admitted(verdict, self._now), "the job would ask for")

    def _why_waiting(self, job: Job, opening: str) -> Why:
        pool, obstacle = self._cluster.pool_of(job), self._obstacle(job)
        reason = f"{opening} {plural(job.width, pool.unit)}: {obstacle.brief}. {obstacle.detail}"
        if job.lost_promise:
            reason = f"{reason.strip()} Earlier, {job.lost_promise}."
        if job.deferred_until is not None or job.held:
            return Why(reason.strip())
        prospects, promise = self._prospects[pool], job.reservation
        return Why(
            reason=reason.strip(),
            start_by=seconds(promise.start_by) if promise else None,
            place_in_line=None if promise else place_in_line(prospects.view, job),
            sooner=tuple(find_sooner(prospects, job)),
        )

    def _obstacle(self, job: Job) -> Obstacle:
        return find_obstacle(self._prospects[self._cluster.pool_of(job)], job)
