"""Questions about the past, answered from the projections."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, func, select, tuple_

from tenure.projections.folds.jobs import Job
from tenure.projections.runs import RunStory
from tenure.projections.sql.database import Database
from tenure.projections.sql.rows import ended_job_from, run_from
from tenure.projections.sql.tables import decisions, jobs, runs
from tenure.schemas.config import ROOT


def in_subtree(budget: str) -> ColumnElement[bool]:
    """Of jobs. LIKE would ignore case on SQLite."""
    below = func.substr(jobs.c.budget, 1, len(budget) + 1, type_=jobs.c.budget.type)
    return (jobs.c.budget == budget) | (below == f"{budget}/")


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def ended_job(self, id: int) -> Job | None:
        return next(iter(await self._ended(jobs.c.id == id)), None)

    async def ended_jobs(self, ids: range, user: str | None, budget: str, limit: int) -> list[Job]:
        """By rising id. `budget` stands for its whole subtree."""
        conditions: list[ColumnElement[bool]] = [jobs.c.id >= ids.start, jobs.c.id < ids.stop]
        if user is not None:
            conditions.append(jobs.c.user == user)
        if budget != ROOT:
            conditions.append(in_subtree(budget))
        return await self._ended(*conditions, limit=limit)

    async def ended_between(self, first: int, last: int) -> list[Job]:
        return await self._ended(jobs.c.id.between(first, last))

    async def ended_jobs_with_keys(self, user: str, keys: Collection[str]) -> list[Job]:
        return await self._ended(jobs.c.user == user, jobs.c.key.in_(keys))

    async def ended_runs(self, job: int) -> list[RunStory]:
        query = select(runs).where(runs.c.job == job, runs.c.end.is_not(None))
        return [run_from(row) for row in await self._database.read(query)]

    async def last_runs(self, ids: Collection[int]) -> dict[int, RunStory]:
        query = select(runs).where(runs.c.job.in_(ids)).order_by(runs.c.job, runs.c.run)
        return {row.job: run_from(row) for row in await self._database.read(query)}

    async def decisions_after(
        self, step: int, index: int, job: int | None, limit: int
    ) -> list[dict[str, Any]]:
        order = decisions.c.step, decisions.c["index"]
        query = select(decisions.c.body).where(tuple_(*order) > (step, index))
        if job is not None:
            query = query.where(decisions.c.job == job)
        found = await self._database.read(query.order_by(*order).limit(limit))
        return [msgspec.json.decode(row.body) for row in found]

    async def _ended(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Job]:
        query = select(jobs).where(jobs.c.ended.is_not(None), *conditions)
        found = await self._database.read(query.order_by(jobs.c.id).limit(limit))
        return [ended_job_from(row) for row in found]
