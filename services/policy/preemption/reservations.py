"""Turns a placement into decisions, and sees each reservation through to its start.

A job whose slots are free is placed at once. Otherwise it gets a reservation and a promised start,
its victims are preempted as their protection ends, and it is placed when they are gone. Until
then, each cycle looks for a way to start it sooner. A promised start never moves later, except
after a fault.
"""

from collections.abc import Iterable, Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.decisions import Place, Preempt, Reserve, Unreserve
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Member, Rendezvous, Suspend
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.placement.victims import badness, cost_of
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.preemption.eligibility import Eligibility


def place_or_reserve(
    plan: Plan, snapshot: PoolSnapshot, job: Job, placement: Placement, why: c.StartCause
) -> None:
    if placement.is_free:
        _place(plan, job, placement.members, why)
        return
    start_by = placement.ready + LAUNCH_ALLOWANCE
    plan.make(Reserve(job.id, placement.members, start_by, why, placement.victims))
    _preempt_victims(plan, snapshot, job)


def keep_reservations(plan: Plan, snapshot: PoolSnapshot) -> None:
    statuses = snapshot.pool.reservation_statuses()
    for _, _, job in sorted([(each.start_by, each.job.id, each.job) for each in statuses]):
        if plan.is_full():
            return
        status = snapshot.pool.reservation_status(job)
        if status.clear:
            late_by = max(0, plan.now - status.start_by)
            _place(plan, job, job.reserved.members, c.AsPromised(late_by))
        elif plan.now > status.start_by:
            _reserve_again(plan, snapshot, job)
        elif not status.victims:
            continue  # They are all stopping already.
        elif not status.has_stopping_victims and (better := _better_placement(plan, snapshot, job)):
            why = c.SoonerThanPromised() if better.is_free else c.ReservationMoved()
            place_or_reserve(plan, snapshot, job, better, why)
        elif plan.now + status.grace >= status.clear_by:
            _preempt_victims(plan, snapshot, job)


def wake_for_reservations(plan: Plan) -> None:
    """Call it after all pools, since a start on CPUs can change a reservation of a whole host."""
    pools = (pool for pool in plan.cluster.pools.values() if pool.reserved)
    for status in (status for pool in pools for status in pool.reservation_statuses()):
        if status.clear:
            plan.wake(plan.now)
        elif status.victims:
            plan.wake(min(status.clear_by - status.grace, status.start_by + 1))
        else:
            plan.wake(status.start_by + 1)


def preempt(
    plan: Plan, victim: Job, ground: c.PreemptionGround, for_job: int | None = None
) -> None:
    why = c.Preempted(ground, for_job)
    plan.make(Preempt(victim.id, victim.runs, victim.running.hosts, for_job, why))


def end_reservations(jobs: Iterable[Job], why: c.ReservationObstacle) -> Iterator[Unreserve]:
    return (Unreserve(job.id, c.ReservationEnded(why)) for job in jobs if job.reservation)


def drain_host(
    cluster: Cluster, host: str, cause: Cause, why: c.HostCause, until: Millis | None = None
) -> Iterator[d.Decision]:
    """Closes a host to new runs, which ends the reservations on it."""
    yield d.Drain(host, why, cause, until)
    yield from end_reservations(cluster.reserved_on(host), c.OnHost(host, why))


def _preempt_victims(plan: Plan, snapshot: PoolSnapshot, job: Job) -> None:
    """Each victim runs for as long as it can, so that all of them are gone at the same time."""
    status = snapshot.pool.reservation_status(job)
    ready = max(status.clear_by, plan.now + status.grace)
    for victim in status.victims:
        if plan.now + victim.stop_time >= ready:
            preempt(plan, victim, Eligibility(snapshot, job).ground(victim), job.id)


