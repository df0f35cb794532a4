"""How budgets are shown: as rows of a tree, and with the colour and letters of their team."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tenure.schemas.config.cluster import Budget, Config, parent_of
from tenure.schemas.http.budgets import BudgetView

COLOURS = 8  # The style sheet has this many.


class Team(NamedTuple):
    """A budget at the top of the tree. `mark` is a letter or two, for when colour is not enough."""

    name: str
    mark: str
    colour: str  # A CSS class.


class Teams(dict[str, Team]):
    def __init__(self, config: Config) -> None:
        names = [budget.name for budget in config.budgets if "/" not in budget.name]
        initials, taken = Counter(name[0].upper() for name in names), set[str]()
        for number, name in enumerate(names):
            first = name[0].upper()
            pairs = (first + letter for letter in name[1:] if first + letter not in taken)
            mark = first if initials[first] == 1 else next(pairs, str(number + 1))
            self[name] = Team(name, mark, f"c{number % COLOURS}")
            taken.add(mark)

    def of(self, budget: str) -> Team:
        """The budget's team. An ended job's team may no longer exist."""
        name = budget.partition("/")[0]
        return self.get(name) or Team(name, name[:1].upper(), "gone")


class BudgetRow(NamedTuple):
    """`used` and `due` are fractions of the pool's GPU time in the window."""

    budget: Budget
    view: BudgetView
    used: float
    due: float

    @property
    def depth(self) -> int:
        return self.budget.name.count("/")

    @property
    def last_name(self) -> str:
        return self.budget.name.rpartition("/")[2]

    @property
    def parent(self) -> str:
        return parent_of(self.budget.name)


def rows_of(config: Config, views: Sequence[BudgetView]) -> list[BudgetRow]:
    """The budgets in the order of their tree."""
    budgets = {budget.name: budget for budget in config.budgets}
    whole = sum(view.due_gpu_seconds for view in views if not parent_of(view.name)) or 1
    return [
        BudgetRow(
            budgets[view.name], view, view.used_gpu_seconds / whole, view.due_gpu_seconds / whole
        )
        for view in sorted(views, key=lambda view: view.name.split("/"))
    ]


def scale_of(rows: Sequence[BudgetRow]) -> float:
    """The value of a full-width bar."""
    return max((max(row.used, row.due) for row in rows), default=0) * 1.03 or 1
