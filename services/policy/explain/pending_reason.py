"""The one thing that keeps a job waiting, in words and numbers."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.schemas.causes import PreemptionGround
from tenure.schemas.units import Millis, Parts, amount_of, format_wait
from tenure.schemas.wording import first_few, plural
from tenure.services.policy import caps
from tenure.services.policy.autoscaling.purchases import describe_growth
from tenure.services.policy.explain.barred_runs import describe_barred
from tenure.services.policy.explain.dry_run import DryRun, Feasibility
from tenure.services.policy.explain.shortfall import shortfall
from tenure.services.policy.explain.taken_hosts import describe_taken, needs_taken_hosts
from tenure.services.policy.placement.layouts import suited_hosts, why_never_fits
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.cap_victims import runs_under_cap
from tenure.services.policy.preemption.eligibility import Eligibility
from tenure.services.policy.preemption.moves import Moves
from tenure.services.policy.queue import debug_lane, dependencies

_id = attrgetter("id")


class PendingReason(NamedTuple):
    brief: str  # a clause
    detail: str = ""  # whole sentences


def pending_reason(dry_run: DryRun, job: Job) -> PendingReason:
    snapshot = dry_run.snapshot
    if job.deferred_until is not None or job.held:
        return PendingReason(job.reason)
    if job.gated:
        return PendingReason(dependencies.describe_wait(snapshot.cluster, job, snapshot.now))
    if job.reservation is not None:
        return _reserved(snapshot, job)
    kind = dry_run.of(job).feasibility
    if kind is Feasibility.CAPPED:
        return _capped(dry_run, job)
    brief, detail = _in_queue(dry_run, job)
    if kind is not Feasibility.HAS_ROOM and (taken := describe_taken(snapshot, job)):
        if kind is not Feasibility.HOSTS_OUT and needs_taken_hosts(snapshot, job):
            brief, detail = taken, "Meanwhile no job without GPUs starts there."
        else:
            detail = f"Also, {taken}. {detail}"
    growth = "" if kind is Feasibility.HAS_ROOM else describe_growth(snapshot, job)
    return PendingReason(brief, f"{growth} {detail}".strip())


def _capped(dry_run: DryRun, job: Job) -> PendingReason:
    snapshot, cluster = dry_run.snapshot, dry_run.snapshot.cluster
    brief = caps.why_blocked(cluster, job, snapshot.now) or ""
    if placement := dry_run.of(job).placement:
        wait = _until(snapshot, dry_run.start_of(job))
        return PendingReason(brief, f"It can have room in {wait}.{_grounds(placement.grounds)}")
    if caps.why_out_of_hours(cluster, job, snapshot.now) or not snapshot.may_preempt(job):
        return PendingReason(brief)
    budget, _ = caps.gpus_lacking(cluster, job)[-1]
    return PendingReason(
        brief,
        describe_barred(Eligibility(snapshot, job, budget), runs_under_cap(cluster, job, budget)),
    )


def _grounds(grounds: Mapping[int, PreemptionGround]) -> str:
    """A sentence on the first victim, in the words that its preemption will have."""
    if not grounds:
        return ""
    first, others = min(grounds), len(grounds) - 1
    rest = f" and {plural(others, 'other')}" if others else ""
    return f' It may preempt job {first}{rest}, on the ground "{grounds[first]}".'


def _in_queue(dry_run: DryRun, job: Job) -> PendingReason:
    snapshot, (kind, placement, eligible) = dry_run.snapshot, dry_run.of(job)
    if kind is Feasibility.HOSTS_OUT:
        return _hosts_out(snapshot, job)
    if kind is Feasibility.HAS_ROOM and placement:
        return _has_room(snapshot, placement)
    if placement:
        reason = _must_preempt(dry_run, job, placement)
    elif kind is Feasibility.IDLE_ONLY:
        reason = _idle_only(snapshot, job)
    else:
        reason = _cpu_role_blocked(snapshot, job) or _too_few_eligible(snapshot, job, eligible)
    if job.debug and (limit := debug_lane.why_blocked(snapshot, job)):
        return reason._replace(brief=f"it may not use the debug lane, as {limit}; {reason.brief}")
    return reason


def _reserved(snapshot: PoolSnapshot, job: Job) -> PendingReason:
    brief = f"reserved on {first_few([member.host for member in job.reserved.members])}"
    victims = (status := snapshot.pool.reservation_status(job)).victims
    if not (victims or status.stopping or status.clear):
        return PendingReason(brief, "A job that was promised an earlier start there goes first.")
    last = max(victims, key=lambda victim: victim.running.protected_until, default=None)
    if last is None or last.running.protected_until <= snapshot.now:
        return PendingReason(brief, "The runs in its way are stopping.")
    left = _until(snapshot, last.running.protected_until)
    where = "under its cap" if last.id in job.reserved.cap_victims else "there"
    grounds = {
        run.id: job.reserved.grounds[run.id] for run in victims if run.id in job.reserved.grounds
    }
    detail = f"Job {last.id} is protected {where} for another {left}."
    return PendingReason(brief, detail + _grounds(grounds))


def _hosts_out(snapshot: PoolSnapshot, job: Job) -> PendingReason:
    pool = snapshot.pool
    if obstacle := why_never_fits(pool, job.shape):
        return PendingReason("the hosts no longer suit it", f"Now {obstacle}")
    if not (out := [slots.host for slots in suited_hosts(pool, job) if not slots.ready]):
        return PendingReason(f"pool {pool.name} has too few hosts for it so far")
    ready = plural(pool.ledger.capacity, pool.unit)
    are = "is" if len(out) == 1 else "are"
    return PendingReason(
        f"it cannot run without {first_few(out)}, which {are} not ready",
        f"The ready hosts have {ready}. It holds none of them meanwhile. See `tenure hosts`.",
    )


def _has_room(snapshot: PoolSnapshot, placement: Placement) -> PendingReason:
    where = first_few([member.host for member in placement.members])
    if placement.is_free:
        return PendingReason(f"it can start now on {where}")
    return PendingReason(f"it can start on {where} within {_until(snapshot, placement.ready)}")


def _must_preempt(dry_run: DryRun, job: Job, placement: Placement) -> PendingReason:
    snapshot = dry_run.snapshot
    where = first_few([member.host for member in placement.members])
    if (time := dry_run.may_preempt_at(job)) > snapshot.now:
        why = f"it waits another {_until(snapshot, time)} for a run to end before it preempts one"
    elif dry_run.of(job).feasibility is Feasibility.MUST_PREEMPT:
        why = "it is in line for a reservation"
    else:
        why = "the pool has as many reservations as it may"
    wait = _until(snapshot, placement.ready)
    detail = f"It could have {where} in {wait}.{_grounds(placement.grounds)}"
    return PendingReason(f"{shortfall(snapshot, job)}, and {why}", detail)


def _idle_only(snapshot: PoolSnapshot, job: Job) -> PendingReason:
    cause = f"{job.budget} has no share" if job.min_runtime else "it is unallocated"
    return PendingReason(f"{cause}, so it takes only what is idle, and {shortfall(snapshot, job)}")


def _cpu_role_blocked(snapshot: PoolSnapshot, job: Job) -> PendingReason | None:
    """In a job with GPUs, a role with none competes for CPUs, where the standings differ."""
    for role in job.request.roles if job.request.gpus else ():
        dry_run, alone = DryRun(snapshot.of(snapshot.pool.twin)), job.as_role(role)
        if not role.gpus and dry_run.of(alone).placement is None:
            brief, detail = _in_queue(dry_run, alone)
            return PendingReason(f"for {role.name}, {brief}", detail)
    return None


def _too_few_eligible(snapshot: PoolSnapshot, job: Job, eligible: Parts) -> PendingReason:
    pool = snapshot.pool
    may_take = "may preempt too little" if eligible else "may preempt nothing"
    if eligible >= job.parts:
        may_take = "the runs that it may preempt are spread over too many hosts"
        may_take += ", or their GPUs are reserved for other jobs" if pool.reserved else ""
    suited = (run.job for slots in suited_hosts(pool, job) for run in slots.running.values())
    runs = {run.id: run for run in suited}
    detail = describe_barred(Eligibility(snapshot, job), (runs[id] for id in sorted(runs)))
    if eligible:
        detail = f"It may preempt {plural(amount_of(eligible), pool.unit)}. {detail}"
    if (later := Moves(snapshot, with_protected=True).find(job, {})) and later.ready > snapshot.now:
        detail += (
            f" Runs can be moved for it within {_until(snapshot, later.ready)}, if room is left."
        )
    if job.debug and debug_lane.why_blocked(snapshot, job) is None:
        detail += " The debug lane preempts no protected run, and no gang."
    if stuck := min(filter(snapshot.is_overdue, pool.stopping.values()), key=_id, default=None):
        hosts = first_few(stuck.running.hosts)
        detail += f" Job {stuck.id} is past its grace, and is still on {hosts}."
    if avoided := [slots.host for slots in suited_hosts(pool, job) if slots.avoided]:
        detail += f" Some GPUs of {first_few(avoided)} are avoided: they are busy outside any run."
    standing = snapshot.shown_standing(snapshot.account_of(job))
    return PendingReason(f"{shortfall(snapshot, job)}; {standing}, and {may_take}", detail.strip())


def _until(snapshot: PoolSnapshot, time: Millis) -> str:
    return format_wait(time - snapshot.now)
