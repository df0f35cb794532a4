"""What each decision does to the cluster. The table at the end has every kind of decision.

Those about jobs and runs are here; `host_transitions` and `config_transitions` have the rest.
"""

from collections.abc import Callable
from typing import Any, get_args

from msgspec.structs import replace

from tenure.projections.state.assignment import order_of
from tenure.projections.state.check_transitions import note_end_of_run
from tenure.projections.state.cluster import (
    Cluster,
    clear_timer,
    set_timer,
    start_waiting,
    stop_waiting,
)
from tenure.projections.state.config_transitions import change_config
from tenure.projections.state.dependencies import Gate
from tenure.projections.state.host_transitions import change_host
from tenure.projections.state.jobs import Job, Reservation, Run, admitted
from tenure.projections.state.pool import Unit
from tenure.projections.state.queue import count_down
from tenure.schemas import decisions as d
from tenure.schemas.assignment import Order
from tenure.schemas.jobs import JobRequest, JobState, Member, Outcome, SuspendedImage, parts_of_run
from tenure.schemas.limits import ENDED_JOBS_KEPT, ENDED_JOBS_KEPT_FOR
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis


def apply(cluster: Cluster, decision: d.Decision, now: Millis) -> None:
    kind = type(decision)
    if now != cluster.time:
        cluster.time, cluster.decisions_at_time = now, 1
    elif kind is not d.Admit and kind is not d.Refuse:
        cluster.decisions_at_time += 1
    _TRANSITIONS[kind](cluster, decision)
    cluster.charge_for_stranding()


def apply_step(cluster: Cluster, step: Step) -> None:
    for decision in step.decisions():
        apply(cluster, decision, step.time)


def index_job(cluster: Cluster, job: Job) -> None:
    """Adds a job to the cluster and its indexes, in whatever state it is."""
    cluster.jobs[job.id] = job
    if job.key is not None:
        cluster.keys[job.request.user, job.key] = job
    if job.ended is not None:
        cluster.ended.append(job)
        return
    cluster.live[job.id] = job
    cluster.live_by_user[job.request.user] += 1
    if job.image:
        cluster.suspended.add(job.id)
    if job.run is None:
        start_waiting(cluster, job)
        return
    _occupy(cluster, job)
    if job.run.notice is not None:
        clear_timer(cluster, job)


def _occupy(cluster: Cluster, job: Job) -> None:
    cluster.pool_of(job).occupy(job)
    set_timer(cluster, job)
    if rendezvous := job.running.rendezvous:
        cluster.ports.update(rendezvous.ports)


def _admit(cluster: Cluster, admit: d.Admit) -> None:
    request, job = admit.request, admitted(admit, cluster.time)
    if request.hold:
        job.held, job.held_by = True, request.user
    array, size = request.array, request.size
    cluster.last_job = admit.job + size - 1
    if not request.has_gate:
        index_job(cluster, job)
        return
    for id, index in enumerate(array.indices() if array else [None], job.id):
        index_job(cluster, replace(job, id=id, index=index, gate=job.id, gated=True))
    cluster.gates.add(Gate.of(job.id, request))


def _amend(cluster: Cluster, amend: d.Amend) -> None:
    job, new = cluster.jobs[amend.job], admitted(amend.terms, cluster.time)
    stop_waiting(cluster, job)
    job.why = job.why if job.held or job.deferred_until else amend.why
    job.first_request = job.first_request or (job.request if job.key else None)
    old = job.request
    job.request = replace(new.request, command=old.command, array=old.array, after=old.after)
    job.budget, job.min_runtime, job.grace = new.budget, new.min_runtime, new.grace
    job.width, job.pools, job.has_amounts = new.width, new.pools, new.has_amounts
    job.parts = job.parts if job.reservation else new.parts
    job.debug, job.queued_since = new.debug and not job.runs, amend.since
    job.constraints, job.avoids_until = new.constraints, None
    job.set_image(job.image)
    start_waiting(cluster, job)


def _let_in(cluster: Cluster, let_in: d.LetIn) -> None:
    for job in filter(None, map(cluster.live.get, d.jobs_of(let_in))):
        if not job.gated:
            continue
        stop_waiting(cluster, job)
        job.gated, job.queued_since = False, cluster.time
        job.why = job.why if job.held else let_in.why
        cluster.gates.let_in(job)
        start_waiting(cluster, job)


