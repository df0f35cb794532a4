"""The runs that must go for a job to fit under its budgets' caps on GPUs.

Room under a cap is won as GPUs are: by the same test of who may preempt whom, among the runs under
that cap, on whatever host and in whatever pool they are.
"""

from collections.abc import Callable, Collection
from functools import cache

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import is_within
from tenure.services.policy import caps
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.victims import Eviction, cheapest_cover, cost_of
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Eligibility, is_open_to_debug_jobs

# By job. A run that is stopping, or is a victim of the job already, needs no new ground. Where a
# search gives None in place of these, the runs that the job may preempt are too few.
Victims = dict[int, c.UnderCap | None]


def by_eligibility(snapshot: PoolSnapshot, job: Job, with_protected: bool) -> Victims | None:
    eligibility_under = cache(lambda budget: Eligibility(snapshot, job, budget))

    def ground(budget: str, run: Job) -> c.UnderCap | None:
        if run.running.protected_until > snapshot.now and not with_protected:
            return None
        cause = c.VictimIdle() if run.running.demoted else eligibility_under(budget).cause(run)
        return c.UnderCap(budget, cause) if cause else None

    return _cheapest(snapshot, job, ground)


def for_debug_job(snapshot: PoolSnapshot, job: Job) -> Victims | None:
    def ground(budget: str, run: Job) -> c.UnderCap | None:
        is_open = is_open_to_debug_jobs(snapshot, run)
        return c.UnderCap(budget, c.PreemptorInDebugLane()) if is_open else None

    return _cheapest(snapshot, job, ground)


def among(snapshot: PoolSnapshot, job: Job, allowed: Collection[int]) -> Victims | None:
    """It chooses only from runs that the job is already allowed to preempt."""
    return _cheapest(snapshot, job, lambda budget, run: None, allowed)


def added_to(
    snapshot: PoolSnapshot, job: Job, placement: Placement, victims: Victims
) -> Placement | None:
    """The placement, ready once these victims are gone too. None if maintenance comes too soon."""
    if not victims:
        return placement
    ends = (snapshot.cluster.jobs[id].gone_by(snapshot.now) for id in victims)
    ready, hosts = max(placement.ready, *ends), snapshot.pool.hosts
    if not all(snapshot.has_time_for(hosts[each.host], job, ready) for each in placement.members):
        return None
    grounds = {**placement.grounds, **{id: each for id, each in victims.items() if each}}
    return replace(
        placement, ready=ready, is_free=False, cap_victims=tuple(victims), grounds=grounds
    )


def runs_under_cap(cluster: Cluster, job: Job, budget: str) -> list[Job]:
    """It leaves out those whose room is promised to another job."""
    found = []
    for pool in cluster.pools_for(job.request.gpus):
        stopping = (run for run in pool.stopping.values() if run.min_runtime)
        found += [
            *caps.runs_in(pool, budget),
            *(r for r in stopping if is_within(r.budget, budget)),
        ]
    free = (run for run in found if (cluster.waiting_for_cap_of(run) or job) is job)
    return sorted(free, key=lambda run: run.id)


def _cheapest(
    snapshot: PoolSnapshot,
    job: Job,
    ground_for: Callable[[str, Job], c.UnderCap | None],
    allowed: Collection[int] = (),
) -> Victims | None:
    """It starts with the lowest cap, whose victims also make room under those above."""
    cluster, victims = snapshot.cluster, Victims()
    for budget, lack in reversed(caps.gpus_lacking(cluster, job)):
        gone = (cluster.jobs[id] for id in victims)
        if (lack := lack - sum(run.parts for run in gone if is_within(run.budget, budget))) <= 0:
            continue
        options = []
        for run in runs_under_cap(cluster, job, budget):
            if run.id in victims or snapshot.is_overdue(run):
                continue
            is_going = run.running.notice is not None or run.id in allowed
            ground = None if is_going else ground_for(budget, run)
            if is_going or ground:
                cost = cost_of(snapshot.of(cluster.pool_of(run)), run)
                options.append(
                    Eviction(run.gone_by(snapshot.now), cost, run.parts, (run.id, ground))
                )
        if (chosen := cheapest_cover(options, lack)) is None:
            return None
        victims.update(each.what for each in chosen)
    return victims
