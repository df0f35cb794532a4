"""What each decision about the configuration does to the pools, their ledgers and their jobs."""

from msgspec.structs import replace

from tenure.projections.state.check_transitions import forget_removed_checks
from tenure.projections.state.cluster import Cluster, start_waiting, stop_waiting
from tenure.projections.state.jobs import Job
from tenure.schemas import decisions as d
from tenure.schemas.config.changes import BudgetChange, Verb, budget_name_after
from tenure.schemas.config.cluster import is_within


def change_config(cluster: Cluster, decision: d.AboutConfig) -> None:
    cluster.config_state.apply(decision, cluster.time)
    if isinstance(decision, d.ChangeBudget) and decision.change.verb is Verb.MOVE:
        _move(cluster, decision.change)
    elif cluster.config_state.in_force() != cluster.config:
        put_in_force(cluster)
        forget_removed_checks(cluster)


def put_in_force(cluster: Cluster) -> None:
    config, now = cluster.config_state.in_force(), cluster.time
    cluster.config = config
    cluster.leaves, cluster.queue_orders = dict.fromkeys(config.leaves()), config.orders()
    cluster.closed = [budget.name for budget in config.budgets if budget.closed]
    for settings in config.pools:
        cluster.open_pool(settings.name)
    for pool in cluster.pools.values():
        pool.configure(config, now)
    cluster.caps.configure(config, now, cluster.gpus_held_by)
    cluster.fleet.configure(config, now)


def _move(cluster: Cluster, move: BudgetChange) -> None:
    """A moved budget keeps its own past use. Its old parents' totals do not change."""
    jobs = [job for job in cluster.live.values() if is_within(job.budget, move.budget)]
    for job in jobs:
        _remove_from_ledger(cluster, job)
    for pool in cluster.pools.values():
        pool.stranding.clear(cluster.time)
        pool.ledger.rename(lambda name: budget_name_after(name, move))
    cluster.caps.meters = {budget_name_after(b, move): m for b, m in cluster.caps.meters.items()}
    put_in_force(cluster)
    for job in jobs:
        job.budget = budget_name_after(job.budget, move)
        job.request = replace(job.request, budget=job.request.budget and job.budget)
        _add_to_ledger(cluster, job)
    for pool in cluster.pools.values():
        for slots in pool.hosts.values():
            pool.stranding.recount(slots)


def _remove_from_ledger(cluster: Cluster, job: Job) -> None:
    if job.run is None:
        stop_waiting(cluster, job)
    else:
        cluster.pool_of(job).remove_run(job)
        cluster.charge(job, -job.parts)


def _add_to_ledger(cluster: Cluster, job: Job) -> None:
    if job.run is None:
        start_waiting(cluster, job)
    else:
        cluster.pool_of(job).add_run(job)
        cluster.charge(job, job.parts)
