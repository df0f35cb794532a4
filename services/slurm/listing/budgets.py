"""A budget in Slurm's words."""

import math
from collections.abc import Sequence

from tenure.schemas.config.cluster import is_within
from tenure.schemas.http.budgets import BudgetView
from tenure.schemas.http.people import Role, TokenView


def budgets_of(token: TokenView, budgets: Sequence[BudgetView]) -> list[str]:
    """Those to which the token's jobs can be charged."""
    names = [budget.name for budget in budgets]
    leaves = [name for name in names if not any(other.startswith(f"{name}/") for other in names)]
    subtrees, is_admin = (*token.budgets, *token.manages), token.role == Role.ADMIN
    return [leaf for leaf in leaves if is_admin or any(is_within(leaf, own) for own in subtrees)]


def fair_share_factor(budget: BudgetView) -> float:
    """Slurm's classic scale: 1 with no use, and a half at exactly its share."""
    return math.pow(0.5, budget.standing or 0)
