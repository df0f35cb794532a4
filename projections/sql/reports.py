"""Makes a report from the accounting tables.

The database sums the rows, one day at a time, and a thread does the rest. So neither memory nor
the time taken from the event loop grows with the number of jobs.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Double, Select, Table, case, cast, func, literal, select

from tenure.projections.accounting.billing import BILLED, Bill, HeldChange, PriceHistory
from tenure.projections.accounting.entries import Owner, Prices
from tenure.projections.accounting.gpu_time import Demand, Grid
from tenure.projections.accounting.report import ReportBuilder
from tenure.projections.accounting.standings import StandingSample
from tenure.projections.accounting.usage_ledger import (
    ALL_USERS,
    PoolSupply,
    ReportQuery,
    SlotChange,
    UsageLedger,
)
from tenure.projections.accounting.waits import CLASSES, NEVER_STARTED, spread_of
from tenure.projections.sql import tables
from tenure.projections.sql.database import Database
from tenure.projections.sql.history import History, in_subtree
from tenure.projections.sql.tables import LEVELS, hourly_load, openings, shifts
from tenure.schemas.config.changes import Verb
from tenure.schemas.config.cluster import is_within
from tenure.schemas.http.reports import Move, Repairs, Report, Waits
from tenure.schemas.units import HOUR, Millis, seconds

_Row = Any  # A row whose columns depend on the statement.
_ENDS = ("runs", "preemptions", "declared", "used", "lost")
_LOADS = ("measured", "load")

# The rows of `_by_slot` are read by position, which is several times faster than by name.
_LATE = tuple(f"late_{name}" for name in LEVELS)
_COLUMNS = (*Owner._fields, *LEVELS, *_ENDS, *_LATE, "slot")
_demand, _late_demand, _billed, _late_billed, _ends = (
    itemgetter(*(_COLUMNS.index(prefix + name) for name in names))
    for prefix, names in (
        ("", Demand._fields),
        ("late_", Demand._fields),
        ("", BILLED),
        ("late_", BILLED),
        ("", _ENDS),
    )
)


async def first_decision_time(database: Database) -> Millis | None:
    time: Millis | None = (await database.read(select(func.min(tables.shares.c.time))))[0][0]
    return time


async def has_existed(database: Database, column: str, name: str) -> bool:
    """Whether there has ever been a "pool" or "budget" of this name."""
    statement = select(tables.shares.c.step).where(tables.shares.c[column] == name)
    return bool(await database.read(statement.limit(1)))


class Reporter:
    def __init__(self, database: Database, query: ReportQuery) -> None:
        self._database, self._query = database, query

    async def report(
        self, purposes: Mapping[str, str], recent: Iterable[StandingSample] = ()
    ) -> Report:
        """`recent` are the samples since the journal's last step, which SQL does not have."""
        ledger = UsageLedger(self._query, await self._supply())
        bill = Bill(await self._prices())
        await self._read_opening_levels(ledger, bill)
        for day in self._query.days():
            spans = {
                span: await self._database.read(self._by_slot(day, *span))
                for span in bill.prices.spans(day.start, day.end)
            }
            await asyncio.to_thread(_add_day, ledger, bill, day, spans)
        await self._count_load(ledger)
        waits, repairs, moves = await self._waits(), await self._repairs(), await self._moves()
        stored = await self._standings(self._query.interval) if self._query.interval else []
        standings = chain(stored, (s for s in recent if self._query.pool in (None, s.pool)))
        return await asyncio.to_thread(
            lambda: ReportBuilder(ledger, purposes).report(
                waits, repairs, standings, bill.prices, moves
            )
        )

    async def _standings(self, interval: Millis) -> Iterable[StandingSample]:
        """The last sample of each budget and pool as of the end of each interval."""
        table, since = tables.standings, self._query.since
        slot = case((table.c.time <= since, 0), else_=(table.c.time - since - 1) // interval)
        keys = table.c.pool, table.c.budget
        last = select(*keys, func.max(table.c.time).label("time"), slot.label("slot"))
        last = last.where(table.c.time <= self._query.until, *self._scope(table))
        found = last.group_by(*keys, "slot").subquery()
        same_key = (column == found.c[column.name] for column in table.primary_key)
        statement = select(*(table.c[name] for name in StandingSample._fields)).where(*same_key)
        return map(StandingSample._make, await self._database.read(statement))

    async def _supply(self) -> dict[str, PoolSupply]:
        pools: dict[str, PoolSupply] = defaultdict(PoolSupply)
        for row in await self._values_in_force(tables.supply, "pool"):
            pools[row.pool].owned.set(row.time, row.owned)
            pools[row.pool].healthy.set(row.time, row.healthy)
        for row in await self._values_in_force(tables.shares, "pool", "budget"):
            pools[row.pool].shares[row.budget].set(row.time, row.share)
        return pools

    async def _prices(self) -> PriceHistory:
        history, table, is_current = PriceHistory(), tables.prices, self._query.current_prices
        if is_current:  # All are set at time 0, so a pool's last replaces the others.
            rows = await self._database.read(select(table).order_by(table.c.step))
        else:
            rows = await self._values_in_force(table, "pool")
        for row in rows:
            prices = Prices(row.gpu_hour_price, row.cpu_hour_price)
            history.set(row.pool, 0 if is_current else row.time, prices)
        return history

    async def _moves(self) -> list[Move]:
        query = self._query
        found = await History(self._database).decisions_between(
            query.since, query.until, "change_budget"
        )
        return [
            Move(each["time"], change["budget"], change["to"])
            for each in found
            if (change := each["change"])["verb"] == Verb.MOVE
            and any(_overlap(query.budget, change[end]) for end in ("budget", "to"))
        ]

    async def _values_in_force(self, table: Table, *key: str) -> list[_Row]:
        """The last row of each key before the period, then all rows within the period."""
        since, until, scope = self._query.since, self._query.until, self._scope(table)
        keys = [table.c[name] for name in key]
        last = select(*keys, func.max(table.c.step).label("step"))
        found = last.where(table.c.time <= since, *scope).group_by(*keys).subquery()
        earlier = select(table).where(*(table.c[each.name] == each for each in found.c))
        within = select(table).where(table.c.time > since, table.c.time < until, *scope)
        read = self._database.read
        return [*await read(earlier), *await read(within.order_by(table.c.step))]

    async def _read_opening_levels(self, ledger: UsageLedger, bill: Bill) -> None:
        """The levels at the start are those of the midnight before, plus the changes since."""
        since = self._query.since
        latest = select(func.max(openings.c.time)).where(openings.c.time <= since)
        opened = (await self._database.read(latest))[0][0] or 0
        for table, until in ((openings, opened + 1), (shifts, since)):
            within = table.c.time >= opened, table.c.time < until
            for row in await self._database.read(self._sums(table, LEVELS, *within)):
                for levels, names in ((ledger.levels, Demand._fields), (bill.levels, BILLED)):
                    for field, name in enumerate(names):
                        levels[_owner_in(row)][field] += int(getattr(row, name))

    def _by_slot(self, day: Grid, start: Millis, end: Millis) -> Select[Any]:
        """The changes in a part of the day. Its columns are `_COLUMNS`."""
        elapsed = shifts.c.time - day.start
        into = cast(elapsed % day.slot_length, Double)
        slot = (elapsed // day.slot_length).label("slot")
        late = (func.sum(shifts.c[name] * into) for name in LEVELS)
        sums = self._sums(shifts, (*LEVELS, *_ENDS), shifts.c.time >= start, shifts.c.time < end)
        return sums.add_columns(*late, slot).group_by("slot")

    async def _count_load(self, ledger: UsageLedger) -> None:
        hour, query = hourly_load.c.hour, self._query
        within = hour >= query.since // HOUR, hour < -(-query.until // HOUR)
        for row in await self._database.read(self._sums(hourly_load, _LOADS, *within)):
            if (owner := _owner_in(row)) in ledger.accounts:  # Otherwise it ran outside the period.
                ledger.count(owner, {name: int(getattr(row, name)) for name in _LOADS})

    async def _waits(self) -> list[Waits]:
        table, query = tables.waits, self._query
        within = table.c.since >= query.since, table.c.since < query.until
        whose = [table.c.user == query.user] if query.user else []
        statement = select(table.c.classes, table.c.waited, func.count())
        statement = statement.where(*within, *self._scope(table), *whose)
        rows = await self._database.read(statement.group_by("classes", "waited"))
        return await asyncio.to_thread(_waits_in, rows)

    async def _repairs(self) -> Repairs:
        table, query = tables.repairs, self._query
        within = table.c.time >= query.since, table.c.time < query.until
        statement = select(table.c.ending, func.count().label("hosts"))
        statement = statement.where(*within, *self._scope(table))
        rows = await self._database.read(statement.group_by("ending"))
        return Repairs(**{row.ending: row.hosts for row in rows})

    def _sums(self, table: Table, names: Sequence[str], *where: ColumnElement[bool]) -> Select[Any]:
        """Sums by owner. It keeps all users, since what one is owed depends on the others."""
        keys = [table.c.pool, table.c.budget]
        user = table.c.user if self._query.is_by_user else None
        sums = (func.sum(table.c[name]).label(name) for name in names)
        statement = select(*keys, literal(ALL_USERS) if user is None else user, *sums)
        statement = statement.where(*where, *self._scope(table)).group_by(*keys)
        return statement if user is None else statement.group_by(user)

    def _scope(self, table: Table) -> list[ColumnElement[bool]]:
        pool, budget = self._query.pool, self._query.budget
        scope = [] if pool is None else [table.c.pool == pool]
        if budget and "budget" in table.c:
            scope.append(in_subtree(budget, table.c.budget))
        return scope


def _owner_in(row: _Row) -> Owner:
    return Owner(*row[:3])


def _overlap(budget: str, other: str) -> bool:
    return is_within(budget, other) or is_within(other, budget)


def _add_day(
    ledger: UsageLedger,
    bill: Bill,
    day: Grid,
    spans: Mapping[tuple[Millis, Millis], Sequence[_Row]],
) -> None:
    changes: list[SlotChange] = []
    ended: dict[Owner, Counter[str]] = defaultdict(Counter)
    for span, rows in spans.items():
        held: list[HeldChange] = []
        for row in map(tuple, rows):
            owner, slot = _owner_in(row), int(row[-1])
            start = day.start + slot * day.slot_length
            changes.append(SlotChange(owner, slot, list(map(int, _demand(row))), _late_demand(row)))
            held.append(HeldChange(owner, start, list(map(int, _billed(row))), _late_billed(row)))
            for name, count in zip(_ENDS, _ends(row), strict=True):
                ended[owner][name] += int(count)
        for owner, charges in bill.add_span(*span, held):
            ledger.charge(owner, charges)
    ledger.add_day(day, changes)
    for owner, counts in ended.items():
        ledger.count(owner, counts)


def _waits_in(rows: Sequence[_Row]) -> list[Waits]:
    counts: dict[str, dict[float, int]] = {name: defaultdict(int) for name in CLASSES}
    for classes, waited, jobs in rows:
        for name in classes.split():
            counts[name][NEVER_STARTED if waited is None else seconds(waited)] += jobs
    return [
        Waits(
            name, spread_of(each), spread_of({w: n for w, n in each.items() if w != NEVER_STARTED})
        )
        for name, each in counts.items()
    ]
