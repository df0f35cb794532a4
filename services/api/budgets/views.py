"""Builds the JSON views of budgets: in one pool, or summed over the GPUs of all pools."""

from collections import Counter
from collections.abc import Iterable

from tenure.projections.accounting.standings import shown_pool
from tenure.projections.fair_share.ledger import BudgetAccount, FairShareLedger
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.pool import Pool, Unit
from tenure.schemas.config.cluster import Budget, Caps, Config, is_within
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.http.budgets import BudgetView, CapsRequest, CapsView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.units import Millis, amount_of, seconds
from tenure.services.policy.caps import GPU_HOUR

POOLS_LISTED = 20


def budget_views(cluster: Cluster, now: Millis, pool: str | None = None) -> list[BudgetView]:
    if pool is not None and (pool, Unit.GPU) not in cluster.pools:
        raise no_such_pool(cluster, pool)
    pools = _all_pools(cluster) if pool is None else [shown_pool(cluster, pool)]
    budgets = _budgets_of(cluster.config, pool)
    jobs = cluster.live.values()
    queued = Counter(j.budget for j in jobs if j.run is None and pool in (None, *j.pools))
    running = Counter(j.budget for j in jobs if j.run is not None and pool in (None, j.pool))
    lasting = {each.name: each for each in _budgets_of(cluster.config_state.lasting, pool)}
    ends = _weight_ends(cluster, pool)

    def view(budget: Budget) -> BudgetView:
        accounts = [each.ledger.accounts[budget.name] for each in pools]
        return BudgetView(
            name=budget.name,
            weight=budget.weight,
            share=_share([each.ledger for each in pools], budget.name),
            used_gpu_seconds=sum(account.used_seconds(now) for account in accounts),
            due_gpu_seconds=sum(account.due_seconds(now) for account in accounts),
            gpus_held=amount_of(sum(account.used.rate for account in accounts)),
            standing=_standing(accounts, now),
            jobs_queued=_within(queued, budget.name),
            jobs_running=_within(running, budget.name),
            unit=pools[0].unit.lower(),
            order=cluster.queue_orders[budget.name],
            caps=_caps(cluster, budget, now),
            purpose=budget.purpose,
            closed=budget.closed,
            lasting_weight=lasting[budget.name].weight,
            weight_until=ends.get(budget.name),
            stranded_gpu_seconds=sum(account.stranded_seconds(now) for account in accounts),
            lasting_caps=_caps_request(lasting[budget.name].caps),
        )

    return list(map(view, budgets))


def no_such_pool(cluster: Cluster, name: str) -> NotFound:
    known = list(dict.fromkeys(name for name, _ in cluster.pools))[:POOLS_LISTED]
    return NotFound(f"there is no pool {name[:130]!r}. Use one of: {', '.join(known)}.")


def _budgets_of(config: Config, pool: str | None) -> tuple[Budget, ...]:
    return config.budgets if pool is None else config.budgets_in(pool)


def _caps_request(caps: Caps | None) -> CapsRequest | None:
    if caps is None:
        return None
    return CapsRequest(caps.max_gpus, caps.max_queued, caps.max_gpu_hours, seconds(caps.period))


def _weight_ends(cluster: Cluster, pool: str | None) -> dict[str, float]:
    """When each temporary weight ends. The latest to begin wins, and a pool's own comes first."""
    own = {each.budget for each in cluster.config.pool(pool).weights} if pool else set()
    plans = (cluster.config_state.plans[number] for number in cluster.config_state.begun)
    return {
        plan.change.budget: seconds(plan.until or 0)
        for plan in plans
        if plan.change.weight is not None
        and plan.change.pool == (pool if plan.change.budget in own else None)
    }


def _all_pools(cluster: Cluster) -> list[Pool]:
    """The default pool comes first. A pool with no hosts left still counts for past use."""
    pools = (pool for pool in cluster.pools.values() if pool.unit is Unit.GPU)
    return sorted(pools, key=lambda pool: pool.name != DEFAULT_POOL)


def _share(ledgers: list[FairShareLedger], budget: str) -> float:
    """The budget's fraction of all the pools' capacity.

    With no capacity, that of the first pool.
    """
    if not (capacity := sum(ledger.capacity for ledger in ledgers)):
        return float(ledgers[0].accounts[budget].share)
    return float(sum(each.accounts[budget].share * each.capacity for each in ledgers) / capacity)


def _standing(accounts: Iterable[BudgetAccount], now: Millis) -> float | None:
    """The pools' standings, weighted by what is due in each.

    That gives total use over total due.
    """
    dues = {each: 1 / each.standing_curve(now).per_gpu for each in accounts if each.due.rate}
    whole = sum(dues.values())
    return sum(each.standing(now) * (due / whole) for each, due in dues.items()) if dues else None


def _caps(cluster: Cluster, budget: Budget, now: Millis) -> CapsView | None:
    if (caps := budget.caps) is None:
        return None
    meter = cluster.caps.meters.get(budget.name)
    return CapsView(
        max_gpus=caps.max_gpus,
        gpus=amount_of(cluster.gpus_held_by(budget.name, or_promised=True)),
        max_queued=caps.max_queued,
        queued=_within(cluster.waiting, budget.name),
        max_gpu_hours=caps.max_gpu_hours,
        gpu_hours=meter.in_window(now) / GPU_HOUR if meter else None,
        period=seconds(caps.period),
    )


def _within(by_leaf: Counter[str], budget: str) -> int:
    return sum(count for leaf, count in by_leaf.items() if is_within(leaf, budget))
