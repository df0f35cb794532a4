"""What jobs, users and budgets have used, answered from the roll-ups."""

from collections import defaultdict

from sqlalchemy import ColumnElement, select

from tenure.projections.sql.database import Database
from tenure.projections.sql.history import in_subtree
from tenure.projections.sql.store.roll_ups import totals_in
from tenure.projections.sql.tables import daily_usage, job_usage, jobs
from tenure.projections.state.utilization import Totals
from tenure.schemas.config import ROOT, is_within, parent_of
from tenure.schemas.units import DAY, Millis
from tenure.schemas.usage import Scope, UsageView

JOBS_LISTED = 20


class UsageHistory:
    """Over the last `days` days of UTC, today among them. A job's row covers its whole life."""

    def __init__(self, database: Database, now: Millis, days: int) -> None:
        self._database = database
        self._first_day = now // DAY - days + 1

    async def of_job(self, job: int, tasks: int = 1) -> list[UsageView]:
        query = select(job_usage).where(job_usage.c.job.between(job, job + tasks - 1))
        rows = await self._database.read(query)
        return [sum(map(totals_in, rows), Totals()).view(Scope.JOB, str(job))]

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
        """In the order of the tree. Each counts its subtree."""
        tree: dict[str, Totals] = defaultdict(Totals)
        for name, totals in (await self._by_name(Scope.BUDGET)).items():
            while name != ROOT:
                tree[name] += totals
                name = parent_of(name)
        names = sorted(tree, key=lambda name: name.split("/"))
        return [tree[name].view(Scope.BUDGET, name) for name in names]

    async def _by_name(self, scope: Scope, *conditions: ColumnElement[bool]) -> dict[str, Totals]:
        query = select(daily_usage).where(
            daily_usage.c.scope == scope.value, daily_usage.c.day >= self._first_day, *conditions
        )
        found: dict[str, Totals] = defaultdict(Totals)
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
