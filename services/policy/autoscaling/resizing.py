"""The step of the cycle that resizes each pool that has tiers."""

from tenure.projections.state.pool import Unit
from tenure.services.policy.autoscaling import growth, shrinking
from tenure.services.policy.plan import Plan


def resize_pools(plan: Plan) -> None:
    cluster = plan.cluster
    if not (pools := [pool for pool in cluster.config.pools if pool.tiers]):
        return
    for pool in pools:
        shrinking.give_back_hosts(plan, pool)
        shrinking.drain_hosts_over_limits(plan, pool)
        growth.grow_to_minimum(plan, pool)
    by_unit = [cluster.pools[pool.name, unit] for pool in pools for unit in Unit]
    wanted = growth.grow_for_waiting_jobs(plan, by_unit)
    for pool in pools:
        shrinking.drain_surplus(plan, pool, wanted)
    for pause in (each for pauses in cluster.fleet.pauses.values() for each in pauses.values()):
        plan.is_due(pause.until)  # This wakes the core when the pause ends.
