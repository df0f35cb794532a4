"""The runs that must go for a job to fit under its budgets' caps on GPUs.

Room under a cap is won as GPUs are: by the same test of who may preempt whom, among the runs under
that cap, on whatever host and in whatever pool they are.
"""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import is_within
from tenure.services.policy import caps
from tenure.services.policy.placement.victims import Eviction, cheapest_cover, cost_of
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Eligibility, Runs

Victims = dict[int, c.PreemptionGround | None]  # A run that is stopping already needs no ground.


def victims_for_caps(
    snapshot: PoolSnapshot, job: Job, among: Runs | None, may_be_protected: bool
) -> Victims | None:
    """None if the runs that it may preempt are too few. `among` it is known to be allowed to."""
    cluster, victims = snapshot.cluster, Victims()
    for budget, lack in reversed(caps.gpus_lacking(cluster, job)):
        gone = (cluster.jobs[id] for id in victims)
        lack -= sum(run.parts for run in gone if is_within(run.budget, budget))
        if lack <= 0:
            continue
        options = [
            _eviction(snapshot.of(cluster.pool_of(run)), run, ground)
            for run, ground in _preemptible(snapshot, job, budget, among)
            if run.id not in victims
            if may_be_protected or run.running.protected_until <= snapshot.now
        ]
        if (chosen := cheapest_cover(options, lack)) is None:
            return None
        victims.update(each.what for each in chosen)
    return victims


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


def _preemptible(
    snapshot: PoolSnapshot, job: Job, budget: str, among: Runs | None
) -> Iterator[tuple[Job, c.PreemptionGround | None]]:
    eligibility = Eligibility(snapshot, job, budget)
    for run in runs_under_cap(snapshot.cluster, job, budget):
        if run.running.notice is not None:
            if not snapshot.is_overdue(run):
                yield run, None
        elif among is not None:
            if run.id in among:
                yield run, None
        elif ground := c.VictimIdle() if run.running.demoted else eligibility.cause(run):
            yield run, c.UnderCap(budget, ground)


def _eviction(
    snapshot: PoolSnapshot, run: Job, ground: c.PreemptionGround | None
) -> Eviction[tuple[int, c.PreemptionGround | None]]:
    return Eviction(run.gone_by(snapshot.now), cost_of(snapshot, run), run.parts, (run.id, ground))
