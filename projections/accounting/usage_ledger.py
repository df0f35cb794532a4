"""What a pool had, and whose share of it was what, at each time."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tenure.projections.accounting.entries import Owner
from tenure.projections.accounting.gpu_time import (
    Demand,
    GpuTime,
    GpuTimeSlots,
    Grid,
    gpu_time_of,
    owed_for,
    owed_fractions,
)
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.reports import Grouping
from tenure.schemas.units import DAY, HOUR, WHOLE, Millis, Parts


class StepFunction:
    """A figure that holds until it is next set. It is 0 before the first time."""

    def __init__(self) -> None:
        self._times: list[Millis] = [0]
        self._values: list[float] = [0]
        self._sums: list[float] = [0]  # up to each time

    def set(self, time: Millis, value: float) -> None:
        """Times must not fall."""
        self._sums.append(self._sum_until(time))
        self._times.append(time)
        self._values.append(value)

    def sum_between(self, start: Millis, end: Millis) -> float:
        return self._sum_until(end) - self._sum_until(start)

    def spans(self, start: Millis, end: Millis) -> list[tuple[Millis, Millis, float]]:
        first, last = bisect_right(self._times, start), bisect_right(self._times, end)
        edges = self._times[first:last]
        values = self._values[first - 1 : last]
        return list(zip([start, *edges], [*edges, end], values, strict=True))

    def _sum_until(self, time: Millis) -> float:
        last = bisect_right(self._times, time) - 1
        return self._sums[last] + self._values[last] * (time - self._times[last])


class PoolSupply:
    """One pool's GPUs, and each budget's share."""

    def __init__(self) -> None:
        self.owned, self.healthy = StepFunction(), StepFunction()
        self.shares: dict[str, StepFunction] = defaultdict(StepFunction)

    def due(self, budget: str, start: Millis, end: Millis) -> float:
        """Its share of the healthy GPU time."""
        if budget == ROOT:
            return self.healthy.sum_between(start, end)
        spans = self.shares[budget].spans(start, end)
        return sum(share * self.healthy.sum_between(first, last) for first, last, share in spans)


# MERGED: A period's books, which take in a live cluster's demand one day at a time.
# MERGED:
# MERGED: Only totals outlast a day, so their size does not grow with the jobs or the period.

ALL_USERS = ""  # in place of a user


class ReportQuery(Frozen, frozen=True):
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


class OwnerUsage:
    """The series are GPU-milliseconds by interval."""

    def __init__(self) -> None:
        self.time = GpuTime()
        self.counts: Counter[str] = Counter()  # of ended runs, and of samples of load
        self.series: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))


class UsageLedger:
    """Each user's account is kept beside their budget's, if the question tells users apart."""

    def __init__(self, question: ReportQuery, supply: dict[str, PoolSupply]) -> None:
        self.question = question
        self.supply = defaultdict(PoolSupply, supply)
        self.accounts: dict[Owner, OwnerUsage] = defaultdict(OwnerUsage)
        self.levels: dict[Owner, list[Parts]] = defaultdict(lambda: [0] * len(Demand._fields))

    def count(self, owner: Owner, counts: dict[str, int]) -> None:
        for each in {owner, owner._replace(user=ALL_USERS)}:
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
            by_budget[owner._replace(user=ALL_USERS)][owner] = self._demand(day, owner, own)
        for budget, demands in by_budget.items():
            whole = _sum(day, demands.values())
            parts = owed_fractions(
                whole.asked, partial(self.supply[budget.pool].due, budget.budget)
            )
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

    def _enter(self, owner: Owner, demand: Demand, owed: GpuTimeSlots) -> None:
        account, question = self.accounts[owner], self.question
        account.time = account.time.followed_by(gpu_time_of(demand, owed))
        if question.interval and owner.user == (question.user or ALL_USERS):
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
