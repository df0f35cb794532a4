"""What people may do to a job: cancel, hold, release, requeue and change it."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job, admitted
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.jobs import JobRequest, JobState, Outcome, Suspend
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis
from tenure.services.policy.handlers import admission, extension
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption import reservations
from tenure.services.policy.queue import dependencies
from tenure.services.policy.runs.run_exit import stop


def find_refusal(cluster: Cluster, event: e.JobControl) -> d.Refuse | None:
    """Every control needs a job that is queued or running."""
    if event.job in cluster.live:
        return None
    if event.job not in cluster.jobs:
        return d.Refuse(d.Refusal.UNKNOWN, f"there is no live job {event.job}")
    is_too_late = isinstance(event, e.RequeueRequested | e.ChangeRequested)
    refusal = d.Refusal.CONFLICT if is_too_late else d.Refusal.REPEATED
    return d.Refuse(refusal, f"job {event.job} has already ended", event.job)


def cancel(cluster: Cluster, now: Millis, event: e.CancelRequested) -> Iterator[d.Decision]:
    job, why = cluster.live[event.job], c.Requested(c.RequestKind.CANCELLED, event.by)
    if job.run is None:
        yield d.Finish(job.id, JobState.CANCELLED, None, why)
    elif job.run.stopping_as is Outcome.CANCELLED:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is being cancelled already", job.id)
    else:
        yield stop(job, Outcome.CANCELLED, why)


def hold(cluster: Cluster, now: Millis, event: e.HoldRequested) -> Iterator[d.Decision]:
    """Someone else's hold replaces the owner's own, which the owner could release."""
    job = cluster.live[event.job]
    if job.run is not None:
        yield d.Refuse(d.Refusal.CONFLICT, f"job {job.id} is running, so it cannot be held", job.id)
    elif job.held and (job.held_by != job.request.user or event.by == job.held_by):
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is held already", job.id)
    else:
        why = c.HeldBy(job.id, event.by)
        yield from reservations.end_reservations([job], why)
        yield d.Hold(job.id, why, event.by)


def hold_for_secret(cluster: Cluster, now: Millis, event: e.SecretMissing) -> Iterator[d.Decision]:
    """The hold counts as its owner's, who may release it. A run is first withdrawn."""
    job, why = cluster.live[event.job], c.HeldForSecret(event.name)
    if job.run is None and not job.held:
        yield from reservations.end_reservations([job], why)
        yield d.Hold(job.id, why, job.request.user)
    elif job.run and job.runs == event.run and job.run.stopping_as is None:
        yield stop(job, Outcome.REQUEUED, why)
    else:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is not about to be launched", job.id)


def release(cluster: Cluster, now: Millis, event: e.ReleaseRequested) -> Iterator[d.Decision]:
    """After a person's hold the job's wait starts again, or holding would keep a place for free."""
    job, why = cluster.live[event.job], c.Requested(c.RequestKind.RELEASED, event.by)
    if not job.held:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is not held", job.id)
        return
    yield d.Requeue(job.id, now if job.held_by else job.queued_since, why)
    if job.request.lease and job.runs:  # Its last run may still be alive.
        term = cluster.config.policy.host_lost_after
        yield d.Defer(job.id, now + term, c.then(why, c.WaitsForLease(term)))


def requeue(cluster: Cluster, now: Millis, event: e.RequeueRequested) -> Iterator[d.Decision]:
    job = cluster.live[event.job]
    ordered = job.run and job.run.stopping_as
    if job.run is None or job.runs != event.run or ordered in (Outcome.PREEMPTED, Outcome.REQUEUED):
        yield d.Refuse(d.Refusal.REPEATED, f"run {event.run} of job {job.id} is over or stopping")
    elif ordered is Outcome.CANCELLED:
        yield d.Refuse(d.Refusal.CONFLICT, f"job {job.id} is being cancelled", job.id)
    else:
        yield stop(job, Outcome.REQUEUED, c.Requested(c.RequestKind.REQUEUED, event.by))


