"""A budget's caps: on GPUs at once, on waiting jobs, and on GPU-hours in a period.

Unallocated jobs are charged nothing, so only the cap on waiting jobs binds them.
"""

from collections.abc import Iterable, Iterator, Sequence

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool, Unit
from tenure.projections.state.queue import SORT_KEYS
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import ROOT, Caps, QueueOrder, is_within
from tenure.schemas.units import HOUR, WHOLE, Millis, Parts, amount_of
from tenure.schemas.wording import plural
from tenure.services.policy.placement.layouts import fits_ready_hosts
from tenure.services.policy.plan import Plan

GPU_HOUR = WHOLE * HOUR


def why_blocked(cluster: Cluster, job: Job, now: Millis, beside: Sequence[Job] = ()) -> str | None:
    """Why a cap keeps a job from starting now, if the waiting jobs in `beside` start too."""
    if reason := why_out_of_hours(cluster, job, now, beside):
        return reason
    for name, lack in gpus_lacking(cluster, job, beside):
        cap = cluster.caps.by_budget[name].max_gpus or 0
        taken = plural(amount_of(cap * WHOLE + lack - job.parts), "GPU")
        return f"{name} has {taken}, and its cap is {cap:,}"
    return None


def gpus_lacking(cluster: Cluster, job: Job, beside: Sequence[Job] = ()) -> list[tuple[str, Parts]]:
    """Each budget whose cap leaves too few GPUs for a job, and by how many, from the top down."""
    found = []
    for name, caps in _binding(cluster, job):
        if caps.max_gpus is not None:
            others = sum(each.parts for each in _under(name, beside))
            lack = _most_held(cluster, name, job) + others + job.parts - caps.max_gpus * WHOLE
            found += [(name, lack)] if lack > 0 else []
    return sorted(found)


def why_out_of_hours(
    cluster: Cluster, job: Job, now: Millis, beside: Sequence[Job] = ()
) -> str | None:
    """What the first job in line needs is set aside, or smaller ones would take each hour first."""
    for name, caps in _binding(cluster, job):
        if caps.max_gpu_hours is None:
            continue
        others, used = _under(name, beside), cluster.caps.meters[name].in_window(now)
        first = cluster.live.get(first_in_line(cluster, now).get(name, 0))
        if job.reservation or (first and any(each.id == first.id for each in (job, *others))):
            first = None
        set_aside = first.parts * first.min_runtime if first else 0
        left = caps.max_gpu_hours * GPU_HOUR - used - job.parts * job.min_runtime
        held = cluster.gpus_held_by(name, or_promised=True) + sum(each.parts for each in others)
        if left - set_aside >= held * cluster.config.longest_min_runtime():
            continue  # There is enough even if all that it holds is protected for the longest time.
        protected = _protection_left(cluster, name, now, others)
        promised = f" and is promised {protected / GPU_HOUR:,.1f} more" if protected else ""
        use = f"{_use(name, caps, used)}{promised}"
        if protected > left:
            return f"{use}, which leaves too little for its minimum runtime"
        if first and protected > left - set_aside:
            return f"{use}, and job {first.id} is ahead of it for the rest"
    return None


def first_in_line(cluster: Cluster, now: Millis) -> dict[str, int]:
    """The id of the first queued job under each cap on GPU-hours."""
    in_force, moment = cluster.caps, (now, *cluster.version)
    if in_force.first_in_line[0] != moment:
        found = {budget: _find_first(cluster, budget, now) for budget in in_force.meters}
        in_force.first_in_line = moment, found
    return in_force.first_in_line[1]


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


def runs_past_their_cap(plan: Plan) -> Iterator[tuple[Job, c.CappedUse]]:
    """They are to be preempted, or a cap on GPU-hours would not bind a job that never ends."""
    in_force = plan.cluster.caps
    for name, meter in sorted(in_force.meters.items()):
        caps, used = in_force.by_budget[name], meter.in_window(plan.now)
        left = (caps.max_gpu_hours or 0) * GPU_HOUR - used
        if not meter.rate or not plan.is_due(plan.now - -left // meter.rate):
            continue
        for job in sorted(_runs_of(plan.cluster, name), key=lambda job: job.id):
            if plan.is_due(job.running.protected_until) and not plan.is_full():
                yield job, _use(name, caps, used)


def runs_in(pool: Pool, budget: str) -> Iterator[Job]:
    """Those of the budget's whole subtree that have not been told to stop."""
    for leaf, runs in pool.running.items():
        if leaf != ROOT and is_within(leaf, budget):
            yield from runs.values()


def _binding(cluster: Cluster, job: Job) -> list[tuple[str, Caps]]:
    is_bound = cluster.caps.by_budget and job.min_runtime and job.request.gpus
    return cluster.caps.over(job.budget) if is_bound else []


def _under(budget: str, jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if job.request.gpus and is_within(job.budget, budget)]


def _most_held(cluster: Cluster, budget: str, without: Job) -> Parts:
    """The most that it will hold if nothing more is placed or promised.

    A reserved job starts only once its victims are gone, so of the two the larger counts.
    """
    held = cluster.gpus_held_by(budget, or_promised=True)
    held -= without.parts if without.reservation else 0
    for job in _under(budget, cluster.awaiting_caps.values()):
        victims = _under(budget, map(cluster.jobs.__getitem__, job.reserved.cap_victims))
        held -= 0 if job is without else min(job.parts, sum(each.parts for each in victims))
    return held


def _find_first(cluster: Cluster, budget: str, now: Millis) -> int:
    """0 if there is none. A job that could not start with every GPU idle keeps no hours."""
    line = []
    for pool in _gpu_pools(cluster):
        users = pool.ledger.user_order(now)
        for (leaf, user), queue in pool.budgeted.user_queues():
            job, order = queue.by_rank[0], cluster.queue_orders[leaf]
            if is_within(leaf, budget) and _could_start(cluster, pool, job):
                turn = users[leaf, user][0] if order is QueueOrder.TURNS else 0
                standing = pool.ledger.accounts[leaf].standing(now)
                line.append((standing, leaf, turn, SORT_KEYS[order](job), job.id))
    return min(line)[-1] if line else 0


def _could_start(cluster: Cluster, pool: Pool, job: Job) -> bool:
    is_too_large = any(admission_faults(cluster, job, more_waiting=0))
    return not is_too_large and bool(pool.config.tiers or fits_ready_hosts(pool, job))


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
    return (run for pool in _gpu_pools(cluster) for run in runs_in(pool, budget))


def _gpu_pools(cluster: Cluster) -> Iterator[Pool]:
    return (pool for pool in cluster.pools.values() if pool.unit is Unit.GPU)


def _use(budget: str, caps: Caps, used: int) -> c.CappedUse:
    return c.CappedUse(budget, used / GPU_HOUR, float(caps.max_gpu_hours or 0), caps.period)
