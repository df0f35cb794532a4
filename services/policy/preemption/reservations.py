"""The moves that give a job its slots: placing it, reserving for it, and clearing its way."""

from collections.abc import Iterable, Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.decisions import Place, Preempt, Reserve, Unreserve
from tenure.schemas.jobs import Member, Rendezvous
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis
from tenure.services.policy import reasons, tuning
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.placement.victims import cost_of
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates


def place(plan: Plan, job: Job, members: tuple[Member, ...], reason: str) -> None:
    lease_term = plan.cluster.config.policy.host_lost_after if job.request.lease else None
    rendezvous = (
        _rendezvous(plan.cluster, plan.now, members[0].host) if job.request.command else None
    )
    fence_delay = max(0, job.in_contact_until - plan.now) if job.lost_on else 0
    terms = job.min_runtime, job.grace, reason, lease_term, rendezvous, job.lost_on, fence_delay
    plan.make(Place(job.id, job.runs + 1, members, *terms))
    if any(member.host in plan.cluster.unhealthy_or_draining for member in members):
        plan.wake(plan.now)  # to plan its way out before the host's maintenance


def preempt(plan: Plan, victim: Job, claimant: Job | None, reason: str) -> None:
    for_job = claimant.id if claimant else None
    plan.make(Preempt(victim.id, victim.runs, victim.running.hosts, for_job, reason))


def place_or_reserve(
    plan: Plan, view: PoolSnapshot, job: Job, spot: Placement, reason: str
) -> None:
    """Start the job there, or else promise it the spot. Victims go only once it is promised."""
    if spot.is_free:
        place(plan, job, spot.members, reason)
        return
    start_by = spot.ready + LAUNCH_ALLOWANCE
    plan.make(Reserve(job.id, spot.members, start_by, reason, spot.victims))
    preempt_victims(plan, view, job)


def preempt_victims(plan: Plan, view: PoolSnapshot, job: Job) -> None:
    """Tell each run in the way to leave, as late as lets them all be gone together."""
    status = view.pool.reservation_status(job)
    ready = max(status.clear_by, plan.now + status.grace)
    for holder in status.victims:
        if plan.now + holder.grace >= ready:
            preempt(plan, holder, job, reasons.for_preempting(view, holder, job))


def _rendezvous(cluster: Cluster, now: Millis, host: str) -> Rendezvous:
    """A port that no other run has, if one is near. The time makes each try start elsewhere."""
    ports = range(cluster.config.jobs.first_port, cluster.config.jobs.last_port + 1)
    start = now + cluster.decisions_at_time if now == cluster.time else now
    tried = (ports[(start + step) % len(ports)] for step in range(tuning.PORTS_TRIED))
    return Rendezvous(
        cluster.hosts[host].spec.address or host, min(tried, key=cluster.ports.__getitem__)
    )


# MERGED: Keeping promises: a job with a reservation starts by its time, and sooner where it can.


def keep_reservations(plan: Plan, view: PoolSnapshot) -> None:
    for _, _, job in sorted(
        [(o.start_by, o.job.id, o.job) for o in view.pool.reservation_statuses()]
    ):
        if plan.is_full():
            return
        status = view.pool.reservation_status(job)
        if status.clear:
            place(plan, job, job.reserved.members, reasons.for_keeping(view, job))
        elif plan.now > status.start_by:
            _promise_again(plan, view, job)
        elif not status.victims:
            continue
        elif not status.has_stopping_victims and (spot := _better_spot(plan, view, job)):
            place_or_reserve(
                plan, view, job, spot, reasons.SOONER if spot.is_free else reasons.MOVED
            )
        elif plan.now + status.grace >= status.clear_by:
            preempt_victims(plan, view, job)


def wake_for_reservations(plan: Plan, view: PoolSnapshot) -> None:
    for status in view.pool.reservation_statuses():
        if status.clear:
            plan.wake(plan.now)
        elif status.victims:
            plan.wake(min(status.clear_by - status.grace, status.start_by + 1))
        else:
            plan.wake(status.start_by + 1)


def end_reservations(jobs: Iterable[Job], because: str) -> Iterator[Unreserve]:
    for job in jobs:
        yield Unreserve(job.id, f"its promise ended because {because}")


def _promise_again(plan: Plan, view: PoolSnapshot, job: Job) -> None:
    """A fault has broken the promise. The job keeps its right to the runs that were in its way."""
    pool, victims = view.pool, {run.id: run for run in view.pool.reservation_status(job).victims}
    in_the_way = (
        holder.job
        for slots, claim in pool.allocations(job, job.reserved.members)
        for holder in slots.running.values()
        if holder.is_in_way_of(claim) and view.is_overdue(holder.job)
    )
    overdue = min(in_the_way, key=lambda holder: holder.id, default=None)
    plan.make(Unreserve(job.id, reasons.for_breaking(overdue)))
    if spot := Search(view, job).taking(victims):
        place_or_reserve(plan, view, job, spot, reasons.RENEWED)


def _better_spot(plan: Plan, view: PoolSnapshot, job: Job) -> Placement | None:
    """A promise can only get earlier. Just before victims are told, cheaper ones are looked for."""
    status = view.pool.reservation_status(job)
    is_due = plan.now + status.grace >= status.clear_by
    if not (is_due or plan.capacity_changed):
        return None
    search = Search(view, job)
    if spot := search.free():
        return spot
    if is_due:
        claims, in_its_way = Candidates(view), {run.id: run for run in status.victims}
        spot = claims.find_among(job, claims.unprotected, beside=in_its_way)
    else:
        spot = search.spare()
    ready = max(status.clear_by, plan.now + status.grace)
    if not spot or spot.ready > min(ready, job.reserved.start_by - LAUNCH_ALLOWANCE):
        return None
    saving = sum(cost_of(view, run) for run in status.victims) - spot.cost
    gain = ready - spot.ready + saving * view.policy.scaled(tuning.WAIT_PER_COST)
    return spot if gain > 0 and spot.members != job.reserved.members else None
