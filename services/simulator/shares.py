"""Each budget's share of the cluster, and a configuration in which one has more or less."""

from msgspec.structs import replace

from tenure.projections.folds.fair_share import Ledger
from tenure.schemas.config import Config, parent_of
from tenure.schemas.errors import BadInput

MAX_BUDGETS_LISTED = 12


def leaf_shares(config: Config) -> dict[str, float]:
    accounts = Ledger(config.budgets, config.policy.window).accounts
    return {name: float(accounts[name].share) for name in config.leaves()}


def with_share_scaled(config: Config, name: str, factor: float) -> Config:
    """The budget's siblings give or take the difference, in proportion to their weights."""
    weights = {budget.name: budget.weight for budget in config.budgets}
    if name not in weights:
        known = ", ".join(list(weights)[:MAX_BUDGETS_LISTED])
        more = " and others" if len(weights) > MAX_BUDGETS_LISTED else ""
        raise BadInput(f"there is no budget {name!r}. The budgets are {known}{more}.")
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
    weight = others * part / (1 - part)
    budgets = (replace(b, weight=weight) if b.name == name else b for b in config.budgets)
    return replace(config, budgets=tuple(budgets))
