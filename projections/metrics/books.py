"""A period's books, which take in a live cluster's demand one day at a time.

Only totals outlast a day, so their size does not grow with the jobs or the period.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tenure.projections.metrics.delivery import Demand, GpuTime, owed_for, owed_parts, settle
from tenure.projections.metrics.entries import Owner
from tenure.projections.metrics.supply import Supply
from tenure.projections.metrics.tally import Grid, Tally
from tenure.schemas.config import ROOT
from tenure.schemas.frozen import Frozen
from tenure.schemas.report import Grouping
from tenure.schemas.units import DAY, HOUR, WHOLE, Millis, Parts

EVERYONE = ""  # in place of a user


class Question(Frozen, frozen=True):
    """`interval` divides an hour, or is whole hours."""

    since: Millis
    until: Millis
    pool: str | None = None
    budget: str = ROOT
    user: str | None = None
    by: Grouping = Grouping.BUDGET
    interval: Millis | None = None

    @property
    def tells_users_apart(self) -> bool:
        return self.user is not None or self.by is Grouping.USER

    def days(self) -> Iterator[Grid]:
        for start in range(self.since, self.until, DAY):
            yield Grid(start, min(start + DAY, self.until), min(self.interval or HOUR, HOUR))


class SlotChange(NamedTuple):
    """An owner's shifts in one slot, summed for each field of `Demand`.

    A shift is `late` by its size times its time into the slot.
    """

    owner: Owner
    slot: int
    sizes: Sequence[Parts]
    late: Sequence[float]


class Account:
    """The series are GPU-milliseconds by interval."""

    def __init__(self) -> None:
        self.time = GpuTime()
        self.counts: Counter[str] = Counter()  # of ended runs, and of samples of load
        self.series: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))


class Books:
    """Each user's account is kept beside their budget's, if the question tells users apart."""

    def __init__(self, question: Question, supply: dict[str, Supply]) -> None:
        self.question = question
        self.supply = defaultdict(Supply, supply)
        self.accounts: dict[Owner, Account] = defaultdict(Account)
        self.levels: dict[Owner, list[Parts]] = defaultdict(lambda: [0] * len(Demand._fields))

    def count(self, owner: Owner, counts: dict[str, int]) -> None:
        for each in {owner, owner._replace(user=EVERYONE)}:
            self.accounts[each].counts.update(counts)

    def enter_day(self, day: Grid, changes: Iterable[SlotChange]) -> None:
        """Days come in order, and `levels` is the demand at the start of the first."""
        by_owner: dict[Owner, list[SlotChange]] = {
            o: [] for o, at in self.levels.items() if any(at)
        }
        for change in sorted(changes, key=lambda change: change.slot):
            by_owner.setdefault(change.owner, []).append(change)
        by_budget: dict[Owner, dict[Owner, Demand]] = defaultdict(dict)
        for owner, own in by_owner.items():
            by_budget[owner._replace(user=EVERYONE)][owner] = self._demand(day, owner, own)
        for budget, demands in by_budget.items():
            whole = _sum(day, demands.values())
            parts = owed_parts(whole.asked, partial(self.supply[budget.pool].due, budget.budget))
            for owner, demand in (demands | {budget: whole}).items():
                self._enter(owner, demand, owed_for(demand.asked, parts))

    def _demand(self, day: Grid, owner: Owner, changes: list[SlotChange]) -> Demand:
        demand, levels = Demand.none(day), self.levels[owner]
        for field, tally in enumerate(demand):
            since = day.start
            for change in changes:
                start = day.start + change.slot * day.grain
                if levels[field]:
                    tally.add(since, start, levels[field] / WHOLE)
                if change.late[field]:
                    tally.slots[change.slot] -= change.late[field] / WHOLE
                since, levels[field] = start, levels[field] + change.sizes[field]
            if levels[field]:
                tally.add(since, day.end, levels[field] / WHOLE)
        if not any(levels):
            del self.levels[owner]
        return demand

    def _enter(self, owner: Owner, demand: Demand, owed: Tally) -> None:
        account, question = self.accounts[owner], self.question
        account.time = account.time.followed_by(settle(demand, owed))
        if question.interval and owner.user == (question.user or EVERYONE):
            drawn = {"held": demand.held, "unallocated": demand.held_free, "owed": owed}
            for name, tally in drawn.items():
                for index, amount in tally.by(question.interval, question.since).items():
                    account.series[name][index] += amount


def _sum(day: Grid, demands: Iterable[Demand]) -> Demand:
    whole = Demand.none(day)
    for demand in demands:
        for tally, part in zip(whole, demand, strict=True):
            tally.include(part)
    return whole
