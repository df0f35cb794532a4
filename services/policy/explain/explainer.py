"""Says why a job waits and what would start it sooner, or what is going to happen to its run."""

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job, admitted, width_of
from tenure.projections.state.pool import Unit
from tenure.projections.state.stranding import stranded_on
from tenure.schemas import causes as c
from tenure.schemas.decisions import Refuse
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobRequest, JobState, Why
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import WHOLE, Millis, amount_of, format_size, format_wait, seconds
from tenure.schemas.wording import first_few, plural
from tenure.services.policy.explain.dry_run import DryRun, Feasibility
from tenure.services.policy.explain.pending_reason import PendingReason, pending_reason
from tenure.services.policy.explain.suggestions import suggestions
from tenure.services.policy.handlers import admission
from tenure.services.policy.notifications import restart_warning
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import is_spared
from tenure.services.policy.preemption.reservations import cause_of_preempting
from tenure.services.policy.queue.dependencies import describe_awaited, describe_begin
from tenure.services.policy.queue.order import place_in_line
from tenure.services.policy.runs.hangs import hang_warning


class Explainer:
    """It caches its searches, so make a new one after each decision."""

    def __init__(self, cluster: Cluster, now: Millis) -> None:
        self._cluster = cluster
        self._now = max(now, cluster.time)
        self._dry_runs = {
            pool: DryRun(PoolSnapshot(cluster, pool, self._now)) for pool in cluster.pools.values()
        }
        self._briefs: dict[object, str] = {}

    def brief(self, job: Job) -> str:
        """The main reason for a job's state, in a few words. Like jobs share one search."""
        if job.state is not JobState.QUEUED:
            return job.reason
        key = self._cache_key(job) if job.is_in_queue else job.id
        if key not in self._briefs:
            self._briefs[key] = self._reasons(job)[0][1].brief
        return self._briefs[key]

    def why(self, job: Job) -> Why:
        if job.state is JobState.QUEUED:
            return self.why_waiting(job, f"job {job.id} waits for")
        if job.run is None:
            return Why(f"job {job.id} has ended as {job.state}: {job.reason}.")
        left = job.run.protected_until - self._now
        if job.run.notice is not None:
            return Why(f"job {job.id} is stopping: {job.reason}.")
        if job.run.is_idle:
            return Why(f"job {job.id} is running, but {job.reason}. {_idle_warning(self._cluster)}")
        words = f"job {job.id} is running"
        if left > 0:
            words += f", protected for another {format_wait(left)}."
        else:
            words += ". It is past its minimum runtime, and may be preempted."
        snapshot = self._dry_runs[self._cluster.pool_of(job)].snapshot
        warnings = (
            _preemption_warning(snapshot, job) or _sparing(snapshot, job),
            _drain_warning(self._cluster, job),
            _stranding_warning(snapshot, job),
            restart_warning(job),
        )
        return Why(" ".join(filter(None, (words, hang_warning(self._cluster, job), *warnings))))

    def what_if(self, request: JobRequest) -> Why:
        """The answer for a job that has not been submitted. It gets no promise."""
        terms = admission.admit(self._cluster, self._now, request)
        if isinstance(terms, Refuse):
            raise BadInput(terms.reason)
        job, opening = admitted(terms, self._now), "the job would ask for"
        awaited = describe_awaited(self._cluster, request.after)
        awaited = awaited or describe_begin(request.begin, self._now)
        if wait := "it would be held" if request.hold else awaited:
            return Why(f"{opening} {_asked(job)}: {wait}.")
        return self.why_waiting(job, opening)

    def why_waiting(self, job: Job, opening: str) -> Why:
        """The answer for a queued job. It starts with `opening`, and then what the job asks for."""
        (dry_run, main), *others = self._reasons(job)
        sentences = [f"{opening} {_asked(job)}: {main.brief}.", main.detail]
        sentences += (f"And {other.brief}." for _, other in others)
        if job.image:
            sentences.append(f"It is suspended, with {format_wait(job.work_in_image)} of work.")
        if hosts := job.avoided_hosts:
            sentences.append(f"For now it avoids {first_few(hosts)}, where it has failed.")
        sentences += [f"Earlier, {job.lost_reservation}."] if job.lost_reservation else []
        sentences.append(restart_warning(job))
        reason, promise = " ".join(filter(None, sentences)), job.reservation
        if not (promise or job.is_in_queue):
            return Why(reason)
        return Why(
            reason=reason,
            start_by=seconds(promise.start_by) if promise else None,
            place_in_line=None if promise else place_in_line(dry_run.snapshot, job),
            sooner=tuple(suggestions(dry_run, job)),
        )

    def _cache_key(self, job: Job) -> tuple[object, ...]:
        """Everything that a queued job's pending reason depends on."""
        key: tuple[object, ...] = job.request.user, job.min_runtime, job.grace, job.spared_for
        for pool in self._cluster.choices_of(job):
            dry_run = self._dry_runs[pool]
            key += pool, dry_run.class_of(job), dry_run.may_preempt_at(job)
        return key

    def _reasons(self, job: Job) -> list[tuple[DryRun, PendingReason]]:
        """For each pool that it waits in, from the one where it could start first."""
        cluster = self._cluster
        pools = cluster.choices_of(job) if job.is_in_queue else [cluster.pool_of(job)]
        choices = [self._dry_runs[pool] for pool in pools]
        if len(choices) == 1 or choices[0].of(job).feasibility is Feasibility.CAPPED:
            return [(choices[0], pending_reason(choices[0], job))]
        found = []
        for dry_run in sorted(choices, key=lambda dry_run: dry_run.start_of(job)):
            (brief, detail), name = pending_reason(dry_run, job), dry_run.snapshot.pool.name
            found.append((dry_run, PendingReason(f"in {name}, {brief}", detail)))
        return found


