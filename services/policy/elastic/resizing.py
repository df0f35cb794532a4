"""The step of the cycle that resizes each pool that has tiers."""

from tenure.projections.folds.pool import Unit
from tenure.services.policy.elastic import growth, shrinking
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View


def resize_pools(plan: Plan) -> None:
    cluster, served = plan.cluster, set[int]()
    for pool in (pool for pool in cluster.config.pools if pool.tiers):
        shrinking.give_back_hosts(plan, pool)
        shrinking.drain_what_may_not_stay(plan, pool)
        growth.grow_to_minimum(plan, pool)
        wanted: set[str] = set()
        for unit in Unit:
            view = View(cluster, cluster.pools[pool.name, unit], plan.now)
            wanted |= growth.grow_for_waiting_jobs(plan, view, served)
        shrinking.drain_surplus(plan, pool, wanted)
    for pause in cluster.fleet.pauses.values():
        plan.is_due(pause.until)
