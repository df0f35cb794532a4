"""A three-way merge of an edited cluster.toml with managers' changes since it was last applied.

Each setting is taken from the side that changed it. Managers can change only budgets and their
weights in pools, so everything else comes from the file.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from tenure.schemas.config.changes import describe_budget, describe_weight_in
from tenure.schemas.config.cluster import ROOT, Budget, Config, is_within, parent_of
from tenure.schemas.config.pools import PoolConfig, Weight

T = TypeVar("T")

_SETTINGS = ("weight", "order", "caps", "purpose", "closed", "member_groups", "manager_groups")


class Difference(NamedTuple):
    """How the cluster and the file each describe one budget."""

    budget: str
    in_cluster: str
    in_file: str


class Merge:
    """`applied` is the common base, `file` is "ours", and `lasting`, the cluster's, is "theirs".

    `config` is the result, in which the file wins each of the `conflicts`. `kept` lists the
    managers' changes that it keeps.
    """

    def __init__(self, applied: Config, file: Config, lasting: Config) -> None:
        self.conflicts: list[Difference] = []
        self.kept: list[Difference] = []
        self._sides = applied, file, lasting
        self._applied, self._file, self._lasting = (
            {budget.name: budget for budget in side.budgets} for side in self._sides
        )
        budgets = self._budgets()
        in_order = file.budgets if budgets == self._file else tuple(budgets.values())
        self.config = replace(file, budgets=in_order, pools=tuple(self._pools(budgets)))

    def _budgets(self) -> dict[str, Budget]:
        merged = {name: self._budget(name) for name in self._lasting | self._file}
        budgets = {name: budget for name, budget in merged.items() if budget}
        for name in sorted(budgets):
            self._reconcile_with_parent(name, budgets)
        conflicting = {each.budget for each in self.conflicts}
        differing = (
            n for n in merged if budgets.get(n) != self._file.get(n) and n not in conflicting
        )
        self.kept += map(self._difference, differing)
        return budgets

    def _budget(self, name: str) -> Budget | None:
        base, ours, theirs = (side.get(name) for side in (self._applied, self._file, self._lasting))
        if base and ours and theirs:
            sides = base, ours, theirs
            picks = {key: _pick(*(getattr(side, key) for side in sides)) for key in _SETTINGS}
            budget: Budget | None = replace(ours, **{key: pick[0] for key, pick in picks.items()})
            is_conflict = any(pick[1] for pick in picks.values())
        else:
            budget, is_conflict = _pick(base, ours, theirs)
        if is_conflict:
            self._add_conflict(name)
        return budget

    def _reconcile_with_parent(self, name: str, budgets: dict[str, Budget]) -> None:
        """One side may have put a budget under a parent that the other side removed or closed."""
        parent = parent_of(name)
        if parent == ROOT or name not in budgets:
            return
        is_open_in_file = name in self._file and not self._file[name].closed
        if parent not in budgets and parent not in self._file:
            self._add_conflict(name)
            for each in [each for each in budgets if is_within(each, name)]:
                del budgets[each]
        elif parent not in budgets or (
            is_open_in_file and _is_open_in_closed(budgets, parent, name)
        ):
            for each in (each for each in self._file if is_within(parent, each)):
                if each not in budgets or budgets[each].closed != self._file[each].closed:
                    self._add_conflict(each)
                    budgets[each] = self._file[each]
        if name in budgets and _is_open_in_closed(budgets, parent, name):
            self._add_conflict(name)
            budgets[name] = replace(budgets[name], closed=True)

    def _pools(self, budgets: dict[str, Budget]) -> Iterator[PoolConfig]:
        _, file, lasting = self._sides
        named = [pool.name for pool in file.pools]
        for name in dict.fromkeys((*named, *(pool.name for pool in lasting.pools))):
            weights = tuple(self._weights_in(name, budgets))
            if weights or name in named:
                yield replace(file.pool(name), weights=weights)

    def _weights_in(self, pool: str, budgets: dict[str, Budget]) -> Iterator[Weight]:
        base, ours, theirs = (
            {each.budget: each.weight for each in side.pool(pool).weights} for side in self._sides
        )
        for name in ours | theirs:
            weight, is_conflict = _pick(base.get(name), ours.get(name), theirs.get(name))
            if name not in budgets:  # One side removed it, so a new weight for it is a conflict.
                is_new = {ours.get(name), theirs.get(name)} - {None, base.get(name)}
                weight, is_conflict = None, bool(is_new)
            descriptions = (describe_weight_in(pool, side.get(name)) for side in (theirs, ours))
            if is_conflict or weight != ours.get(name):
                differences = self.conflicts if is_conflict else self.kept
                differences.append(Difference(name, *descriptions))
            if weight is not None:
                yield Weight(name, weight)

    def _add_conflict(self, name: str) -> None:
        if (difference := self._difference(name)) not in self.conflicts:
            self.conflicts.append(difference)

    def _difference(self, name: str) -> Difference:
        sides = self._lasting.get(name), self._file.get(name)
        return Difference(name, *(describe_budget(b) if b else "no such budget" for b in sides))


def _pick(base: T, ours: T, theirs: T) -> tuple[T, bool]:
    """The value to keep, and whether the two sides changed it in different ways."""
    return (theirs, False) if ours == base else (ours, theirs not in (base, ours))


def _is_open_in_closed(budgets: dict[str, Budget], parent: str, name: str) -> bool:
    return budgets[parent].closed and not budgets[name].closed
