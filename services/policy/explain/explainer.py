"""Why a job waits, and what would start it sooner. It asks what the cycle asks."""

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job, admitted
from tenure.projections.state.pool import Unit
from tenure.schemas.decisions import Refuse
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobRequest, JobState, Why
from tenure.schemas.units import WHOLE, Millis, format_size, seconds
from tenure.schemas.wording import plural
from tenure.services.policy.explain.dry_run import DryRun, Feasibility
from tenure.services.policy.explain.pending_reason import PendingReason, pending_reason
from tenure.services.policy.explain.suggestions import suggestions
from tenure.services.policy.handlers import admission
from tenure.services.policy.hosts import drains
from tenure.services.policy.notifications import restart_warning
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import equivalence_class
from tenure.services.policy.queue.order import place_in_line
from tenure.services.policy.reasons import format_wait, some
from tenure.services.policy.runs import idleness


class Explainer:
    """It holds until the cluster's next decision."""

    def __init__(self, cluster: Cluster, now: Millis) -> None:
        self._cluster = cluster
        self._now = max(now, cluster.time)
        self._prospects = {
            pool: DryRun(PoolSnapshot(cluster, pool, self._now)) for pool in cluster.pools.values()
        }
        self._briefs: dict[object, str] = {}

    def brief(self, job: Job) -> str:
        """The reason that binds, in a few words. Jobs in line that are alike share theirs."""
        if job.state is not JobState.QUEUED:
            return job.reason
        key = self._likeness(job) if job.is_in_queue else job.id
        if key not in self._briefs:
            self._briefs[key] = self._obstacles(job)[0][1].brief
        return self._briefs[key]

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
        warnings = drains.warning(self._cluster, job), restart_warning(job)
        return Why(" ".join(filter(None, (words, *warnings))))

    def what_if(self, request: JobRequest) -> Why:
        """The answer for a job that has not been submitted. It gets no promise."""
        verdict = admission.admit(self._cluster, request)
        if isinstance(verdict, Refuse):
            raise BadInput(verdict.reason)
        return self._why_waiting(admitted(verdict, self._now), "the job would ask for")

    def _why_waiting(self, job: Job, opening: str) -> Why:
        (prospects, obstacle), *others = self._obstacles(job)
        sentences = [f"{opening} {_asked(job)}: {obstacle.brief}.", obstacle.detail]
        sentences += (f"And {other.brief}." for _, other in others)
        if hosts := job.avoided_hosts:
            sentences.append(f"For now it avoids {some(hosts)}, where it has failed.")
        sentences += [job.lost_promise and f"Earlier, {job.lost_promise}.", restart_warning(job)]
        reason, promise = " ".join(filter(None, sentences)), job.reservation
        if not (promise or job.is_in_queue):
            return Why(reason)
        return Why(
            reason=reason,
            start_by=seconds(promise.start_by) if promise else None,
            place_in_line=None if promise else place_in_line(prospects.view, job),
            sooner=tuple(suggestions(prospects, job)),
        )

    def _likeness(self, job: Job) -> tuple[object, ...]:
        """All that the obstacles of a job in line depend on."""
        likeness: tuple[object, ...] = job.request.user, job.min_runtime, job.grace
        for pool in self._cluster.choices_of(job):
            prospects = self._prospects[pool]
            likeness += pool, equivalence_class(prospects.view, job), prospects.claims_at(job)
        return likeness

    def _obstacles(self, job: Job) -> list[tuple[DryRun, PendingReason]]:
        """For each pool that it waits in, from the one where it could start first."""
        cluster = self._cluster
        pools = cluster.choices_of(job) if job.is_in_queue else [cluster.pool_of(job)]
        choices = [self._prospects[pool] for pool in pools]
        if len(choices) == 1 or choices[0].of(job).way is Feasibility.CAPPED:
            return [(choices[0], pending_reason(choices[0], job))]
        found = []
        for prospects in sorted(choices, key=lambda prospects: prospects.start_of(job)):
            brief, detail = pending_reason(prospects, job)
            found.append(
                (prospects, PendingReason(f"in {prospects.view.pool.name}, {brief}", detail))
            )
        return found


def _asked(job: Job) -> str:
    needs, unit = job.request.needs, Unit.of(job.request.gpus)
    if not needs.shares_gpus:
        return plural(job.width, unit)
    part = format_size(needs.gpu_memory_mib) if needs.gpu_memory_mib else needs.gpu_part / WHOLE
    return f"{part} of {'a GPU' if job.width == 1 else f'each of {job.width} GPUs'}"
