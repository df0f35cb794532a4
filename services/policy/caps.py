"""A budget's caps: on GPUs at once, on waiting jobs, and on GPU-hours in a period.

Unallocated jobs are charged nothing, so only the cap on waiting jobs binds them.
"""

from collections.abc import Iterator

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.pool import Unit
from tenure.schemas.config import ROOT, Caps, is_within
from tenure.schemas.units import HOUR, WHOLE, Millis, Parts, amount_of, format_duration, plural
from tenure.services.policy.moves import preempt
from tenure.services.policy.plan import Plan

GPU_HOUR = WHOLE * HOUR


def find_bar(cluster: Cluster, job: Job, now: Millis, also: Parts = 0) -> str | None:
    """Why a cap keeps a job from starting now, if its budget held so much more."""
    if not (cluster.quotas.caps and job.min_runtime and job.request.gpus):
        return None
    for name, caps in cluster.quotas.over(job.budget):
        held = cluster.gpus_held_by(name, or_promised=True) + also
        if caps.gpus is not None and held + job.parts > caps.gpus * WHOLE:
            return f"{name} has {plural(amount_of(held), 'GPU')}, and its cap is {caps.gpus:,}"
        if caps.gpu_hours is not None:
            used = cluster.quotas.meters[name].in_window(now)
            if used + job.parts * job.min_runtime > caps.gpu_hours * GPU_HOUR:
                return f"{_use(name, caps, used)}, which leaves too little for its minimum runtime"
    return None


def admission_faults(cluster: Cluster, job: Job, more_waiting: int) -> Iterator[str]:
    for name, caps in cluster.quotas.over(job.budget):
        waiting = sum(count for leaf, count in cluster.waiting.items() if is_within(leaf, name))
        if caps.queued is not None and more_waiting and waiting + more_waiting > caps.queued:
            yield (
                f"{name} has {plural(waiting, 'job')} waiting, and {more_waiting:,} more would "
                f"pass its cap of {caps.queued:,}. Submit again once some have started."
            )
        if not (job.min_runtime and job.request.gpus):
            continue
        if caps.gpus is not None and job.parts > caps.gpus * WHOLE:
            yield f"{name} may hold at most {plural(caps.gpus, 'GPU')} at once. Ask for fewer."
        if caps.gpu_hours is not None and job.parts * job.min_runtime > caps.gpu_hours * GPU_HOUR:
            yield (
                f"its minimum runtime alone would pass {name}'s cap of "
                f"{plural(caps.gpu_hours, 'GPU-hour')}. Ask for a shorter one, or fewer GPUs."
            )


def preempt_runs_past_their_cap(plan: Plan) -> None:
    """Else an endless job would never be bound by GPU-hours. Its protection still holds."""
    quotas = plan.cluster.quotas
    for name, meter in sorted(quotas.meters.items()):
        caps, used = quotas.caps[name], meter.in_window(plan.now)
        left = (caps.gpu_hours or 0) * GPU_HOUR - used
        if not meter.rate or not plan.is_due(plan.now - -left // meter.rate):
            continue
        for job in _runs_of(plan.cluster, name):
            if plan.is_due(job.running.protected_until) and not plan.is_full():
                preempt(plan, job, None, f"preempted because {_use(name, caps, used)}")


def _runs_of(cluster: Cluster, budget: str) -> list[Job]:
    pools = (pool for pool in cluster.pools.values() if pool.unit is Unit.GPU)
    runs = (runs for pool in pools for leaf, runs in pool.running.items() if leaf != ROOT)
    jobs = (job for each in runs for job in each.values() if is_within(job.budget, budget))
    return sorted(jobs, key=lambda job: job.id)


def _use(budget: str, caps: Caps, used: int) -> str:
    cap, period = plural(caps.gpu_hours or 0, "GPU-hour"), format_duration(caps.period)
    return f"{budget} has used {used / GPU_HOUR:,.1f} of its {cap} in {period}"
