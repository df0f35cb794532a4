"""The routes that give figures for a period: the report, and what jobs really used."""

import math

from litestar import get
from litestar.params import FromQuery
from msgspec.structs import replace

from tenure.projections.accounting.standings import samples_since_last_step
from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.accounting.utilization import UsageTotals
from tenure.projections.sql.reports import Reporter, first_decision_time, has_existed
from tenure.projections.sql.store.usage import UsageHistory
from tenure.schemas.config.cluster import ROOT, is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.reports import (
    LONGEST_PERIOD,
    MAX_POINTS,
    MAX_POINTS_IN_ALL,
    Grouping,
    Report,
    Scope,
    UsageView,
)
from tenure.schemas.units import DAY, HOUR, SECOND, Millis, format_duration
from tenure.schemas.usage import DEFAULT_USAGE_DAYS, USAGE_DAYS_KEPT
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action
from tenure.services.api.backend import Backend
from tenure.services.api.request import ApiRequest


@get("/report", action=Action.LOOK)
async def get_report(
    request: ApiRequest,
    since: FromQuery[float | None] = None,
    until: FromQuery[float | None] = None,
    pool: FromQuery[str | None] = None,
    budget: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    by: FromQuery[Grouping] = Grouping.BUDGET,
    then_by: FromQuery[Grouping | None] = None,
    interval: FromQuery[float | None] = None,
    current_prices: FromQuery[bool] = False,
) -> Report:
    """Report availability, occupancy, impact, utilization and cost between two Unix times.

    By default the period is the policy's window, ending now. A `budget` includes its subtree.
    Giving an `interval` in seconds adds time series. It is rounded up to a divisor of an hour, or
    to whole hours. With `then_by`, each row is a pair, such as a budget and a user. With
    `current_prices`, the whole period is charged at today's prices.
    """
    backend = request.backend
    checks.check_text("pool", pool)
    checks.check_text("budget", budget)
    if user is not None:
        checks.check_user(user)
    if then_by is by:
        raise BadInput(f"the report is by {by} twice. Name two of {', '.join(Grouping)}.")
    now = backend.follower.now()
    end = now if until is None else checks.unix_time("until", until)
    window = backend.cluster.config.policy.window
    start = min(end, now) - window if since is None else checks.unix_time("since", since)
    if start >= min(end, now):
        raise BadInput("`since` is in the future, or not before `until`. Give an earlier time.")
    spacing = checks.duration("interval", interval)
    query = ReportQuery(
        start, end, pool, budget or ROOT, user, by, spacing, then_by, current_prices
    )
    return await make_report(backend, query)


async def make_report(backend: Backend, query: ReportQuery) -> Report:
    async with backend.report_slots:
        query = replace(query, until=min(query.until, backend.follower.now()))
        # These are fixed before waiting for SQL, so that it then has every earlier sample.
        cluster, subtree = backend.cluster, query.budget
        recent = samples_since_last_step(cluster, query.until, subtree) if query.interval else ()
        # Even an old period needs all of SQL, since a job's wait in it may have ended later.
        async with backend.lookup.whole_history():
            await _check_names(backend, query)
            purposes = {budget.name: budget.purpose for budget in cluster.config.budgets}
            series = sum(is_within(name, subtree) for name in purposes)
            query = _with_aligned_interval(await _clamp_period(backend, query), series)
            return await Reporter(backend.database, query).report(purposes, recent)


async def _check_names(backend: Backend, query: ReportQuery) -> None:
    """A pool or a budget that has been removed still has a past to report on."""
    cluster, pool, budget = backend.cluster, query.pool, query.budget
    if pool is not None and not await has_existed(backend.database, "pool", pool):
        raise NotFound(f"there is no pool {pool!r}. `tenure pools` lists them.")
    is_known = not budget or budget in (each.name for each in cluster.config.budgets)
    if not (is_known or await has_existed(backend.database, "budget", budget)):
        raise NotFound(f"there is no budget {budget!r}. `tenure budgets` lists them.")


async def _clamp_period(backend: Backend, query: ReportQuery) -> ReportQuery:
    """Cut the period to the cluster's lifetime."""
    until, first_step = query.until, await first_decision_time(backend.database)
    since = min(until, max(query.since, until if first_step is None else first_step))
    if until - since > LONGEST_PERIOD:
        raise BadInput(
            f"the period is {(until - since) / DAY:,.0f} days long. "
            f"Ask for at most {LONGEST_PERIOD // DAY} days at a time."
        )
    return replace(query, since=since)


def _with_aligned_interval(query: ReportQuery, budgets: int) -> ReportQuery:
    if query.interval is None:
        return query
    interval, length = _aligned(query.interval), query.until - query.since
    most = min(MAX_POINTS, MAX_POINTS_IN_ALL // max(1, budgets))
    if length > most * interval:
        raise BadInput(
            f"an `interval` of {format_duration(interval)} gives over {most:,} points here. "
            f"Use {_aligned(math.ceil(length / most)) // SECOND:,} seconds or more."
        )
    return replace(query, interval=interval)


def _aligned(interval: Millis) -> Millis:
    """What budgets are owed is computed by the hour, so intervals must line up with hours."""
    if interval >= HOUR:
        return interval + -interval % HOUR
    return next(
        each for each in range(SECOND, HOUR + 1, SECOND) if each >= interval and not HOUR % each
    )


@get("/usage", action=Action.LOOK)
async def get_usage(
    request: ApiRequest,
    job: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    budget: FromQuery[str | None] = None,
    days: FromQuery[int] = DEFAULT_USAGE_DAYS,
) -> list[UsageView]:
    """Get what a job, a user or a budget really used, followed by its largest parts.

    With none of them named, this gives all budgets and users. Users and budgets are summed over the
    last `days` days in UTC, and a job over its whole life. An array is the sum of its tasks.
    """
    backend = request.backend
    if sum(each is not None for each in (job, user, budget)) > 1:
        raise BadInput("more than one of `job`, `user` and `budget` is given. Keep one.")
    checks.check_range("days", days, 1, USAGE_DAYS_KEPT)
    history = UsageHistory(backend.database, backend.follower.now(), days)
    if job is not None:
        selection = await backend.lookup.select(await backend.names.resolve(job, request.user.user))
        return await history.of_job(selection.first.id, len(selection.jobs))
    await backend.lookup.recent_history()  # SQL must know who owns each job.
    if user is not None:
        checks.check_user(user)
        return await history.of_user(user)
    if budget is None:
        return await history.of_everyone()
    checks.check_text("budget", budget)
    if budget and (views := await history.of_budget(budget)):  # It may have been removed since.
        return views
    if budget not in (each.name for each in backend.cluster.config.budgets):
        raise NotFound(f"there is no budget {budget!r}. `tenure budgets` lists them.")
    return [UsageTotals().view(Scope.BUDGET, budget)]
