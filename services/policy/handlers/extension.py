"""Lengthens a running job's minimum runtime or time limit. Its later runs keep both.

A time limit is part of no promise, so it can nearly always grow. Protection is, so each thing that
counts on the run being gone sets a bound, and the tightest one decides. A minimum runtime that the
owner names is refused past that bound. One that only follows the time limit stops at it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import ChangeRequested
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import JobRequest
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import LONGEST_DURATION, NEVER, SECOND, Millis, format_duration
from tenure.services.policy import caps, tuning
from tenure.services.policy.handlers import admission
from tenure.services.policy.handlers.protection import min_runtime_for


class Bound(NamedTuple):
    """The longest minimum runtime that one thing allows, counted from the run's start."""

    longest: Millis
    obstacle: str


def extend_run(cluster: Cluster, now: Millis, event: ChangeRequested) -> d.Extend | d.Refuse:
    job = cluster.live[event.job]
    asked = admission.changed_request(job, event.request)
    if fault := next(_faults(cluster, job, asked), None):
        return d.Refuse(d.Refusal.CONFLICT, fault, job.id)
    policy_in, pools = cluster.config.policy_in, job.pools
    min_runtime = max(job.min_runtime, min_runtime_for(policy_in(job.pool), asked, job))
    if min_runtime > job.min_runtime:
        bound = min(_bounds(cluster, job, now))
        longest = max(job.min_runtime, bound.longest // SECOND * SECOND)
        if min_runtime > max(longest, bound.longest):
            if asked.min_runtime is not None:
                reason = _too_long(job, min_runtime, longest, bound.obstacle)
                return d.Refuse(d.Refusal.CONFLICT, reason, job.id)
            min_runtime = longest
    if (min_runtime, asked.time_limit) == (job.min_runtime, job.request.time_limit):
        return d.Refuse(d.Refusal.REPEATED, f"job {job.id} has those terms already", job.id)
    if min_runtime > job.min_runtime:
        pools = tuple(name for name in pools if policy_in(name).max_min_runtime >= min_runtime)
    why = c.Requested(c.RequestKind.EXTENDED, event.by)
    return d.Extend(job.id, job.runs, min_runtime, asked.time_limit, why, asked.min_runtime, pools)


def _faults(cluster: Cluster, job: Job, asked: JobRequest) -> Iterator[str]:
    was, limit = admission.changed_request(job, job.request), job.request.time_limit
    running = f"job {job.id} is running, so"
    if replace(asked, min_runtime=was.min_runtime, time_limit=limit) != was:
        yield f"{running} only its minimum runtime and its time limit can change."
    if job.running.notice is not None:
        yield f"job {job.id} has been told to stop. Change it once it is queued again."
    if asked.time_limit is not None and asked.time_limit < (limit or NEVER):
        if limit is None:
            yield f"{running} it cannot be given a time limit. It has none."
        else:
            yield f"{running} its time limit cannot be cut. Ask for over {format_duration(limit)}."
    if (asked.time_limit or 0) > LONGEST_DURATION:
        yield f"a time limit can be {format_duration(LONGEST_DURATION)} at most. 0 removes it."
    if asked.min_runtime is not None and asked.min_runtime != was.min_runtime:
        has = format_duration(job.min_runtime)
        if asked.min_runtime < job.min_runtime:
            yield f"{running} its minimum runtime cannot be cut. Ask for over {has}."
        if asked.min_runtime > job.min_runtime == asked.time_limit:
            yield f"job {job.id} is protected up to its time limit of {has}. Lengthen that too."
    for name in job.running.hosts if asked.time_limit != limit else ():
        host = cluster.hosts[name]
        if Cause.FAULT in host.drains and not cluster.is_being_emptied(host):
            yield f"{name} is sick, and waits for job {job.id} to end, so its time limit stays."


def _bounds(cluster: Cluster, job: Job, now: Millis) -> Iterator[Bound]:
    policy, run = cluster.config.policy_in(job.pool), job.running
    most = policy.max_min_runtime
    where = f" in pool {job.pool}" if len(cluster.pools_for(job.request.gpus)) > 1 else ""
    yield Bound(most, f"the cap{where} is {format_duration(most)} from a run's start")
    if not job.min_runtime:
        yield Bound(0, "it started unallocated, on GPUs that its budget is not charged for")
    if run.demoted:
        yield Bound(0, "its protection has ended, and it leaves its GPUs idle")
    if job.debug:
        most = policy.scaled(tuning.DEBUG_MIN_RUNTIME)
        yield Bound(most, f"the debug lane gives a first run {format_duration(most)} at most")
    for budget, longest in caps.longest_protections(cluster, job, now):
        yield Bound(longest, f"{budget}'s cap on GPU-hours leaves too little")
    for gone_by, obstacle in _deadlines(cluster, job, now):
        yield Bound(gone_by - LAUNCH_ALLOWANCE - job.stop_time - run.start, obstacle)


def _deadlines(cluster: Cluster, job: Job, now: Millis) -> Iterator[tuple[Millis, str]]:
    """The times at which others are to have the run's slots.

    An elastic pool drains a host while its spending cap still pays for the longest protection, so
    the cap needs no deadline of its own.
    """
    for slots, own in cluster.pool_of(job).allocations(job, job.running.members):
        host = cluster.hosts[slots.host]
        if host.drains.keys() - {Cause.SUSPECT}:
            yield 0, f"{slots.host} is being emptied ({host.drained_for})"
        if host.maintenance:
            time = host.maintenance.empty_by
            yield time, f"{slots.host} is due for maintenance in {_from_now(time, now)}"
        for other in slots.jobs_waiting_for(own):
            time = other.reserved.start_by
            yield time, f"job {other.id} is promised a start there in {_from_now(time, now)}"
    if waiting := cluster.waiting_for_cap_of(job):
        time = waiting.reserved.start_by
        yield time, f"job {waiting.id} is promised its room under a cap in {_from_now(time, now)}"


def _from_now(time: Millis, now: Millis) -> str:
    return format_duration(max(0, time - now) // SECOND * SECOND)


def _too_long(job: Job, asked: Millis, longest: Millis, obstacle: str) -> str:
    if longest > job.min_runtime:
        advice = f"Ask for {format_duration(longest)} or less."
    elif longest:
        advice = f"It can have no more than its {format_duration(longest)}."
    else:
        advice = "Cancel it, and submit it with one."
    wanted = f"a minimum runtime of {format_duration(asked)}"
    return f"job {job.id} cannot have {wanted}: {obstacle}. {advice}"
