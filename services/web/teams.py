"""A team is a budget at the top of the tree. Each has a colour and, for want of it, letters."""

from collections import Counter
from typing import NamedTuple

from tenure.schemas.config import Config

COLOURS = 8  # as many as the style sheet has


class Team(NamedTuple):
    name: str
    mark: str
    colour: str  # a class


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
        """An ended job's budget may be gone."""
        name = budget.partition("/")[0]
        return self.get(name) or Team(name, name[:1].upper(), "gone")
