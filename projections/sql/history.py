"""Queries about past jobs, runs and decisions, answered from the projections."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from os.path import commonprefix
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, case, func, select, tuple_

from tenure.projections.accounting.flow_balance import JobProgress
from tenure.projections.runs import LateOutput, RunSummary
from tenure.projections.sql.database import Database
from tenure.projections.sql.rows import ended_job_from, json_text, request_from, run_from
from tenure.projections.sql.tables import decisions, jobs, late_output, runs
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobState
from tenure.schemas.units import NEVER, Millis

IDS_PER_QUERY = 5000  # Both databases limit a statement's parameters.

_HOST = re.compile(r'"host":"([^"]*)"')  # in the JSON of a run's members


class JobFilter(Frozen, frozen=True):
    """`budget` includes its subtree, `name` is a pattern, and `since` is the earliest end."""

    ended_too: bool = True
    user: str | None = None
    budget: str = ROOT
    states: frozenset[JobState] = frozenset()
    pool: str | None = None
    name: str | None = None
    host: str | None = None
    array: int | None = None
    since: Millis = 0


def in_subtree(budget: str, column: ColumnElement[str] = jobs.c.budget) -> ColumnElement[bool]:
    """Matches a budget and its descendants. It avoids LIKE, which ignores case on SQLite."""
    below = func.substr(column, 1, len(budget) + 1, type_=column.type)
    return (column == budget) | (below == f"{budget}/")


def in_batches(keys: Collection[Any]) -> list[list[Any]]:
    listed = list(keys)
    return [listed[at : at + IDS_PER_QUERY] for at in range(0, len(listed), IDS_PER_QUERY)]


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def ended_jobs(
        self, ids: range, wanted: JobFilter, limit: int | None = None
    ) -> list[Job]:
        """In order of id. The caller must apply the filter's `name` and `host`."""
        conditions: list[ColumnElement[bool]] = [jobs.c.id >= ids.start, jobs.c.id < ids.stop]
        exact = {"user": wanted.user, "pool": wanted.pool, "array": wanted.array}
        conditions += (jobs.c[name] == value for name, value in exact.items() if value is not None)
        if wanted.budget != ROOT:
            conditions.append(in_subtree(wanted.budget))
        if wanted.states:
            conditions.append(jobs.c.state.in_([state.value for state in wanted.states]))
        return await self._ended(*conditions, jobs.c.ended >= wanted.since, limit=limit)

    async def jobs_that_ran_on(self, hosts: set[str]) -> set[int]:
        """LIKE only narrows the search, to the start that all these names share."""
        start = f'"host":"{commonprefix(list(hosts))}'  # noqa: RUF071
        likely = runs.c.members.contains(start, autoescape=True)
        found = await self._database.read(select(runs.c.job, runs.c.members).where(likely))
        return {row.job for row in found if not hosts.isdisjoint(_HOST.findall(row.members))}

    async def late_output(self, first: int, last: int) -> list[LateOutput]:
        query = select(late_output).where(late_output.c.job.between(first, last))
        return [LateOutput(**row._asdict()) for row in await self._database.read(query)]

    async def ended_jobs_with_keys(self, user: str, keys: Collection[str]) -> list[Job]:
        return await self._ended(jobs.c.user == user, jobs.c.key.in_(keys))

    async def ended_with_name(self, user: str, name: str, ids: range) -> list[int]:
        """Their ids, highest first, with one task for each array. The caller must check the name.

        The request is searched as text, so a device of that name matches too.
        """
        has_name = func.replace(jobs.c.request, f'"name":{json_text(name)}', "") != jobs.c.request
        last = func.max(jobs.c.id).label("id")
        query = (
            select(last)
            .where(jobs.c.user == user, jobs.c.id.between(ids.start, ids.stop - 1))
            .where(jobs.c.ended.is_not(None), has_name)
            .group_by(func.coalesce(jobs.c.array, jobs.c.id))
        )
        return [row.id for row in await self._database.read(query.order_by(last.desc()))]

    async def ended_runs(self, job: int) -> list[RunSummary]:
        query = select(runs).where(runs.c.job == job, runs.c.end.is_not(None))
        return [run_from(row) for row in await self._database.read(query)]

    async def last_runs(self, numbers: Mapping[int, int]) -> dict[int, RunSummary]:
        """By job, the run of that number, if SQL has its end. An earlier run never stands in."""
        query = select(runs).where(runs.c.job.in_(numbers), runs.c.end.is_not(None))
        found = await self._database.read(query)
        return {row.job: run_from(row) for row in found if row.run == numbers[row.job]}

    async def decisions_after(
        self,
        step: int,
        index: int,
        job: int | None,
        limit: int,
        *,
        since: Millis | None = None,
        types: Collection[str] = (),
    ) -> list[dict[str, Any]]:
        if since is not None:
            if (first := await self._first_step_since(since)) is None:
                return []
            step, index = max((step, index), (first, -1))
        order = decisions.c.step, decisions.c["index"]
        query = select(decisions.c.body).where(tuple_(*order) > (step, index))
        if job is not None:
            query = query.where(decisions.c.job == job)
        if types:
            query = query.where(decisions.c.type.in_(types))
        found = await self._database.read(query.order_by(*order).limit(limit))
        return [msgspec.json.decode(row.body) for row in found]

    async def _first_step_since(self, time: Millis) -> int | None:
        query = select(decisions.c.step).where(decisions.c.time >= time)
        found = await self._database.read(
            query.order_by(decisions.c.time, decisions.c.step).limit(1)
        )
        return found[0].step if found else None

    async def decisions_between(
        self, since: Millis, until: Millis, type: str
    ) -> list[dict[str, Any]]:
        first, last = await self._first_step_since(since), await self._first_step_since(until)
        steps = range(first, last or NEVER) if first else None
        return await self.decisions_in(steps, [type]) if steps else []

    async def decisions_of(self, types: Collection[str]) -> list[dict[str, Any]]:
        query = select(decisions.c.body).where(decisions.c.type.in_(types))
        found = await self._database.read(query.order_by(decisions.c.step, decisions.c["index"]))
        return [msgspec.json.decode(row.body) for row in found]

    async def decisions_in(self, steps: range, types: Collection[str]) -> list[dict[str, Any]]:
        wanted = decisions.c.step.between(steps[0], steps[-1]), decisions.c.type.in_(types)
        query = select(decisions.c.body).where(*wanted)
        found = await self._database.read(query.order_by(decisions.c.step, decisions.c["index"]))
        return [msgspec.json.decode(row.body) for row in found]

    async def latest_decisions(
        self, limit: int, *, job: int | None = None, types: Collection[str] = ()
    ) -> list[dict[str, Any]]:
        """The decisions about a job, or of the given types, newest first."""
        newest_first = decisions.c.step.desc(), decisions.c["index"].desc()
        query = select(decisions.c.body).order_by(*newest_first).limit(limit)
        # A query for each type reads a few rows of an index, where one query would sort them all.
        wanted = [decisions.c.type == each for each in types] or [decisions.c.job == job]
        rows = [row for each in wanted for row in await self._database.read(query.where(each))]
        found = [msgspec.json.decode(row.body) for row in rows]
        return sorted(found, key=lambda each: (each["step"], each["index"]), reverse=True)[:limit]

    async def _ended(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Job]:
        query = select(jobs).where(jobs.c.ended.is_not(None), *conditions)
        found = await self._database.read(query.order_by(jobs.c.id).limit(limit))
        firsts = {}
        for arrays in in_batches({row.array for row in found} - {None}):
            wanted = jobs.c.id.in_(arrays)
            rows = await self._database.read(select(jobs.c.id, jobs.c.request).where(wanted))
            firsts.update({row.id: request_from(row) for row in rows})
        return [ended_job_from(row, firsts.get(row.array)) for row in found]