def _change_wait(cluster: Cluster, change: d.ChangeWait) -> None:
    """Tasks that have ended change too, since what is stored has one list for a whole array."""
    jobs = list(filter(None, map(cluster.jobs.get, d.jobs_of(change))))
    if jobs[0].gate is None:
        jobs[0].gate = change.job
        cluster.gates.add(replace(Gate.of(change.job, jobs[0].request), passed=1, active=1))
    changed: dict[int, JobRequest] = {}  # By `id()`, since the tasks of an array share a request.
    old_requests = [job.request for job in jobs]  # This keeps those ids from being used again.
    for job, old in zip(jobs, old_requests, strict=True):
        if id(old) not in changed:
            array = old.array and replace(old.array, limit=change.array_limit)
            changed[id(old)] = replace(old, array=array, after=change.after, begin=change.begin)
        job.first_request = job.first_request or (old if job.key else None)
        job.request = changed[id(old)]
        if change.recalls and job.ended is None and not (job.runs or job.gated):
            stop_waiting(cluster, job)
            job.gated = True
            cluster.gates.recall(job)
            start_waiting(cluster, job)
    cluster.gates.change(change.job, change.after, change.begin or 0, change.array_limit)


def _reserve(cluster: Cluster, reserve: d.Reserve) -> None:
    job = _unqueued_job_of(cluster, reserve)
    job.reservation = Reservation(reserve.members, cluster.time, reserve.start_by, reserve.victims)
    job.reservation.cap_victims = reserve.cap_victims
    job.reservation.grounds = {each.job: each.ground for each in reserve.grounds}
    _settle_pool_and_parts(cluster, job, reserve.members)
    start_waiting(cluster, job)


def _unreserve(cluster: Cluster, unreserve: d.Unreserve) -> None:
    job = _unqueued_job_of(cluster, unreserve)
    job.lost_reservation = unreserve.why
    start_waiting(cluster, job)


def _place(cluster: Cluster, place: d.Place) -> None:
    job, now = _unqueued_job_of(cluster, place), cluster.time
    job.state, job.runs, job.lost_reservation = JobState.RUNNING, place.run, None
    if place.run == 1:
        cluster.gates.note_start(job)
    job.avoid((), now)
    hosts = tuple([member.host for member in place.members])
    job.run = Run(place.run, place.members, hosts, now, now + place.min_runtime)
    job.run.lease_term, job.run.rendezvous = place.lease_term, place.rendezvous
    job.run.lost_on, job.run.fence_delay = place.lost_on, place.fence_delay
    job.run.dump_time, job.run.always_suspends = place.dump_time, place.always_suspends
    job.run.image, job.run.is_starved_or_wide = place.image, place.is_starved_or_wide
    _set_image(cluster, job, None)
    _settle_pool_and_parts(cluster, job, place.members)
    _occupy(cluster, job)
    cluster.charge(job, job.parts)


def _extend(cluster: Cluster, extend: d.Extend) -> None:
    job = cluster.jobs[extend.job]
    run, asked = job.running, extend.asked_min_runtime
    clear_timer(cluster, job)
    job.first_request = job.first_request or (job.request if job.key else None)
    job.request = replace(job.request, min_runtime=asked, time_limit=extend.time_limit)
    job.min_runtime, run.protected_until = extend.min_runtime, run.start + extend.min_runtime
    run.is_extended, job.pools = True, extend.pools or job.pools
    set_timer(cluster, job)
    cluster.pool_of(job).update_run(job)
    _update_cap_reservation(cluster, job)


def _preempt(cluster: Cluster, preempt: d.Preempt) -> None:
    _give_notice(cluster, _job_of(cluster, preempt), Order.PREEMPT, Outcome.PREEMPTED)


def _stop(cluster: Cluster, stop: d.Stop) -> None:
    _give_notice(cluster, _job_of(cluster, stop), order_of(stop), stop.outcome)


def _leave(cluster: Cluster, leave: d.Leave) -> None:
    job = cluster.jobs[leave.job]
    job.running.left[leave.host] = leave
    if job.running.idle_on:
        cluster.pool_of(job).update_run(job)


