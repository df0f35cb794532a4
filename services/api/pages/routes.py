"""The dashboard's pages. A `_page` is a whole view, and a `_part` is loaded later into one."""

from litestar import MediaType, Router, get
from litestar.config.compression import CompressionConfig
from litestar.middleware import DefineMiddleware
from litestar.middleware.compression import CompressionMiddleware
from litestar.params import FromQuery

from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.sql.reports import first_decision_time
from tenure.projections.sql.store.usage import UsageHistory
from tenure.schemas.config.cluster import ROOT, is_within
from tenure.schemas.http.budgets import PlannedChange
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.reports import Grouping, Report
from tenure.schemas.units import SECOND, Millis, parse_duration
from tenure.schemas.usage import DEFAULT_USAGE_DAYS
from tenure.services.api.auth.roles import Action
from tenure.services.api.budgets import history as budget_history
from tenure.services.api.budgets.changes import BudgetEditor
from tenure.services.api.budgets.views import budget_views
from tenure.services.api.checks import Wait, Whole, check_text
from tenure.services.api.hosts.views import host_view, pool_views
from tenure.services.api.jobs.failures import failure_of
from tenure.services.api.jobs.views import JobViews, current_views, job_view
from tenure.services.api.monitoring.reports import make_report
from tenure.services.api.pages.context import context_at, current_context
from tenure.services.api.replica.follower import EVERY_STEP
from tenure.services.api.request import ApiRequest, guard
from tenure.services.web import charts
from tenure.services.web.budgets import Teams, rows_of, scale_of
from tenure.services.web.host_map import by_pool_and_tier, needs_attention, tile_of
from tenure.services.web.queue import QueueFilter, QueueTab, select_page

POINTS = 168  # In a chart. For a week, that is one an hour.
OVERVIEW_DECISIONS = (
    *("place", "preempt", "reserve"),
    *("drain", "undrain", "lose_host", "repair", "condemn"),
)
DECISIONS_SHOWN = 10
JOB_DECISIONS_SHOWN = 200
CHANGES_SHOWN = 10

_GZIP = CompressionConfig("gzip", gzip_compress_level=2)


@get("/overview", media_type=MediaType.HTML)
async def overview_page(
    request: ApiRequest, period: FromQuery[str] = "", pool: FromQuery[str] = ""
) -> str:
    context = current_context(request)
    jobs = select_page(context.cluster, QueueFilter(pool=pool), QueueTab.LIVE, 1)
    pools = pool_views(context.cluster, context.now)
    return context.render("overview", period=period, pool=pool, pools=pools, counts=jobs.counts)


@get("/metrics", media_type=MediaType.HTML)
async def metrics_part(
    request: ApiRequest, period: FromQuery[str] = "", pool: FromQuery[str] = ""
) -> str:
    check_text("pool", pool)
    config = request.backend.cluster.config
    length = parse_duration(period) if period else config.policy.window
    report = await _recent_report(request, length, pool or None)
    assert report.series is not None
    held = charts.held_by_team(report.series, Teams(config))
    supply = charts.supply(report.series)
    return current_context(request).render("metrics", report=report, supply=supply, held=held)


@get("/decisions", media_type=MediaType.HTML)
async def decisions_part(request: ApiRequest) -> str:
    history = await request.backend.lookup.history()
    decisions = await history.latest_decisions(DECISIONS_SHOWN, types=OVERVIEW_DECISIONS)
    return current_context(request).render("decisions", decisions=decisions)


