"""What each decision does to the cluster: the one path for the core, recovery and the audit."""

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any, get_args

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.host_transitions import change_host
from tenure.projections.folds.jobs import Job, Reservation, Run, admitted
from tenure.schemas import decisions as d
from tenure.schemas.hosts import Order
from tenure.schemas.jobs import JobState, Outcome
from tenure.schemas.limits import ENDED_JOBS_KEPT, ENDED_JOBS_KEPT_FOR
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis


def apply(cluster: Cluster, decision: d.Decision, now: Millis) -> None:
    cluster.burst = cluster.burst + 1 if now == cluster.time else 1
    cluster.time = now
    _TRANSITIONS[type(decision)](cluster, decision)


def apply_step(cluster: Cluster, step: Step) -> None:
    for decision in step.decisions():
        apply(cluster, decision, step.time)


def index_job(cluster: Cluster, job: Job) -> None:
    """Enter a job in the cluster and its indexes, in whatever state it is."""
    cluster.jobs[job.id] = job
    if job.request.key is not None:
        cluster.keys[job.request.user, job.request.key] = job
    if job.ended is not None:
        cluster.ended.append(job)
        return
    cluster.live[job.id] = job
    if job.run is None:
        _start_waiting(cluster, job)
        return
    cluster.pool_of(job).hold(job)
    if job.run.notice is None:
        _set_alarm(cluster, job)
    else:
        cluster.pool_of(job).note_stopping(job)


def _admit(cluster: Cluster, admit: d.Admit) -> None:
    cluster.last_job = admit.job
    index_job(cluster, admitted(admit, cluster.time))


def _reserve(cluster: Cluster, reserve: d.Reserve) -> None:
    job = _stop_waiting(cluster, reserve)
    job.reservation = Reservation(reserve.members, cluster.time, reserve.start_by)
    _start_waiting(cluster, job)


def _unreserve(cluster: Cluster, unreserve: d.Unreserve) -> None:
    job = _stop_waiting(cluster, unreserve)
    job.lost_promise = unreserve.reason
    _start_waiting(cluster, job)


def _place(cluster: Cluster, place: d.Place) -> None:
    job, now = _stop_waiting(cluster, place), cluster.time
    job.state, job.runs, job.lost_promise = JobState.RUNNING, place.run, ""
    job.run = Run(place.run, place.members, now, now + place.min_runtime)
    job.run.lease_term = place.lease_term
    pool = cluster.pool_of(job)
    pool.hold(job)
    pool.ledger.charge(job, now, job.width)
    _set_alarm(cluster, job)


def _preempt(cluster: Cluster, preempt: d.Preempt) -> None:
    _give_notice(cluster, _noted(cluster, preempt), Order.PREEMPT, Outcome.PREEMPTED)


def _stop(cluster: Cluster, stop: d.Stop) -> None:
    _give_notice(cluster, _noted(cluster, stop), Order.STOP, stop.outcome)


def _leave(cluster: Cluster, leave: d.Leave) -> None:
    job = cluster.jobs[leave.job]
    job.running.left[leave.host] = leave
    if job.running.idle_on:
        cluster.pool_of(job).note_idleness(job)


def _release(cluster: Cluster, release: d.Release) -> None:
    job = _noted(cluster, release)
    if job.running.notice is None:
        _clear_alarm(cluster, job)
    pool = cluster.pool_of(job)
    pool.release(job)
    pool.ledger.charge(job, cluster.time, -job.width)
    job.blamed_for = job.blamed_for if job.running.blamed else ()
    job.run, job.debug = None, False
    job.failed_launches = job.failed_launches + 1 if release.outcome is Outcome.UNLAUNCHED else 0


def _requeue(cluster: Cluster, requeue: d.Requeue) -> None:
    job = _stop_waiting(cluster, requeue)
    job.state, job.queued_since = JobState.QUEUED, requeue.since
    _start_waiting(cluster, job)


def _defer(cluster: Cluster, defer: d.Defer) -> None:
    job = _stop_waiting(cluster, defer)
    job.state, job.deferred_until = JobState.QUEUED, defer.until
    _start_waiting(cluster, job)


def _finish(cluster: Cluster, finish: d.Finish) -> None:
    job = _stop_waiting(cluster, finish)
    job.state, job.exit_code, job.ended = finish.state, finish.exit_code, cluster.time
    del cluster.live[job.id]
    cluster.ended.append(job)
    _forget_old_jobs(cluster)


