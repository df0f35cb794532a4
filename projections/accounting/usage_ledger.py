"""Sums a period's demand and supply for a report, one day at a time.

Only totals are kept from one day to the next, so memory does not grow with the number of jobs.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    """A value that holds until it is next set, and its integral over time. It starts at 0."""

    def __init__(self) -> None:
        self._times: list[Millis] = [0]
        self._values: list[float] = [0]
        self._sums: list[float] = [0]  # the integral up to each time

    def set(self, time: Millis, value: float) -> None:
        """Call it in order of time."""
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
    """One pool's GPUs, and each budget's share of them, over time."""

    def __init__(self) -> None:
        self.owned, self.healthy = StepFunction(), StepFunction()
        self.shares: dict[str, StepFunction] = defaultdict(StepFunction)

    def due(self, budget: str, start: Millis, end: Millis) -> float:
        """The budget's share of the healthy GPU time, in GPU-milliseconds."""
        if budget == ROOT:
            return self.healthy.sum_between(start, end)
        spans = self.shares[budget].spans(start, end)
        return sum(share * self.healthy.sum_between(first, last) for first, last, share in spans)


ALL_USERS = ""  # the user name under which a whole budget's usage is kept


class ReportQuery(Frozen, frozen=True):
    """What a report covers. `interval` divides an hour, or is whole hours."""

    since: Millis
    until: Millis
    pool: str | None = None
    budget: str = ROOT
    user: str | None = None
    by: Grouping = Grouping.BUDGET
    interval: Millis | None = None
    then_by: Grouping | None = None
    current_prices: bool = False  # Charge the whole period at each pool's latest prices.

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return (self.by, self.then_by) if self.then_by else (self.by,)

    @property
    def is_by_user(self) -> bool:
        return self.user is not None or Grouping.USER in self.groupings

    def days(self) -> Iterator[Grid]:
        for start in range(self.since, self.until, DAY):
            yield Grid(start, min(start + DAY, self.until), min(self.interval or HOUR, HOUR))


class SlotChange(NamedTuple):
    """The changes of an owner's demand within one slot, summed for each field of `Demand`.

    `late` is the sum of each change times how far into the slot it came. Counting the changes from
    the slot's start overstates its GPU time by that much.
    """

    owner: Owner
    slot: int
    sizes: Sequence[Parts]
    late: Sequence[float]


class OwnerUsage:
    """One owner's totals, and its `series` of GPU-milliseconds by interval."""

    def __init__(self) -> None:
        self.time = GpuTime()
        self.counts: Counter[str] = Counter()  # totals of ended runs, and of load samples
        self.charges: dict[str, float] = defaultdict(float)  # as a `Bill` names them
        self.series: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))


class UsageLedger:
    """Keeps each budget's usage and, if the query is by user, each user's as well."""

    def __init__(self, query: ReportQuery, supply: dict[str, PoolSupply]) -> None:
        self.query = query
        self.supply = defaultdict(PoolSupply, supply)
        self.accounts: dict[Owner, OwnerUsage] = defaultdict(OwnerUsage)
        self.levels: dict[Owner, list[Parts]] = defaultdict(lambda: [0] * len(Demand._fields))

    def count(self, owner: Owner, counts: dict[str, int]) -> None:
        for each in {owner, owner._replace(user=ALL_USERS)}:
            self.accounts[each].counts.update(counts)

    def charge(self, owner: Owner, charges: Mapping[str, float]) -> None:
        for each in {owner, owner._replace(user=ALL_USERS)}:
            for name, amount in charges.items():
                self.accounts[each].charges[name] += amount

    def add_day(self, day: Grid, changes: Iterable[SlotChange]) -> None:
        """Add the days in order, after setting `levels` to the demand at the start of the first."""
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
            fractions = owed_fractions(
                whole.asked, partial(self.supply[budget.pool].due, budget.budget)
            )
            for owner, demand in (demands | {budget: whole}).items():
                self._add_usage(owner, demand, owed_for(demand.asked, fractions))

    def _demand(self, day: Grid, owner: Owner, changes: list[SlotChange]) -> Demand:
        demand, levels = Demand.none(day), self.levels[owner]
        for field, slots in enumerate(demand):
            since = day.start
            for change in changes:
                start = day.start + change.slot * day.slot_length
                if levels[field]:
                    slots.add(since, start, levels[field] / WHOLE)
                if change.late[field]:
                    slots.slots[change.slot] -= change.late[field] / WHOLE
                since, levels[field] = start, levels[field] + change.sizes[field]
            if levels[field]:
                slots.add(since, day.end, levels[field] / WHOLE)
        if not any(levels):
            del self.levels[owner]
        return demand

    def _add_usage(self, owner: Owner, demand: Demand, owed: GpuTimeSlots) -> None:
        account, query = self.accounts[owner], self.query
        account.time = account.time.followed_by(gpu_time_of(demand, owed))
        if query.interval and owner.user == (query.user or ALL_USERS):
            series = {"held": demand.held, "unallocated": demand.held_free, "owed": owed}
            for name, slots in series.items():
                for index, amount in slots.by(query.interval, query.since).items():
                    account.series[name][index] += amount


def _sum(day: Grid, demands: Iterable[Demand]) -> Demand:
    whole = Demand.none(day)
    for demand in demands:
        for slots, part in zip(whole, demand, strict=True):
            slots.include(part)
    return whole