async def _recent_report(
    request: ApiRequest, length: Millis, pool: str | None = None, budget: str = ROOT
) -> Report:
    """Report on the last `length` of time, or on a younger cluster's whole life."""
    backend = request.backend
    now, first_step = backend.follower.now(), await first_decision_time(backend.database)
    length = max(SECOND, min(length, now - (first_step or 0)))
    interval = max(SECOND, length // POINTS)
    query = ReportQuery(now - length, now, pool, budget, None, Grouping.BUDGET, interval)
    return await make_report(backend, query)


@get("/budgets", media_type=MediaType.HTML)
async def budgets_page(
    request: ApiRequest, pool: FromQuery[str | None] = None, at: FromQuery[float | None] = None
) -> str:
    planned = await _planned(request, ROOT) if at is None else []
    context = await context_at(request, at)
    rows = rows_of(context.cluster.config, budget_views(context.cluster, context.now, pool))
    return context.render(
        "budgets", rows=rows, scale=scale_of(rows), pools=context.pools, pool=pool, planned=planned
    )


@get("/budget", media_type=MediaType.HTML)
async def budget_page(request: ApiRequest, name: FromQuery[str]) -> str:
    planned, context = await _planned(request, name), current_context(request)
    tree = rows_of(context.cluster.config, budget_views(context.cluster, context.now))
    if not (name and (rows := [row for row in tree if is_within(row.budget.name, name)])):
        raise NotFound(f"there is no budget {name[:130]!r}. It may have been moved or closed.")
    people = sorted(context.cluster.config_state.people.items())
    return context.render(
        "budget",
        rows=rows,
        scale=scale_of(rows),
        pools=context.pools,
        members=[who for who, person in people if name in person.budgets],
        managers=[who for who, person in people if name in person.manages],
        planned=planned,
    )


@get("/budget-use", media_type=MediaType.HTML)
async def budget_use_part(request: ApiRequest, name: FromQuery[str]) -> str:
    config = request.backend.cluster.config
    series = (await _recent_report(request, config.policy.window, budget=name)).series
    assert series is not None
    own, teams = next((each for each in series.budgets if each.name == name), None), Teams(config)
    gpus = own and charts.share_against_use(series, own, teams)
    standing = own and charts.standing(series, own, teams)
    return current_context(request).render("budget_use", gpus=gpus, standing=standing)


@get("/budget-history", media_type=MediaType.HTML)
async def budget_history_part(request: ApiRequest, name: FromQuery[str] = ROOT) -> str:
    history = await request.backend.lookup.history()
    own = await budget_history.changes_within(history, name)
    return current_context(request).render("budget_history", history=own[:CHANGES_SHOWN])


async def _planned(request: ApiRequest, budget: str) -> list[PlannedChange]:
    return (await BudgetEditor.of(request.backend, request.user)).planned(budget)


@get("/hosts", media_type=MediaType.HTML)
async def hosts_page(request: ApiRequest, at: FromQuery[float | None] = None) -> str:
    context = await context_at(request, at)
    cluster, now = context.cluster, context.now
    hosts = [host_view(cluster, name, now) for name in cluster.hosts]
    return context.render(
        "hosts",
        pools=pool_views(cluster, now),
        tiles=by_pool_and_tier(tile_of(cluster, host, now) for host in hosts),
        needing_attention=list(filter(needs_attention, hosts)),
    )


@get("/host", media_type=MediaType.HTML)
async def host_page(
    request: ApiRequest, name: FromQuery[str], at: FromQuery[float | None] = None
) -> str:
    context = await context_at(request, at)
    cluster, now = context.cluster, context.now
    if name not in cluster.hosts:
        raise NotFound(f"there is no host {name[:130]!r}. The map shows them all.")
    return context.render(
        "host",
        tile=tile_of(cluster, host_view(cluster, name, now), now),
        without_gpus=[job for job in cluster.running_on(name) if not job.request.gpus],
    )


@get("/queue", media_type=MediaType.HTML)
async def queue_page(
    request: ApiRequest,
    show: FromQuery[QueueTab] = QueueTab.LIVE,
    text: FromQuery[str] = "",
    user: FromQuery[str] = "",
    budget: FromQuery[str] = "",
    pool: FromQuery[str] = "",
    page: FromQuery[int] = 1,
    at: FromQuery[float | None] = None,
) -> str:
    context, wanted = await context_at(request, at), QueueFilter(text, user, budget, pool)
    chosen = select_page(context.cluster, wanted, show, page)
    views = JobViews(context.cluster, context.now)
    return context.render(
        "queue",
        show=show,
        wanted=wanted,
        page=chosen,
        jobs=[views.summary(job) for job in chosen.jobs],
        budgets=sorted(budget.name for budget in context.cluster.config.budgets),
        pools=context.pools,
    )


@get("/job", media_type=MediaType.HTML)
async def job_page(request: ApiRequest, id: FromQuery[str]) -> str:
    backend = request.backend
    selection = await backend.lookup.select(await backend.names.resolve(id, request.user.user))
    history = await backend.lookup.history()
    decisions = await history.latest_decisions(JOB_DECISIONS_SHOWN, job=selection.first.id)
    usages = UsageHistory(backend.database, backend.follower.now(), DEFAULT_USAGE_DAYS)
    usage, *_ = await usages.of_job(selection.first.id, len(selection.jobs))
    job = await job_view(backend, selection, request.user)
    return current_context(request).render(
        "job",
        job=job,
        reference=job.id if selection.is_array else job.reference,
        why=current_views(backend).why(selection.to_explain),
        failure=await failure_of(backend, selection, request.user),
        usage=usage,
        decisions=decisions,
    )


@get("/viewer", media_type=MediaType.HTML)
async def viewer_part(request: ApiRequest) -> str:
    return current_context(request).render("viewer", token=request.user)


@get("/past", media_type=MediaType.HTML)
async def past_page(request: ApiRequest) -> str:
    return current_context(request).render("past")


@get("/next-step", status_code=204)
async def wait_for_step(request: ApiRequest, after: Whole = 0, wait: Wait = 0) -> None:
    """Return once there is a step after `after`, or when the wait is over."""
    follower = request.backend.follower
    await follower.notifier.wait_until(EVERY_STEP, lambda: follower.step > after, wait)


router = Router(
    "/pages",
    route_handlers=[
        *(viewer_part, past_page, wait_for_step),
        *(overview_page, metrics_part, decisions_part),
        *(budgets_page, budget_page, budget_use_part, budget_history_part),
        *(hosts_page, host_page, queue_page, job_page),
    ],
    guards=[guard],
    opt={"action": Action.LOOK},
    middleware=[DefineMiddleware(CompressionMiddleware, config=_GZIP)],
    include_in_schema=False,
)