def _hold(cluster: Cluster, hold: d.Hold) -> None:
    job = _stop_waiting(cluster, hold)
    job.state, job.held, job.blamed_for = JobState.QUEUED, True, ()


def _blame(cluster: Cluster, blame: d.Blame) -> None:
    job = cluster.jobs[blame.job]
    job.running.blamed, job.blamed_for = True, (*job.blamed_for, blame.host)


def _note_idle(cluster: Cluster, note: d.NoteIdle) -> None:
    job = _noted(cluster, note)
    run = job.running
    others = tuple(host for host in run.idle_on if host != note.host)
    run.idle_on, run.demoted = (*others, note.host) if note.idle else others, False
    cluster.pool_of(job).note_idleness(job)


def _demote(cluster: Cluster, demote: d.Demote) -> None:
    job = _noted(cluster, demote)
    job.running.demoted = True
    cluster.pool_of(job).note_idleness(job)


def _call_person(cluster: Cluster, call: d.CallPerson) -> None:
    cluster.calls[call.number], cluster.last_call = call, call.number


def _end_call(cluster: Cluster, end: d.EndCall) -> None:
    del cluster.calls[end.number]


def _configure(cluster: Cluster, configure: d.Configure) -> None:
    cluster.config = configure.config
    cluster.leaves = dict.fromkeys(configure.config.leaves())
    for pool in cluster.pools:
        pool.ledger.configure(configure.config, cluster.time)


_TRANSITIONS: dict[type[d.Decision], Callable[[Cluster, Any], None]] = {
    d.Admit: _admit,
    d.Refuse: lambda cluster, refuse: None,
    d.Reserve: _reserve,
    d.Unreserve: _unreserve,
    d.Place: _place,
    d.Preempt: _preempt,
    d.Stop: _stop,
    d.Leave: _leave,
    d.Release: _release,
    d.Requeue: _requeue,
    d.Defer: _defer,
    d.Finish: _finish,
    d.Hold: _hold,
    d.Blame: _blame,
    d.NoteIdle: _note_idle,
    d.Demote: _demote,
    d.CallPerson: _call_person,
    d.EndCall: _end_call,
    **dict.fromkeys(get_args(d.AboutHost), change_host),
    d.Configure: _configure,
}


def _noted(cluster: Cluster, decision: d.AboutJob) -> Job:
    job = cluster.jobs[decision.job]
    job.reason = decision.reason
    return job


def _start_waiting(cluster: Cluster, job: Job) -> None:
    """A waiting job is in one place: with the reserved, with the deferred, held, or in a queue."""
    pool = cluster.pool_of(job)
    if job.reservation is not None:
        pool.claim(job)
    elif job.deferred_until is not None:
        _set_alarm(cluster, job)
    elif not job.held:
        pool.enqueue(job)


def _stop_waiting(cluster: Cluster, decision: d.AboutJob) -> Job:
    job = _noted(cluster, decision)
    pool = cluster.pool_of(job)
    if job.reservation is not None:
        pool.unclaim(job)
    elif job.deferred_until is not None:
        _clear_alarm(cluster, job)
    elif job.state is JobState.QUEUED and not job.held:
        pool.dequeue(job)
    job.reservation, job.deferred_until, job.held = None, None, False
    return job


def _give_notice(cluster: Cluster, job: Job, order: Order, outcome: Outcome) -> None:
    run = job.running
    run.order, run.stopping_as = order, outcome
    if run.notice is None:
        run.notice = cluster.time
        _clear_alarm(cluster, job)
        cluster.pool_of(job).note_stopping(job)


def _set_alarm(cluster: Cluster, job: Job) -> None:
    if (time := job.alarm) is not None:
        insort(cluster.alarms, (time, job.id))


def _clear_alarm(cluster: Cluster, job: Job) -> None:
    if (time := job.alarm) is not None:
        del cluster.alarms[bisect_left(cluster.alarms, (time, job.id))]


def _forget_old_jobs(cluster: Cluster) -> None:
    ended, too_old = cluster.ended, cluster.time - ENDED_JOBS_KEPT_FOR
    while len(ended) > ENDED_JOBS_KEPT or (ended[0].ended or 0) < too_old:
        job = ended.popleft()
        del cluster.jobs[job.id]
        if job.request.key is not None:
            del cluster.keys[job.request.user, job.request.key]
