"""Totals of usage by job, user and budget. `RollUps` adds samples, and `UsageHistory` reads.

The number of each agent's last sample is stored in the transaction that adds it, and decides which
samples are new. So records may repeat, and several processors may run at once.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Column, ColumnElement, Row, Select, Table, delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.accounting.entries import Owner
from tenure.projections.accounting.utilization import UsageTotals, totals_of
from tenure.projections.sql.database import Database, upsert
from tenure.projections.sql.history import in_batches, in_subtree
from tenure.projections.sql.tables import (
    daily_usage,
    hourly_load,
    job_usage,
    jobs,
    unowned_usage,
    usage_position,
    usage_series,
)
from tenure.schemas.config.cluster import ROOT, is_within, parent_of
from tenure.schemas.http.reports import LONGEST_PERIOD, Scope, UsageView
from tenure.schemas.units import DAY, HOUR, Millis
from tenure.schemas.usage import USAGE_DAYS_KEPT, UsageSampled

LOCK = "usage"
JOBS_KEPT = 100_000
SERIES_KEPT_FOR = 7 * DAY  # far longer than an agent goes on resending a sample
UNOWNED_KEPT_FOR = DAY
JOBS_LISTED = 20

_NOW_OWNED = select(unowned_usage, jobs.c.user, jobs.c.budget, jobs.c.pool).join(
    jobs, jobs.c.id == unowned_usage.c.job
)


class RollUps:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def next_offset(self, log: str) -> int:
        """Where to resume reading. Its advance also shows that a processor is alive."""
        query = select(usage_position.c.offset).where(usage_position.c.log == log)
        return next((row.offset + 1 for row in await self._database.read(query)), 0)

    async def save_offset(self, log: str, offset: int) -> None:
        async with self._database.write(LOCK) as transaction:
            await upsert(transaction, usage_position, [{"log": log, "offset": offset}])

    async def add(
        self, samples: Sequence[UsageSampled], log: str, offset: int, now: Millis
    ) -> None:
        async with self._database.write(LOCK) as transaction:
            by_job: dict[int, UsageTotals] = defaultdict(UsageTotals)
            for sample in await _take_new(transaction, samples, now):
                for run in sample.runs:
                    by_job[run.job] += totals_of(run)
            await _add(transaction, job_usage.c.job, by_job, seen=now)
            await _add(transaction, unowned_usage.c.job, by_job, seen=now)
            await _add_to_owners(transaction, now)
            await upsert(transaction, usage_position, [{"log": log, "offset": offset}])

    async def find_owners(self, now: Millis) -> bool:
        """Credit usage that arrived before its job's row. Return whether any still waits."""
        if await self._database.read(_NOW_OWNED.limit(1)):
            async with self._database.write(LOCK) as transaction:
                await _add_to_owners(transaction, now)
        return bool(await self._database.read(select(unowned_usage.c.job).limit(1)))

    async def expire(self, now: Millis) -> None:
        newest_first = select(job_usage.c.job).order_by(
            job_usage.c.seen.desc(), job_usage.c.job.desc()
        )
        expired: Sequence[tuple[Table, Any]] = (
            (job_usage, job_usage.c.seen < now - USAGE_DAYS_KEPT * DAY),
            (job_usage, job_usage.c.job.in_(newest_first.offset(JOBS_KEPT))),
            (daily_usage, daily_usage.c.day <= now // DAY - USAGE_DAYS_KEPT),
            (hourly_load, hourly_load.c.hour < (now - LONGEST_PERIOD) // HOUR),
            (unowned_usage, unowned_usage.c.seen < now - UNOWNED_KEPT_FOR),
            (usage_series, usage_series.c.seen < now - SERIES_KEPT_FOR),
        )
        async with self._database.write(LOCK) as transaction:
            for table, condition in expired:
                await transaction.execute(delete(table).where(condition))


def totals_in(row: Any) -> UsageTotals:
    return UsageTotals(*(getattr(row, name) for name in UsageTotals.__struct_fields__))


async def _take_new(
    transaction: AsyncConnection, samples: Sequence[UsageSampled], now: Millis
) -> list[UsageSampled]:
    names = {sample.series for sample in samples}
    rows = await _among(transaction, select(usage_series), usage_series.c.series, names)
    last = {(row.series, row.host): row.number for row in rows}
    new = []
    for sample in samples:
        if sample.number > last.get((sample.series, sample.host), 0):
            last[sample.series, sample.host] = sample.number
            new.append(sample)
    marks = [
        {"series": series, "host": host, "number": last[series, host], "seen": now}
        for series, host in {(sample.series, sample.host) for sample in new}
    ]
    await upsert(transaction, usage_series, marks)
    return new


async def _add_to_owners(transaction: AsyncConnection, now: Millis) -> None:
    """Credit users and budgets. A job with no row yet, as in a rebuild, is left for later."""
    rows = (await transaction.execute(_NOW_OWNED)).all()
    for scope in (Scope.USER, Scope.BUDGET):
        by_name: dict[str, UsageTotals] = defaultdict(UsageTotals)
        for row in rows:
            by_name[getattr(row, scope)] += totals_in(row)
        await _add(transaction, daily_usage.c.name, by_name, scope=scope.value, day=now // DAY)
    await _add_load(transaction, rows, now // HOUR)
    for batch in in_batches([row.job for row in rows]):
        await transaction.execute(delete(unowned_usage).where(unowned_usage.c.job.in_(batch)))


async def _add_load(transaction: AsyncConnection, rows: Sequence[Row[Any]], hour: int) -> None:
    by_owner: dict[Owner, UsageTotals] = defaultdict(UsageTotals)
    for row in rows:
        if row.measured:
            by_owner[Owner(row.pool, row.budget, row.user)] += totals_in(row)
    if not by_owner:
        return
    for row in await transaction.execute(select(hourly_load).where(hourly_load.c.hour == hour)):
        if (owner := Owner(row.pool, row.budget, row.user)) in by_owner:
            by_owner[owner] += UsageTotals(measured=row.measured, load=row.load)
    sums = [
        owner._asdict() | {"hour": hour, "measured": totals.measured, "load": totals.load}
        for owner, totals in by_owner.items()
    ]
    await upsert(transaction, hourly_load, sums)


async def _add(
    transaction: AsyncConnection, key: Column[Any], more: Mapping[Any, UsageTotals], **shared: Any
) -> None:
    """Add `more` to the rows with those keys. `shared` has the other columns, keys included."""
    table = key.table
    rest_of_key = (each == shared[each.name] for each in table.primary_key if each is not key)
    found = await _among(transaction, select(table).where(*rest_of_key), key, more)
    before = {getattr(row, key.name): totals_in(row) for row in found}
    rows = [
        {key.name: name} | shared | asdict(before.get(name, UsageTotals()) + totals)
        for name, totals in more.items()
    ]
    await upsert(transaction, table, rows)


async def _among(
    transaction: AsyncConnection, query: Select[Any], key: Column[Any], wanted: Collection[Any]
) -> list[Row[Any]]:
    rows: list[Row[Any]] = []
    for batch in in_batches(wanted):
        rows += await transaction.execute(query.where(key.in_(batch)))
    return rows


class UsageHistory:
    """Usage over the last `days` days of UTC, today included. A job's covers its whole life."""

    def __init__(self, database: Database, now: Millis, days: int) -> None:
        self._database = database
        self._first_day = now // DAY - days + 1

    async def of_job(self, job: int, tasks: int = 1) -> list[UsageView]:
        query = select(job_usage).where(job_usage.c.job.between(job, job + tasks - 1))
        rows = await self._database.read(query)
        return [sum(map(totals_in, rows), UsageTotals()).view(Scope.JOB, str(job))]

    async def of_user(self, user: str) -> list[UsageView]:
        totals = (await self._by_name(Scope.USER, daily_usage.c.name == user))[user]
        return [totals.view(Scope.USER, user), *await self._largest_jobs(jobs.c.user == user)]

    async def of_budget(self, budget: str) -> list[UsageView]:
        views = [view for view in await self._budgets() if is_within(view.name, budget)]
        return views and [*views, *await self._largest_jobs(in_subtree(budget))]

    async def of_everyone(self) -> list[UsageView]:
        users = sorted((await self._by_name(Scope.USER)).items(), key=lambda u: (-u[1].held, u[0]))
        return [*await self._budgets(), *(totals.view(Scope.USER, name) for name, totals in users)]

    async def _budgets(self) -> list[UsageView]:
        """In tree order. Each budget includes its subtree."""
        tree: dict[str, UsageTotals] = defaultdict(UsageTotals)
        for name, totals in (await self._by_name(Scope.BUDGET)).items():
            while name != ROOT:
                tree[name] += totals
                name = parent_of(name)
        names = sorted(tree, key=lambda name: name.split("/"))
        return [tree[name].view(Scope.BUDGET, name) for name in names]

    async def _by_name(
        self, scope: Scope, *conditions: ColumnElement[bool]
    ) -> dict[str, UsageTotals]:
        query = select(daily_usage).where(
            daily_usage.c.scope == scope.value, daily_usage.c.day >= self._first_day, *conditions
        )
        found: dict[str, UsageTotals] = defaultdict(UsageTotals)
        for row in await self._database.read(query):
            found[row.name] += totals_in(row)
        return found

    async def _largest_jobs(self, whose: ColumnElement[bool]) -> list[UsageView]:
        query = (
            select(job_usage)
            .join(jobs, jobs.c.id == job_usage.c.job)
            .where(whose, job_usage.c.seen >= self._first_day * DAY)
            .order_by(job_usage.c.held.desc(), job_usage.c.cpu_time.desc(), job_usage.c.job)
        )
        rows = await self._database.read(query.limit(JOBS_LISTED))
        return [totals_in(row).view(Scope.JOB, str(row.job)) for row in rows]
