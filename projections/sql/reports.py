"""Makes a report from the chronicle's tables.

The database does the sums, a day at a time, and a thread does the rest. So neither the memory
nor the event loop's time grows with the number of jobs.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Double, Select, Table, cast, func, literal, select

from tenure.projections.accounting.entries import Owner
from tenure.projections.accounting.gpu_time import Demand, Grid
from tenure.projections.accounting.report import ReportBuilder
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
from tenure.projections.sql.history import in_subtree
from tenure.projections.sql.tables import hourly_load, openings, shifts
from tenure.schemas.http.reports import Repairs, Report, Waits
from tenure.schemas.units import HOUR, Millis, seconds

_Row = Any  # Its columns are chosen as the query is built.
_LEVELS = Demand._fields
_ENDS = ("runs", "preemptions", "declared", "used")
_LOADS = ("measured", "load")


async def first_time(database: Database) -> Millis | None:
    """Of the cluster's first decision."""
    time: Millis | None = (await database.read(select(func.min(tables.shares.c.time))))[0][0]
    return time


async def has_known(database: Database, column: str, name: str) -> bool:
    """Whether there ever was this pool or budget."""
    query = select(tables.shares.c.step).where(tables.shares.c[column] == name)
    return bool(await database.read(query.limit(1)))


class Reporter:
    def __init__(self, database: Database, question: ReportQuery) -> None:
        self._database, self._question = database, question

    async def report(self, purposes: Mapping[str, str]) -> Report:
        books = UsageLedger(self._question, await self._supply())
        await self._open(books)
        for day in self._question.days():
            rows = await self._database.read(self._by_slot(day))
            await asyncio.to_thread(_enter_day, books, day, rows)
        await self._count_load(books)
        waits, repairs = await self._waits(), await self._repairs()
        return await asyncio.to_thread(_written, books, purposes, waits, repairs)

    async def _supply(self) -> dict[str, PoolSupply]:
        pools: dict[str, PoolSupply] = defaultdict(PoolSupply)
        for row in await self._settings(tables.supply, "pool"):
            pools[row.pool].owned.set(row.time, row.owned)
            pools[row.pool].healthy.set(row.time, row.healthy)
        for row in await self._settings(tables.shares, "pool", "budget"):
            pools[row.pool].shares[row.budget].set(row.time, row.share)
        return pools

    async def _settings(self, table: Table, *key: str) -> list[_Row]:
        """The rows in force at the period's start, and then those within it."""
        since, until, scope = self._question.since, self._question.until, self._scope(table)
        keys = [table.c[name] for name in key]
        last = select(*keys, func.max(table.c.step).label("step"))
        found = last.where(table.c.time <= since, *scope).group_by(*keys).subquery()
        earlier = select(table).where(*(table.c[each.name] == each for each in found.c))
        within = select(table).where(table.c.time > since, table.c.time < until, *scope)
        read = self._database.read
        return [*await read(earlier), *await read(within.order_by(table.c.step))]

    async def _open(self, books: UsageLedger) -> None:
        """The demand at the start is the last opening before it, and the shifts since."""
        since = self._question.since
        latest = select(func.max(openings.c.time)).where(openings.c.time <= since)
        opened = (await self._database.read(latest))[0][0] or 0
        for table, until in ((openings, opened + 1), (shifts, since)):
            within = table.c.time >= opened, table.c.time < until
            for row in await self._database.read(self._sums(table, _LEVELS, *within)):
                levels = books.levels[_owner_in(row)]
                for field, name in enumerate(_LEVELS):
                    levels[field] += int(getattr(row, name))

    def _by_slot(self, day: Grid) -> Select[Any]:
        elapsed = shifts.c.time - day.start
        into = cast(elapsed % day.grain, Double)
        slot = (elapsed // day.grain).label("slot")
        late = (func.sum(shifts.c[name] * into) for name in _LEVELS)
        within = shifts.c.time >= day.start, shifts.c.time < day.end
        sums = self._sums(shifts, (*_LEVELS, *_ENDS), *within)
        return sums.add_columns(*late, slot).group_by("slot")

    async def _count_load(self, books: UsageLedger) -> None:
        hour, question = hourly_load.c.hour, self._question
        within = hour >= question.since // HOUR, hour < -(-question.until // HOUR)
        for row in await self._database.read(self._sums(hourly_load, _LOADS, *within)):
            if (owner := _owner_in(row)) in books.accounts:  # Else it ran outside the period.
                books.count(owner, {name: int(getattr(row, name)) for name in _LOADS})

    async def _waits(self) -> list[Waits]:
        table, question = tables.waits, self._question
        within = table.c.since >= question.since, table.c.since < question.until
        whose = [table.c.user == question.user] if question.user else []
        query = select(table.c.classes, table.c.waited, func.count())
        query = query.where(*within, *self._scope(table), *whose).group_by("classes", "waited")
        return await asyncio.to_thread(_waits_in, await self._database.read(query))

    async def _repairs(self) -> Repairs:
        table, question = tables.repairs, self._question
        within = table.c.time >= question.since, table.c.time < question.until
        query = select(table.c.ending, func.count().label("hosts")).where(
            *within, *self._scope(table)
        )
        rows = await self._database.read(query.group_by("ending"))
        return Repairs(**{row.ending: row.hosts for row in rows})

    def _sums(self, table: Table, names: Sequence[str], *where: ColumnElement[bool]) -> Select[Any]:
        """By owner. What one user is owed rests on what the others in the budget ask for."""
        keys = [table.c.pool, table.c.budget]
        user = table.c.user if self._question.tells_users_apart else None
        sums = (func.sum(table.c[name]).label(name) for name in names)
        query = select(*keys, literal(ALL_USERS) if user is None else user, *sums)
        query = query.where(*where, *self._scope(table)).group_by(*keys)
        return query if user is None else query.group_by(user)

    def _scope(self, table: Table) -> list[ColumnElement[bool]]:
        pool, budget = self._question.pool, self._question.budget
        scope = [] if pool is None else [table.c.pool == pool]
        if budget and "budget" in table.c:
            scope.append(in_subtree(budget, table.c.budget))
        return scope


def _owner_in(row: _Row) -> Owner:
    return Owner(*row[:3])


def _enter_day(books: UsageLedger, day: Grid, rows: Sequence[_Row]) -> None:
    changes: list[SlotChange] = []
    ended: dict[Owner, Counter[str]] = defaultdict(Counter)
    for row in rows:
        owner, sizes, ends, late = _owner_in(row), row[3:7], row[7:11], row[11:15]
        changes.append(SlotChange(owner, int(row[15]), list(map(int, sizes)), late))
        for name, count in zip(_ENDS, ends, strict=True):
            ended[owner][name] += int(count)
    books.enter_day(day, changes)
    for owner, counts in ended.items():
        books.count(owner, counts)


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


def _written(
    books: UsageLedger, purposes: Mapping[str, str], waits: list[Waits], repairs: Repairs
) -> Report:
    question, reading = books.question, ReportBuilder(books, purposes)
    return Report(
        since=seconds(question.since),
        until=seconds(question.until),
        pool=question.pool,
        budget=question.budget or None,
        user=question.user,
        by=question.by,
        total=reading.total(),
        rows=reading.rows(),
        waits=waits,
        repairs=repairs,
        series=reading.series(question.interval) if question.interval else None,
    )
