"""Turns a placement into decisions, and sees each reservation through to its start.

A job whose slots are free is placed at once. Otherwise it gets a reservation and a promised start,
its victims are preempted as their protection ends, and it is placed when they are gone. Until
then, each cycle looks for a way to start it sooner. A promised start never moves later, except
after a fault.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.decisions import Place, Preempt, Reserve, Unreserve
from tenure.schemas.hosts import Cause
from tenure.schemas.jobs import Member, Suspend
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.ports import rendezvous_for
from tenure.services.policy.placement.search import Search
from tenure.services.policy.placement.victims import badness, cost_of
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.preemption.eligibility import is_starved
from tenure.services.policy.preemption.shares import Shares


def place_or_reserve(
    plan: Plan, snapshot: PoolSnapshot, job: Job, placement: Placement, why: c.StartCause
) -> None:
    if placement.is_free:
        _place(plan, snapshot, job, placement.members, why)
        return
    plan.make(reservation_for(snapshot, job, placement, why))
    _preempt_victims(plan, snapshot, job)


def reservation_for(
    snapshot: PoolSnapshot, job: Job, placement: Placement, why: c.StartCause
) -> Reserve:
    """A victim of the reservation that this one replaces keeps its ground."""
    members, victims, cap_victims = placement.members, placement.victims, placement.cap_victims
    ids = {run.id for run in snapshot.in_way_of(job, members, victims)}.union(cap_victims)
    known = {**placement.grounds, **(job.reservation.grounds if job.reservation else {})}
    grounds = tuple(c.GroundFor(id, known[id]) for id in sorted(ids & known.keys()))
    start_by = placement.ready + LAUNCH_ALLOWANCE
    return Reserve(job.id, members, start_by, why, victims, cap_victims, grounds)


def victims_with_grounds(snapshot: PoolSnapshot, job: Job) -> dict[int, c.PreemptionGround]:
    victims = snapshot.pool.reservation_status(job).victims
    return {run.id: cause_of_preempting(job, run, snapshot.now).ground for run in victims}


def placement_as_before(
    snapshot: PoolSnapshot, job: Job, victims: dict[int, c.PreemptionGround]
) -> Placement | None:
    """For a job whose reservation has just ended. It may still preempt the same runs."""
    placement = Candidates(snapshot).find_again(job, victims)
    return placement and replace(placement, grounds=victims)


def keep_reservations(plan: Plan, snapshot: PoolSnapshot) -> None:
    jobs = snapshot.pool.reserved.values()
    for _, _, job in sorted([(job.reserved.start_by, job.id, job) for job in jobs]):
        if plan.is_full():
            return
        status = snapshot.pool.reservation_status(job)
        if status.clear:
            late_by = max(0, plan.now - status.start_by)
            _place(plan, snapshot, job, job.reserved.members, c.AsPromised(late_by))
        elif plan.now > status.start_by:
            _reserve_again(plan, snapshot, job)
        elif not status.victims:
            continue  # They are all stopping already.
        elif not status.stopping and (better := _better_placement(plan, snapshot, job)):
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


def preempt(plan: Plan, victim: Job, ground: c.PreemptionGround) -> None:
    plan.make(Preempt(victim.id, victim.runs, victim.running.hosts, None, c.Preempted(ground)))


def cause_of_preempting(job: Job, victim: Job, now: Millis) -> c.Preempted:
    """Why a run that is in the way of the job's reservation must go."""
    reservation = job.reserved
    if ground := reservation.grounds.get(victim.id):
        return c.Preempted(ground, job.id, now - reservation.made)
    has_cpu_slots = any(m.cpus and m.host in victim.running.hosts for m in reservation.members)
    if not (victim.request.gpus or has_cpu_slots):
        return c.Preempted(c.PreemptorTakesHost(), job.id)
    if not victim.min_runtime:
        return c.Preempted(c.VictimUnallocated(), job.id)
    is_backfilled = victim.running.start >= reservation.made and not victim.running.demoted
    return c.Preempted(c.VictimBackfilled() if is_backfilled else c.VictimIdle(), job.id)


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
            why = cause_of_preempting(job, victim, plan.now)
            plan.make(Preempt(victim.id, victim.runs, victim.running.hosts, job.id, why))