def _end_run(cluster: Cluster, end: d.EndRun) -> None:
    job = _job_of(cluster, end)
    if job.running.notice is None:
        clear_timer(cluster, job)
    for port in job.running.rendezvous.ports if job.running.rendezvous else ():
        count_down(cluster.ports, port)
    for member in job.running.members if job.min_runtime and cluster.fleet.grown_hosts else ():
        cluster.fleet.note_use(member.host, cluster.time)
    cluster.pool_of(job).release(job)
    cluster.charge(job, -job.parts)
    job.blamed_for = job.blamed_for if job.running.blamed else ()
    _note_work(cluster, job, end)
    note_end_of_run(cluster, job, end)
    if end.outcome not in (Outcome.LOST, Outcome.LAUNCH_FAILED):
        waited, ran = job.running.start - job.queued_since, job.running.worked(cluster.time)
        job.has_had_turn, job.earlier_wait = True, max(0, job.earlier_wait + waited - ran)
    job.run, job.debug = None, False
    _update_cap_reservation(cluster, job)
    job.warned_runs += end.outcome is Outcome.WARNED
    if end.is_failure:
        job.failures, job.failed_on = job.failures + 1, (*job.failed_on, end.host)
    if end.outcome is Outcome.LAUNCH_FAILED:
        job.not_launched_on += (end.host,)
    elif end.outcome is not Outcome.LOST:
        job.not_launched_on = ()


def _note_work(cluster: Cluster, job: Job, end: d.EndRun) -> None:
    run = job.running
    job.has_saved, job.work_lost = job.has_saved or end.saved, job.work_lost + end.work_lost
    job.spared_for = 0 if job.has_saved else end.spared_for or job.spared_for
    job.failed_restores += end.restore_failed
    if end.image is None:
        job.work_in_image = 0
    elif end.image != run.image:  # A run that was never launched hands its image on as it was.
        restored = 0 if end.restore_failed else job.work_in_image
        job.work_in_image, job.suspended_at = restored + run.worked(cluster.time), cluster.time
        job.ports_in_image = (
            tuple(e.port for e in run.rendezvous.endpoints) if run.rendezvous else ()
        )
    _set_image(cluster, job, end.image)


def _drop_image(cluster: Cluster, drop: d.DropImage) -> None:
    job = cluster.jobs[drop.job]
    stop_waiting(cluster, job)
    job.why = job.why if job.held else drop.why
    job.work_lost, job.work_in_image = job.work_lost + drop.work_lost, 0
    _set_image(cluster, job, None)
    start_waiting(cluster, job)


def _set_image(cluster: Cluster, job: Job, image: SuspendedImage | None) -> None:
    job.set_image(image)
    if image:
        cluster.suspended.add(job.id)
    else:
        cluster.suspended.discard(job.id)


def _requeue(cluster: Cluster, requeue: d.Requeue) -> None:
    job = _unqueued_job_of(cluster, requeue)
    job.state, job.queued_since = JobState.QUEUED, requeue.since
    job.avoid(requeue.avoid, cluster.time)
    start_waiting(cluster, job)


def _defer(cluster: Cluster, defer: d.Defer) -> None:
    job = _unqueued_job_of(cluster, defer)
    job.state, job.deferred_until = JobState.QUEUED, defer.until
    job.avoid(defer.avoid, defer.until)
    start_waiting(cluster, job)


def _finish(cluster: Cluster, finish: d.Finish) -> None:
    job = _unqueued_job_of(cluster, finish)
    job.state, job.exit_code, job.ended = finish.state, finish.exit_code, cluster.time
    del cluster.live[job.id]
    _set_image(cluster, job, None)
    count_down(cluster.live_by_user, job.request.user)
    cluster.ended.append(job)
    cluster.gates.note_end(job)
    _forget_old_jobs(cluster)


def _hold(cluster: Cluster, hold: d.Hold) -> None:
    job = _unqueued_job_of(cluster, hold)
    job.state, job.held, job.blamed_for = JobState.QUEUED, True, ()
    job.held_by, job.not_launched_on = hold.by, ()
    start_waiting(cluster, job)


def _blame(cluster: Cluster, blame: d.Blame) -> None:
    job = cluster.jobs[blame.job]
    job.running.blamed, job.blamed_for = True, (*job.blamed_for, blame.host)


def _note_idle(cluster: Cluster, note: d.NoteIdle) -> None:
    job = _job_of(cluster, note)
    run = job.running
    others = tuple(host for host in run.idle_on if host != note.host)
    run.idle_on, run.demoted = (*others, note.host) if note.idle else others, False
    cluster.pool_of(job).update_run(job)


def _note_quiet(cluster: Cluster, note: d.NoteQuiet) -> None:
    cluster.jobs[note.job].running.quiet_on[note.host] = note.quiet


def _note_milestones(cluster: Cluster, note: d.NoteMilestones) -> None:
    cluster.jobs[note.job].running.milestones_on[note.host] = note.milestones


def _demote(cluster: Cluster, demote: d.Demote) -> None:
    job = _job_of(cluster, demote)
    job.running.demoted = True
    cluster.pool_of(job).update_run(job)


