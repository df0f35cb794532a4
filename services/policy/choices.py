"""A job that accepts several pools waits in each, and lets one go by where another is better."""

from tenure.projections.folds.jobs import Job
from tenure.services.policy.placement.search import find_room
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View


def prefers_another_pool(plan: Plan, view: View, job: Job, to_preempt: bool = False) -> bool:
    """An earlier choice with room is better. To a preemption here, so is a later one."""
    if len(job.pools) == 1 or plan.is_last_round:
        return False
    pools = plan.cluster.choices_of(job)
    better = pools if to_preempt else pools[: pools.index(view.pool)]
    views = (View(plan.cluster, pool, plan.now) for pool in better if pool is not view.pool)
    if not any(find_room(other, job) for other in views):
        return False
    plan.needs_another_round = True  # It may not be this job's turn there.
    return True