def _preemption_warning(snapshot: PoolSnapshot, job: Job) -> str:
    allocations = snapshot.pool.allocations(job, job.running.members)
    waiting = [other for slots, own in allocations for other in slots.jobs_waiting_for(own)]
    waiting += filter(None, [snapshot.cluster.waiting_for_cap_of(job)])
    if not (first := min(waiting, key=lambda other: other.reserved.start_by, default=None)):
        return ""
    left = format_wait(
        max(0, first.reserved.start_by - LAUNCH_ALLOWANCE - job.stop_time - snapshot.now)
    )
    return f"Within {left} it is to be {cause_of_preempting(first, job, snapshot.now)}."


def _stranding_warning(snapshot: PoolSnapshot, job: Job) -> str:
    pool = snapshot.pool
    parts = sum(stranded_on(pool.hosts[host]).get(job.id, 0) for host in job.running.hosts)
    if not (parts and pool.stranding.is_charged(job.user_key)):
        return ""
    more = plural(amount_of(parts), f"more {pool.unit}")
    return f"Its budget is charged for {more}, which it keeps waiting jobs from using."


def _sparing(snapshot: PoolSnapshot, job: Job) -> str:
    until = job.running.start + job.spared_for
    is_longer = until > max(snapshot.now, job.running.protected_until)
    if not (job.min_runtime and is_longer and is_spared(snapshot, job)):
        return ""
    left = format_wait(until - snapshot.now)
    return f"As it has lost work, other jobs pass it over for another {left}."


def _idle_warning(cluster: Cluster) -> str:
    fate = "is stopped" if cluster.config.usage.stop_idle else "is the first to be preempted"
    return f"Once unprotected, an idle run {fate}."


def _drain_warning(cluster: Cluster, job: Job) -> str:
    hosts = [cluster.hosts[name] for name in job.running.hosts]
    for host in hosts:
        if cluster.is_being_emptied(host):
            why = c.OnHost(host.spec.name, host.drained_for)
            return f"It is preempted once unprotected, because {why}."
    for host in hosts:
        if host.maintenance:
            return f"Once unprotected, it must make way for the maintenance of {host.spec.name}."
    return ""


def _asked(job: Job) -> str:
    needs, unit = job.request.needs, Unit.of(job.request.gpus)
    if roles := job.request.roles:
        sizes = (f"{plural(width_of(r), Unit.of(r.gpus))} for {r.name}" for r in roles)
        return ", ".join(sizes)
    if not needs.shares_gpus:
        return plural(job.width, unit)
    part = format_size(needs.gpu_memory_mib) if needs.gpu_memory_mib else needs.gpu_part / WHOLE
    return f"{part} of {'a GPU' if job.width == 1 else f'each of {job.width} GPUs'}"