def _better_placement(plan: Plan, snapshot: PoolSnapshot, job: Job) -> Placement | None:
    """One that is sooner or, just before the victims are preempted, one that costs less."""
    status = snapshot.pool.reservation_status(job)
    is_due = plan.now + status.grace >= status.clear_by
    if not (is_due or plan.capacity_changed):
        return None
    ready = max(status.clear_by, plan.now + status.grace)
    latest = min(ready, status.start_by - LAUNCH_ALLOWANCE)
    if cap_victims := job.reserved.cap_victims:  # Other runs under the cap may have ended.
        other = Candidates(snapshot).find_again(job, [run.id for run in status.victims])
        needs_fewer = other and other.ready <= latest and len(other.cap_victims) < len(cap_victims)
        return other if needs_fewer else None
    search = Search(snapshot, job)
    if free := search.free():
        return free
    if is_due:
        candidates, victims = Candidates(snapshot), {run.id: run for run in status.victims}
        other = candidates.find_among(job, candidates.unprotected, allowed=victims)
    else:
        other = search.spare()
    if not other or other.ready > latest:
        return None
    cost = sum(cost_of(snapshot, run) for run in status.victims)
    is_better = badness(snapshot, other.ready, other.cost) < badness(snapshot, ready, cost)
    return other if is_better and other.members != job.reserved.members else None


def _reserve_again(plan: Plan, snapshot: PoolSnapshot, job: Job) -> None:
    """A fault has made the job miss its promised start."""
    victims = victims_with_grounds(snapshot, job)
    overdue = filter(snapshot.is_overdue, snapshot.pool.reservation_status(job).stopping)
    why: c.ReservationObstacle = c.SchedulerLate()
    if stuck := next(overdue, None):
        host = next(host for host in stuck.running.hosts if host not in stuck.running.left)
        why = c.VictimOverdue(stuck.id, host)
    plan.make_all(end_reservations([job], why))
    if placement := placement_as_before(snapshot, job, victims):
        place_or_reserve(plan, snapshot, job, placement, c.PromisedAgain())


def _place(
    plan: Plan, snapshot: PoolSnapshot, job: Job, members: tuple[Member, ...], why: c.StartCause
) -> None:
    cluster, request = plan.cluster, job.request
    if job.image and len(members) > 1:
        plan.make(d.DropImage(job.id, job.work_in_image, c.NoHostCanRestore()))
    is_wide = Shares(snapshot, job).is_wide
    place = Place(
        job=job.id,
        run=job.runs + 1,
        members=members,
        min_runtime=job.min_runtime,
        grace=job.grace,
        why=why,
        lease_term=cluster.config.policy.host_lost_after if request.lease else None,
        rendezvous=rendezvous_for(cluster, plan.now, job, members),
        lost_on=job.lost_on,
        fence_delay=max(0, job.in_contact_until - plan.now) if job.lost_on else 0,
        dump_time=_dump_time(snapshot, job, members),
        always_suspends=request.suspend is Suspend.ALWAYS,
        image=job.image,
        is_starved_or_wide=bool(job.min_runtime) and (is_wide or is_starved(snapshot, job)),
    )
    plan.make(place)
    if any(member.host in cluster.unhealthy_or_draining for member in members):
        plan.wake(plan.now)  # The next cycle plans its preemption for the host's maintenance.


def _dump_time(snapshot: PoolSnapshot, job: Job, members: tuple[Member, ...]) -> Millis:
    """0 if the run is not to be suspended, or if a dump could delay a promise or maintenance."""
    if len(members) > 1 or not job.should_be_suspended:
        return 0
    ((slots, own),) = snapshot.pool.allocations(job, members)
    dump_time = snapshot.cluster.config.suspend.dump_time
    starts = (other.reserved.start_by for other in slots.jobs_waiting_for(own) if other is not job)
    latest = min((slots.maintenance_at, *starts)) - LAUNCH_ALLOWANCE
    has_time = snapshot.now + job.min_runtime + dump_time + job.grace <= latest
    # NCCL makes a dump fail, and a failed dump may leave a GPU's process unable to go on.
    is_risky = job.request.gpus > 1 and slots.spec.has_real_gpus
    if is_risky and job.request.suspend is not Suspend.ALWAYS:
        return 0
    return dump_time if has_time and slots.spec.can_suspend(job.request.gpus > 0) else 0
