"""What people may do to a job: cancel, hold, release, requeue and change it."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job, admitted
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.jobs import JobState, Outcome
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis, format_duration
from tenure.services.policy.handlers import admission
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.reservations import end_reservations
from tenure.services.policy.runs.run_exit import stop


def find_refusal(cluster: Cluster, event: e.JobControl) -> d.Refuse | None:
    """All of these need a live job."""
    if event.job in cluster.live:
        return None
    if event.job not in cluster.jobs:
        return d.Refuse(d.Refusal.UNKNOWN, f"there is no live job {event.job}")
    is_in_vain = isinstance(event, e.RequeueRequested | e.ChangeRequested)
    refusal = d.Refusal.CONFLICT if is_in_vain else d.Refusal.REPEATED
    return d.Refuse(refusal, f"job {event.job} has already ended", event.job)


def cancel(cluster: Cluster, now: Millis, event: e.CancelRequested) -> Iterator[d.Decision]:
    job, reason = cluster.live[event.job], f"cancelled by {event.by}"
    if job.run is None:
        yield d.Finish(job.id, JobState.CANCELLED, None, reason)
    elif job.run.stopping_as is Outcome.CANCELLED:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is being cancelled already", job.id)
    else:
        yield stop(job, Outcome.CANCELLED, reason)


def hold(cluster: Cluster, now: Millis, event: e.HoldRequested) -> Iterator[d.Decision]:
    job = cluster.live[event.job]
    if job.run is not None:
        yield d.Refuse(d.Refusal.CONFLICT, f"job {job.id} is running, so it cannot be held", job.id)
    elif job.held and (job.held_by != job.request.user or event.by == job.held_by):
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is held already", job.id)
    else:
        yield from end_reservations([job] if job.reservation else [], f"{event.by} held it")
        yield d.Hold(job.id, f"held by {event.by}, until `tenure release {job.id}`", event.by)


def release(cluster: Cluster, now: Millis, event: e.ReleaseRequested) -> Iterator[d.Decision]:
    """A person's hold costs the job its age. Else holding would keep a place in line for free."""
    job, reason = cluster.live[event.job], f"released by {event.by}"
    if not job.held:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} is not held", job.id)
        return
    yield d.Requeue(job.id, now if job.held_by else job.queued_since, reason)
    if job.request.lease and job.runs:  # Its last run may still be alive.
        term = cluster.config.policy.host_lost_after
        wait = f"it waits {format_duration(term)} for its lease to end"
        yield d.Defer(job.id, now + term, f"{reason}; {wait}")


def requeue(cluster: Cluster, now: Millis, event: e.RequeueRequested) -> Iterator[d.Decision]:
    job = cluster.live[event.job]
    told = job.run and job.run.stopping_as
    if job.run is None or job.runs != event.run or told in (Outcome.PREEMPTED, Outcome.REQUEUED):
        yield d.Refuse(d.Refusal.REPEATED, f"run {event.run} of job {job.id} is over or leaving")
    elif told is Outcome.CANCELLED:
        yield d.Refuse(d.Refusal.CONFLICT, f"job {job.id} is being cancelled", job.id)
    else:
        yield stop(job, Outcome.REQUEUED, f"requeued by {event.by}")


def change(cluster: Cluster, now: Millis, event: e.ChangeRequested) -> Iterator[d.Decision]:
    job = cluster.live[event.job]
    if job.run is not None:
        yield d.Refuse(d.Refusal.CONFLICT, f"job {job.id} is running, so it cannot change", job.id)
        return
    terms = admission.admit_change(cluster, job, event.request)
    if isinstance(terms, d.Refuse):
        yield terms
    elif _is_enlarged(job, admitted(terms, now)):
        yield from end_reservations([job] if job.reservation else [], f"{event.by} enlarged it")
        yield d.Amend(job.id, terms, now, f"enlarged by {event.by}, so its wait starts again")
    else:
        amend = d.Amend(job.id, terms, job.queued_since, f"changed by {event.by}")
        yield from _keeping_promise(cluster, now, job, amend) if job.reservation else [amend]


def _is_enlarged(old: Job, new: Job) -> bool:
    was, asks = old.request.needs, new.request.needs
    amounts = ("gpu_part", "gpu_memory_mib", "millicpus", "memory_mib", "hosts")
    return (
        (new.budget, bool(new.request.gpus)) != (old.budget, bool(old.request.gpus))
        or any(
            getattr(new, term) > getattr(old, term) for term in ("width", "min_runtime", "grace")
        )
        or any(getattr(asks, amount) > getattr(was, amount) for amount in amounts)
        or not set(asks.devices) <= set(was.devices)
    )


def _keeping_promise(
    cluster: Cluster, now: Millis, job: Job, amend: d.Amend
) -> Iterator[d.Decision]:
    """A job that asks for less keeps its right to the runs in its way, and so its start."""
    new, pool, start_by = admitted(amend.terms, now), cluster.pool_of(job), job.reserved.start_by
    may_stay = pool.name in new.pools and new.min_runtime
    if may_stay and new.shape == job.shape:
        yield amend
        return
    victims = {run.id: run for run in pool.reservation_status(job).victims}
    yield from end_reservations([job], f"it was {amend.reason}")
    yield amend
    spot = Search(PoolSnapshot(cluster, pool, now), job).taking(victims) if may_stay else None
    if spot and (by := spot.ready + LAUNCH_ALLOWANCE) <= start_by:
        yield d.Reserve(job.id, spot.members, by, "promised again", spot.victims)