def _better_placement(plan: Plan, snapshot: PoolSnapshot, job: Job) -> Placement | None:
    """One that is sooner or, just before the victims are preempted, one that costs less."""
    status = snapshot.pool.reservation_status(job)
    is_due = plan.now + status.grace >= status.clear_by
    if not (is_due or plan.capacity_changed):
        return None
    search = Search(snapshot, job)
    if free := search.free():
        return free
    if is_due:
        candidates, victims = Candidates(snapshot), {run.id: run for run in status.victims}
        other = candidates.find_among(job, candidates.unprotected, beside=victims)
    else:
        other = search.spare()
    ready = max(status.clear_by, plan.now + status.grace)
    if not other or other.ready > min(ready, status.start_by - LAUNCH_ALLOWANCE):
        return None
    cost = sum(cost_of(snapshot, run) for run in status.victims)
    is_better = badness(snapshot, other.ready, other.cost) < badness(snapshot, ready, cost)
    return other if is_better and other.members != job.reserved.members else None


def _reserve_again(plan: Plan, snapshot: PoolSnapshot, job: Job) -> None:
    """A fault has made the job miss its promised start. It may still preempt the same runs."""
    pool = snapshot.pool
    victims = {run.id: run for run in pool.reservation_status(job).victims}
    overdue = (
        run
        for slots, reserved in pool.allocations(job, job.reserved.members)
        for run in slots.runs_in_way_of(reserved)
        if snapshot.is_overdue(run)
    )
    why: c.ReservationObstacle = c.SchedulerLate()
    if stuck := min(overdue, key=lambda run: run.id, default=None):
        host = next(host for host in stuck.running.hosts if host not in stuck.running.left)
        why = c.VictimOverdue(stuck.id, host)
    plan.make_all(end_reservations([job], why))
    if placement := Search(snapshot, job).preempting(victims):
        place_or_reserve(plan, snapshot, job, placement, c.PromisedAgain())


def _place(plan: Plan, job: Job, members: tuple[Member, ...], why: c.StartCause) -> None:
    cluster, request = plan.cluster, job.request
    if job.image and len(members) > 1:
        plan.make(d.DropImage(job.id, job.work_in_image, c.NoHostCanRestore()))
    place = Place(
        job=job.id,
        run=job.runs + 1,
        members=members,
        min_runtime=job.min_runtime,
        grace=job.grace,
        why=why,
        lease_term=cluster.config.policy.host_lost_after if request.lease else None,
        rendezvous=_rendezvous(cluster, plan.now, members[0].host) if request.command else None,
        lost_on=job.lost_on,
        fence_delay=max(0, job.in_contact_until - plan.now) if job.lost_on else 0,
        dump_time=_dump_time(plan, job, members),
        always_suspends=request.suspend is Suspend.ALWAYS,
        image=job.image,
    )
    plan.make(place)
    if any(member.host in cluster.unhealthy_or_draining for member in members):
        plan.wake(plan.now)  # The next cycle plans its preemption for the host's maintenance.


def _dump_time(plan: Plan, job: Job, members: tuple[Member, ...]) -> Millis:
    """0 if the run is not to be suspended, or if a dump could delay a promise or maintenance."""
    if len(members) > 1 or not job.should_be_suspended:
        return 0
    pool = plan.cluster.pools[
        plan.cluster.hosts[members[0].host].spec.pool, Unit.of(job.request.gpus)
    ]
    ((slots, own),) = pool.allocations(job, members)
    dump_time = plan.cluster.config.suspend.dump_time
    starts = (other.reserved.start_by for other in slots.jobs_waiting_for(own) if other is not job)
    latest = min((slots.maintenance_at, *starts)) - LAUNCH_ALLOWANCE
    has_time = plan.now + job.min_runtime + dump_time + job.grace <= latest
    return dump_time if has_time and slots.spec.can_suspend(job.request.gpus > 0) else 0


def _rendezvous(cluster: Cluster, now: Millis, host: str) -> Rendezvous:
    """The least used of a few ports. The time chooses which, since the core has no randomness."""
    ports = range(cluster.config.jobs.first_port, cluster.config.jobs.last_port + 1)
    start = now + cluster.decisions_at_time if now == cluster.time else now
    tried = (ports[(start + step) % len(ports)] for step in range(tuning.PORTS_TRIED))
    address = cluster.hosts[host].spec.address or host
    return Rendezvous(address, min(tried, key=cluster.ports.__getitem__))