def add_call(cluster: Cluster, call: d.Call) -> None:
    cluster.calls[call.number], cluster.last_call = call, call.number
    if isinstance(call, d.TellOwner):
        cluster.calls_by_user[call.user] += 1


def _end_call(cluster: Cluster, end: d.EndCall) -> None:
    if isinstance(call := cluster.calls.pop(end.number), d.TellOwner):
        count_down(cluster.calls_by_user, call.user)


def _change_fleet(cluster: Cluster, decision: d.AboutTier) -> None:
    cluster.fleet.apply(decision, cluster.time)


def _note_token(cluster: Cluster, change: d.AboutToken) -> None:
    cluster.last_token_change = change.at, change.token, isinstance(change, d.RevokeToken)


def _seed_usage(cluster: Cluster, seed: d.SeedUsage) -> None:
    cluster.pools[seed.pool, Unit.GPU].ledger.seed(seed.uses, cluster.time)


_TRANSITIONS: dict[type[d.Decision], Callable[[Cluster, Any], None]] = {
    d.Admit: _admit,
    d.Amend: _amend,
    d.LetIn: _let_in,
    d.ChangeWait: _change_wait,
    d.Refuse: lambda cluster, refuse: None,
    d.Reserve: _reserve,
    d.Unreserve: _unreserve,
    d.Place: _place,
    d.Extend: _extend,
    d.Preempt: _preempt,
    d.Stop: _stop,
    d.Leave: _leave,
    d.EndRun: _end_run,
    d.Requeue: _requeue,
    d.Defer: _defer,
    d.Finish: _finish,
    d.Hold: _hold,
    d.DropImage: _drop_image,
    d.Blame: _blame,
    d.NoteIdle: _note_idle,
    d.NoteQuiet: _note_quiet,
    d.NoteMilestones: _note_milestones,
    d.Demote: _demote,
    d.CallPerson: add_call,
    d.TellOwner: add_call,
    d.EndCall: _end_call,
    **dict.fromkeys(get_args(d.AboutHost), change_host),
    **dict.fromkeys(get_args(d.AboutTier), _change_fleet),
    d.SeedUsage: _seed_usage,
    **dict.fromkeys(get_args(d.AboutToken), _note_token),
    **dict.fromkeys(get_args(d.AboutConfig), change_config),
}


def _job_of(cluster: Cluster, decision: d.AboutJob) -> Job:
    """The decision's job, with the decision's cause recorded as its latest."""
    job = cluster.jobs[decision.job]
    job.why = decision.why
    return job


def _unqueued_job_of(cluster: Cluster, decision: d.AboutJob) -> Job:
    """The decision's job, no longer queued, reserved, deferred or held. It may still be gated."""
    job = _job_of(cluster, decision)
    stop_waiting(cluster, job)
    job.reservation, job.deferred_until, job.held, job.held_by = None, None, False, ""
    return job


def _settle_pool_and_parts(cluster: Cluster, job: Job, members: tuple[Member, ...]) -> None:
    """Its hosts settle its pool and, if it asked for GPU memory, what part of a GPU that is."""
    job.pool = cluster.hosts[members[0].host].spec.pool
    job.parts = parts_of_run(members)


def _give_notice(cluster: Cluster, job: Job, order: Order, outcome: Outcome) -> None:
    run = job.running
    run.order, run.stopping_as = order, outcome
    if run.notice is None:
        pool = cluster.pool_of(job)
        pool.remove_run(job)
        run.notice = cluster.time
        pool.add_run(job)
        pool.update_run(job)
        clear_timer(cluster, job)
        _update_cap_reservation(cluster, job)


def _update_cap_reservation(cluster: Cluster, victim: Job) -> None:
    """A cap's victim may be on any host, so no pool's own indexes see that its run has changed."""
    if cluster.awaiting_caps and (job := cluster.waiting_for_cap_of(victim)):
        cluster.pool_of(job).forget_status(job)
        if victim.run is None:
            left = tuple(id for id in job.reserved.cap_victims if id != victim.id)
            job.reserved.cap_victims = left
            if not left:
                del cluster.awaiting_caps[job.id]


def _forget_old_jobs(cluster: Cluster) -> None:
    ended, too_old = cluster.ended, cluster.time - ENDED_JOBS_KEPT_FOR
    while len(ended) > ENDED_JOBS_KEPT or (ended[0].ended or 0) < too_old:
        job = ended.popleft()
        del cluster.jobs[job.id]
        cluster.gates.forget(job)
        if job.key is not None:
            del cluster.keys[job.request.user, job.key]