def change(cluster: Cluster, now: Millis, event: e.ChangeRequested) -> Iterator[d.Decision]:
    """A job loses its age and its reservation only if it asks for more."""
    job = cluster.live[event.job]
    if job.run is not None:
        yield extension.extend_run(cluster, now, event)
        return
    terms = admission.admit_change(cluster, now, job, event.request)
    if isinstance(terms, d.Refuse):
        yield terms
        return
    new = admitted(terms, now)
    if job.image and _forgoes_image(job.request, new.request):
        yield d.DropImage(job.id, job.work_in_image, c.NoHostCanRestore())
    if _is_enlarged(job, new):
        why = c.Requested(c.RequestKind.ENLARGED, event.by)
        yield from reservations.end_reservations([job], why)
        yield d.Amend(job.id, terms, now, c.then(why, c.WaitRestarts()))
    else:
        why = c.Requested(c.RequestKind.CHANGED, event.by)
        yield from _amend_keeping_start(cluster, now, job, terms, why)


def change_wait(
    cluster: Cluster, now: Millis, event: e.WaitChangeRequested
) -> Iterator[d.Decision]:
    """Queued jobs leave the queue only if the new terms would have kept some of them out."""
    gate = cluster.gates.by_id.get(event.job)
    ids = range(event.job, event.job + (gate.size if gate else 1))
    jobs = [job for id in ids if (job := cluster.live.get(id)) and job.gate in (None, event.job)]
    if not (unstarted := [job for job in jobs if not job.runs]):
        reason = f"job {event.job} has started or ended, so it waits for nothing"
        yield d.Refuse(d.Refusal.CONFLICT, reason, event.job)
        return
    if fault := next(dependencies.change_faults(cluster, event, ids), None):
        yield d.Refuse(d.Refusal.INVALID, fault, event.job)
        return
    begin, limit = event.begin if (event.begin or 0) > now else None, event.array_limit
    is_over_limit = gate is not None and 0 < limit < gate.active
    recalls = bool(begin or is_over_limit) or not all(map(cluster.gates.is_met, event.after))
    why = c.Requested(c.RequestKind.CHANGED, event.by)
    yield from reservations.end_reservations(unstarted if recalls else (), why)
    yield d.ChangeWait(event.job, len(ids), event.after, begin, limit, recalls, why)


def _forgoes_image(old: JobRequest, new: JobRequest) -> bool:
    return new.gpus != old.gpus or new.needs.hosts > 1 or new.suspend is Suspend.NEVER


def _is_enlarged(old: Job, new: Job) -> bool:
    """A longer time limit or another pool costs a job nothing, nor do the terms that follow."""
    was, asks = old.request.needs, new.request.needs
    terms = ["width"]
    if new.request.min_runtime is not None or not old.min_runtime:
        terms.append("min_runtime")
    if (old.request.grace, new.request.grace) != (None, None):
        terms.append("grace")
    amounts = ("gpu_part", "gpu_memory_mib", "millicpus", "memory_mib", "hosts", "exclusive")
    return (
        (new.budget, bool(new.request.gpus)) != (old.budget, bool(old.request.gpus))
        or any(getattr(new, term) > getattr(old, term) for term in terms)
        or any(getattr(asks, amount) > getattr(was, amount) for amount in amounts)
        or not set(asks.devices) <= set(was.devices)
    )


def _amend_keeping_start(
    cluster: Cluster, now: Millis, job: Job, terms: d.Admit, why: c.Requested
) -> Iterator[d.Decision]:
    """With a new shape it needs a new reservation, for which it may preempt the same runs."""
    amend = d.Amend(job.id, terms, job.queued_since, why)
    new, pool = admitted(terms, now), cluster.pool_of(job)
    may_stay = pool.name in new.pools and new.min_runtime
    if not job.reservation or (may_stay and new.shape == job.shape):
        yield amend
        return
    snapshot, start_by = PoolSnapshot(cluster, pool, now), job.reserved.start_by
    victims = reservations.victims_with_grounds(snapshot, job)
    yield from reservations.end_reservations([job], why)
    yield amend
    placement = reservations.placement_as_before(snapshot, job, victims) if may_stay else None
    if placement and placement.ready + LAUNCH_ALLOWANCE <= start_by:
        yield reservations.reservation_for(snapshot, job, placement, c.PromisedAgain())
