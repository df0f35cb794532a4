"""The four metrics, for any period, pool, budget and user."""

import math

from litestar import Router, get
from litestar.params import FromQuery
from msgspec.structs import replace

from tenure.projections.accounting.standings import samples_since_last_step
from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.accounting.utilization import UsageTotals
from tenure.projections.sql.reports import Reporter, first_decision_time, has_existed
from tenure.projections.sql.store.usage import UsageHistory
from tenure.schemas.config.cluster import ROOT, is_within
from tenure.schemas.errors import BadInput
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
from tenure.services.api.errors import NotFound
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
    interval: FromQuery[float | None] = None,
) -> Report:
    """Availability, occupancy, impact and utilization between two Unix times.

    By default the period is the policy's window, up to now. A `budget` stands for its subtree.
    With an `interval` in seconds there are series too. It is rounded up to divide an hour, or to
    whole hours.
    """
    backend = request.backend
    checks.check_text("pool", pool)
    checks.check_text("budget", budget)
    if user is not None:
        checks.check_user(user)
    now = backend.follower.now()
    end = now if until is None else checks.unix_time("until", until)
    window = backend.cluster.config.policy.window
    start = min(end, now) - window if since is None else checks.unix_time("since", since)
    if start >= min(end, now):
        raise BadInput("`since` is not before `until`, or is yet to come. Give an earlier one.")
    spacing = checks.duration("interval", interval)
    question = ReportQuery(start, end, pool, budget or ROOT, user, by, spacing)
    return await make_report(backend, question)


async def make_report(backend: Backend, question: ReportQuery) -> Report:
    async with backend.report_slots:
        question = replace(question, until=min(question.until, backend.follower.now()))
        # These are taken before the wait, so that SQL then has every earlier sample.
        recent = (
            samples_since_last_step(backend.cluster, question.until) if question.interval else []
        )
        # Even an old period needs all of SQL, since a wait may have ended after it.
        await backend.lookup.history()
        await _check_names(backend, question)
        budgets = backend.cluster.config.budgets
        drawn = sum(is_within(budget.name, question.budget) for budget in budgets)
        question = _with_even_interval(await _as_lived(backend, question), drawn)
        purposes = {budget.name: budget.purpose for budget in budgets}
        return await Reporter(backend.database, question).report(purposes, recent)


async def _check_names(backend: Backend, question: ReportQuery) -> None:
    """One that is gone still has a past."""
    cluster, pool, budget = backend.cluster, question.pool, question.budget
    if pool is not None and not await has_existed(backend.database, "pool", pool):
        raise NotFound(f"there is no pool {pool!r}. `tenure pools` lists them.")
    is_known = not budget or budget in (each.name for each in cluster.config.budgets)
    if not (is_known or await has_existed(backend.database, "budget", budget)):
        raise NotFound(f"there is no budget {budget!r}. `tenure budgets` lists them.")


async def _as_lived(backend: Backend, question: ReportQuery) -> ReportQuery:
    until, born = question.until, await first_decision_time(backend.database)
    since = min(until, max(question.since, until if born is None else born))
    if until - since > LONGEST_PERIOD:
        raise BadInput(
            f"the period is {(until - since) / DAY:,.0f} days long. "
            f"Ask for at most {LONGEST_PERIOD // DAY} days at a time."
        )
    return replace(question, since=since)


def _with_even_interval(question: ReportQuery, budgets: int) -> ReportQuery:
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


@get("/usage", action=Action.LOOK)
async def get_usage(
    request: ApiRequest,
    job: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    budget: FromQuery[str | None] = None,
    days: FromQuery[int] = DEFAULT_USAGE_DAYS,
) -> list[UsageView]:
    """The job, user or budget that is named, then its largest parts. Else all budgets and users.

    Users and budgets are summed over the last `days` days of UTC, and a job over its whole life.
    An array is the sum of its tasks.
    """
    backend = request.backend
    if sum(each is not None for each in (job, user, budget)) > 1:
        raise BadInput("more than one of `job`, `user` and `budget` is given. Keep one.")
    checks.check_range("days", days, 1, USAGE_DAYS_KEPT)
    history = UsageHistory(backend.database, backend.follower.now(), days)
    if job is not None:
        named = await backend.lookup.named(job)
        return await history.of_job(named.first.id, len(named.jobs))
    await backend.lookup.recent_history()  # SQL says whose each job is.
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


router = Router("/", route_handlers=[get_report, get_usage], tags=["monitoring"])
