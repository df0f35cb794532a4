"""The first page, with its metrics and its latest decisions."""

from litestar import MediaType, get
from litestar.params import FromQuery

from tenure.projections.metrics.books import Question
from tenure.projections.sql.reports import first_time
from tenure.schemas.config import ROOT
from tenure.schemas.report import Grouping, Report
from tenure.schemas.units import SECOND, Millis, parse_duration
from tenure.services.api.call import Call
from tenure.services.api.checks import check_text
from tenure.services.api.host_views import pool_views
from tenure.services.api.pages.scene import present
from tenure.services.web import charts, queue
from tenure.services.web.teams import Teams

POINTS = 168  # of a chart: an hour each, in a week
NEWSWORTHY = ("place", "preempt", "reserve", "drain", "undrain", "lose_host", "repair", "condemn")
DECISIONS_SHOWN = 10


@get("/overview", media_type=MediaType.HTML)
async def overview_page(
    request: Call, period: FromQuery[str] = "", pool: FromQuery[str] = ""
) -> str:
    scene = present(request)
    jobs = queue.page_of(scene.cluster, queue.Filter(pool=pool), queue.Show.LIVE, 1)
    pools = pool_views(scene.cluster, scene.now)
    return scene.render("overview", period=period, pool=pool, pools=pools, counts=jobs.counts)


@get("/metrics", media_type=MediaType.HTML)
async def metrics_part(
    request: Call, period: FromQuery[str] = "", pool: FromQuery[str] = ""
) -> str:
    check_text("pool", pool)
    config = request.backend.cluster.config
    length = parse_duration(period) if period else config.policy.window
    report = await report_on_last(request, length, pool or None)
    assert report.series is not None
    held = charts.held_by_team(report.series, Teams(config))
    supply = charts.supply(report.series)
    return present(request).render("metrics", report=report, supply=supply, held=held)


@get("/decisions", media_type=MediaType.HTML)
async def decisions_part(request: Call) -> str:
    history = await request.backend.lookup.history()
    decisions = await history.latest_decisions(DECISIONS_SHOWN, types=NEWSWORTHY)
    return present(request).render("decisions", decisions=decisions)


async def report_on_last(
    request: Call, length: Millis, pool: str | None = None, budget: str = ROOT
) -> Report:
    """A young cluster's series are spread over its life, and not over the whole period."""
    backend = request.backend
    now, birth = backend.follower.now(), await first_time(backend.database)
    length = max(SECOND, min(length, now - (birth or 0)))
    interval = max(SECOND, length // POINTS)
    question = Question(now - length, now, pool, budget, None, Grouping.BUDGET, interval)
    return await backend.reports.answer(question)
