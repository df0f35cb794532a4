"""A budget's caps: on GPUs at once, on waiting jobs, and on GPU-hours in a period.

Unallocated jobs are charged nothing, so only the cap on waiting jobs binds them.
"""

from collections.abc import Iterator, Sequence

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool, Unit
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import ROOT, Caps, is_within
from tenure.schemas.units import HOUR, WHOLE, Millis, amount_of
from tenure.schemas.wording import plural
from tenure.services.policy.plan import Plan
from tenure.services.policy.preemption.reservations import preempt

GPU_HOUR = WHOLE * HOUR


def why_blocked(cluster: Cluster, job: Job, now: Millis, beside: Sequence[Job] = ()) -> str | None:
    """Why a cap keeps a job from starting now, if the waiting jobs in `beside` start too."""
    if not (cluster.caps.by_budget and job.min_runtime and job.request.gpus):
        return None
    for name, caps in cluster.caps.over(job.budget):
        others = [each for each in beside if each.request.gpus and is_within(each.budget, name)]
        held = cluster.gpus_held_by(name, or_promised=True) + sum(each.parts for each in others)
        if caps.max_gpus is not None and held + job.parts > caps.max_gpus * WHOLE:
            return f"{name} has {plural(amount_of(held), 'GPU')}, and its cap is {caps.max_gpus:,}"
        if caps.max_gpu_hours is None:
            continue
        used = cluster.caps.meters[name].in_window(now)
        left = caps.max_gpu_hours * GPU_HOUR - used - job.parts * job.min_runtime
        if left >= held * cluster.config.longest_min_runtime():
            continue  # There is enough even if all that it holds is protected for the longest time.
        protected = _protection_left(cluster, name, now, others)
        if protected > left:
            promised = f" and is promised {protected / GPU_HOUR:,.1f} more" if protected else ""
            use = f"{_use(name, caps, used)}{promised}"
            return f"{use}, which leaves too little for its minimum runtime"
    return None


def admission_faults(cluster: Cluster, job: Job, more_waiting: int) -> Iterator[str]:
    for name, caps in cluster.caps.over(job.budget):
        waiting = sum(count for leaf, count in cluster.waiting.items() if is_within(leaf, name))
        queued, hours = caps.max_queued, caps.max_gpu_hours
        if queued is not None and more_waiting and waiting + more_waiting > queued:
            yield (
                f"{name} has {plural(waiting, 'job')} waiting, and {more_waiting:,} more would "
                f"pass its cap of {queued:,}. Submit again once some have started."
            )
        if not (job.min_runtime and job.request.gpus):
            continue
        if caps.max_gpus is not None and job.parts > caps.max_gpus * WHOLE:
            yield f"{name} may hold at most {plural(caps.max_gpus, 'GPU')} at once. Ask for fewer."
        if hours is not None and job.parts * job.min_runtime > hours * GPU_HOUR:
            yield (
                f"its minimum runtime alone would pass {name}'s cap of "
                f"{plural(hours, 'GPU-hour')}. Ask for a shorter one, or fewer GPUs."
            )


def find_too_tight(cluster: Cluster, job: Job, now: Millis) -> str | None:
    """A budget whose caps leave too little for a waiting job's minimum runtime."""
    for name, caps in cluster.caps.over(job.budget) if job.request.gpus else ():
        if caps.max_gpus is not None and job.parts > caps.max_gpus * WHOLE:
            return name
        if caps.max_gpu_hours is not None and job.parts * job.min_runtime > _unpromised(
            cluster, name, now
        ):
            return name
    return None


def longest_protections(cluster: Cluster, job: Job, now: Millis) -> Iterator[tuple[str, Millis]]:
    """For each cap on GPU-hours, the longest minimum runtime that a running job could have.

    It must also fit in the cap alone, or no later run could start.
    """
    run = job.running
    for name, caps in cluster.caps.over(job.budget) if job.request.gpus else ():
        if caps.max_gpu_hours is not None:
            counted = max(now, run.protected_until) - run.start
            more = max(0, _unpromised(cluster, name, now)) // job.parts
            yield name, min(counted + more, caps.max_gpu_hours * GPU_HOUR // job.parts)


def preempt_runs_past_their_cap(plan: Plan) -> None:
    """Without this, a cap on GPU-hours would not bind a job that never ends."""
    in_force = plan.cluster.caps
    for name, meter in sorted(in_force.meters.items()):
        caps, used = in_force.by_budget[name], meter.in_window(plan.now)
        left = (caps.max_gpu_hours or 0) * GPU_HOUR - used
        if not meter.rate or not plan.is_due(plan.now - -left // meter.rate):
            continue
        for job in sorted(_runs_of(plan.cluster, name), key=lambda job: job.id):
            if plan.is_due(job.running.protected_until) and not plan.is_full():
                preempt(plan, job, _use(name, caps, used))


def _unpromised(cluster: Cluster, budget: str, now: Millis) -> int:
    """The GPU time in its cap that is neither used nor promised as protection."""
    cap = (cluster.caps.by_budget[budget].max_gpu_hours or 0) * GPU_HOUR
    used = cluster.caps.meters[budget].in_window(now)
    return cap - used - _protection_left(cluster, budget, now, [])


def _protection_left(cluster: Cluster, budget: str, now: Millis, waiting: list[Job]) -> int:
    """The protected GPU time that its runs, its reservations and these jobs have yet to use."""
    promised = (job for pool in _gpu_pools(cluster) for job in pool.reserved.values())
    coming = (*waiting, *(job for job in promised if is_within(job.budget, budget)))
    runs = _runs_of(cluster, budget)
    of_runs = sum(job.parts * max(0, job.running.protected_until - now) for job in runs)
    return of_runs + sum(job.parts * job.min_runtime for job in coming)


def _runs_of(cluster: Cluster, budget: str) -> Iterator[Job]:
    for pool in _gpu_pools(cluster):
        for leaf, runs in pool.running.items():
            if leaf != ROOT and is_within(leaf, budget):
                yield from runs.values()


def _gpu_pools(cluster: Cluster) -> Iterator[Pool]:
    return (pool for pool in cluster.pools.values() if pool.unit is Unit.GPU)


def _use(budget: str, caps: Caps, used: int) -> c.CappedUse:
    return c.CappedUse(budget, used / GPU_HOUR, float(caps.max_gpu_hours or 0), caps.period)