async def progress_of_ended_jobs(database: Database, since: Millis) -> Counter[JobProgress]:
    """Budgeted GPU jobs, counted in groups. Those that ran are alike, so the rows are few."""
    waited = case((jobs.c.runs == 0, jobs.c.ended - jobs.c.submitted)).label("waited")
    ended = (
        select(jobs.c.gpus, jobs.c.budget, waited)
        .where(jobs.c.ended >= since, jobs.c.min_runtime > 0, jobs.c.gpus > 0)
        .subquery()
    )
    progress = Counter[JobProgress]()
    for row in await database.read(select(*ended.c, func.count().label("jobs")).group_by(*ended.c)):
        withdrawn = row.waited is not None
        progress[JobProgress(row.gpus, row.budget, row.waited or 0, withdrawn=withdrawn)] = row.jobs
    return progress


async def runtime_of_live_jobs(database: Database) -> dict[int, Millis]:
    """For each live job with runs that have ended, their total length."""
    query = (
        select(runs.c.job, func.sum(runs.c.end - runs.c.start).label("length"))
        .join(jobs, jobs.c.id == runs.c.job)
        .where(jobs.c.ended.is_(None), runs.c.end.is_not(None))
        .group_by(runs.c.job)
    )
    return {row.job: int(row.length) for row in await database.read(query)}
