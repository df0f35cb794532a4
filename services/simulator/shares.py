"""Each budget's share of the cluster, and a configuration in which one has more or less."""

from msgspec.structs import replace

from tenure.projections.fair_share.ledger import FairShareLedger
from tenure.schemas.config.cluster import Budget, Config, parent_of
from tenure.schemas.config.pools import PoolConfig, Weight
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.wording import first_few

MAX_BUDGETS_LISTED = 12


def leaf_shares(config: Config, pool: str = DEFAULT_POOL) -> dict[str, float]:
    accounts = FairShareLedger(config.budgets_in(pool), config.policy.window).accounts
    return {name: float(accounts[name].share) for name in config.leaves()}


def with_share_scaled(config: Config, name: str, factor: float) -> Config:
    """The budget's siblings give or take the difference, in proportion to their weights."""
    weight = _scaled_weight(config.budgets, name, factor)
    budgets = (replace(b, weight=weight) if b.name == name else b for b in config.budgets)
    pools = (_scaled_in(config, pool, name, factor) for pool in config.pools)
    return replace(config, budgets=tuple(budgets), pools=tuple(pools))


def _scaled_in(config: Config, pool: PoolConfig, name: str, factor: float) -> PoolConfig:
    """Scale a pool's own weights too, unless the budget has all or nothing of its parent there."""
    if not pool.weights:
        return pool
    siblings = [b for b in config.budgets_in(pool.name) if parent_of(b.name) == parent_of(name)]
    weight = next(budget.weight for budget in siblings if budget.name == name)
    if 0 < weight < sum(budget.weight for budget in siblings):
        try:
            weight = _scaled_weight(tuple(siblings), name, factor)
        except BadInput as fault:
            raise BadInput(f"in pool {pool.name}, {fault}") from None
    others = (each for each in pool.weights if each.budget != name)
    return replace(pool, weights=(*others, Weight(name, weight)))


def _scaled_weight(budgets: tuple[Budget, ...], name: str, factor: float) -> float:
    weights = {budget.name: budget.weight for budget in budgets}
    if name not in weights:
        known = first_few(weights, MAX_BUDGETS_LISTED)
        raise BadInput(f"there is no budget {name!r}. The budgets are {known}.")
    parent, own = parent_of(name), weights.pop(name)
    others = sum(weight for other, weight in weights.items() if parent_of(other) == parent)
    if not own:
        raise BadInput(f"{name!r} has no share to scale. Give it one in a file for --config.")
    part = factor * own / (own + others)
    if not others or part >= 1:
        whole, instead = (repr(parent), f", or change {parent!r}") if parent else ("all GPUs", "")
        raise BadInput(
            f"{name!r} has {own / (own + others):.0%} of {whole}, and the budgets beside it "
            f"cannot make that {part:.0%}. Ask for another change{instead}."
        )
    return others * part / (1 - part)
