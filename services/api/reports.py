"""Checks what a report is asked for, and makes few at a time."""

import asyncio
import math

from msgspec.structs import replace

from tenure.projections.metrics.books import Question
from tenure.projections.sql.database import Database
from tenure.projections.sql.reports import Reporter, first_time, has_known
from tenure.schemas.config import is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.report import LONGEST_PERIOD, MAX_POINTS, MAX_POINTS_IN_ALL, Report
from tenure.schemas.units import DAY, HOUR, SECOND, Millis, format_duration
from tenure.services.api.errors import NotFound
from tenure.services.api.follower import Follower
from tenure.services.api.lookup import Lookup

AT_ONCE = 2  # Each holds a connection, and the other routes need theirs.


class Reports:
    def __init__(self, follower: Follower, lookup: Lookup, database: Database) -> None:
        self._follower, self._lookup, self._database = follower, lookup, database
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def answer(self, question: Question) -> Report:
        async with self._turns:
            await self._lookup.history(past=question.until)
            await self._check_names(question)
            budgets = self._follower.cluster.config.budgets
            drawn = sum(is_within(budget.name, question.budget) for budget in budgets)
            question = _with_even_interval(await self._as_lived(question), drawn)
            purposes = {budget.name: budget.purpose for budget in budgets}
            return await Reporter(self._database, question).report(purposes)

    async def _check_names(self, question: Question) -> None:
        """One that is gone still has a past."""
        cluster, pool, budget = self._follower.cluster, question.pool, question.budget
        if pool is not None and not await has_known(self._database, "pool", pool):
            raise NotFound(f"there is no pool {pool!r}. `tenure pools` lists them.")
        is_known = not budget or budget in (each.name for each in cluster.config.budgets)
        if not (is_known or await has_known(self._database, "budget", budget)):
            raise NotFound(f"there is no budget {budget!r}. `tenure budgets` lists them.")

    async def _as_lived(self, question: Question) -> Question:
        until = min(question.until, self._follower.now())
        born = await first_time(self._database)
        since = min(until, max(question.since, until if born is None else born))
        if until - since > LONGEST_PERIOD:
            raise BadInput(
                f"the period is {(until - since) / DAY:,.0f} days long. "
                f"Ask for at most {LONGEST_PERIOD // DAY} days at a time."
            )
        return replace(question, since=since, until=until)


def _with_even_interval(question: Question, budgets: int) -> Question:
    if question.interval is None:
        return question
    interval, length = _even(question.interval), question.until - question.since
    most = min(MAX_POINTS, MAX_POINTS_IN_ALL // max(1, budgets))
    if length > most * interval:
        raise BadInput(
            f"an `interval` of {format_duration(interval)} gives over {most:,} points here. "
            f"Use {_even(math.ceil(length / most)) // SECOND:,} seconds or more."
        )
    return replace(question, interval=interval)


def _even(interval: Millis) -> Millis:
    """What is owed is settled by the hour, so intervals must line up with hours."""
    if interval >= HOUR:
        return interval + -interval % HOUR
    return next(
        each for each in range(SECOND, HOUR + 1, SECOND) if each >= interval and not HOUR % each
    )
