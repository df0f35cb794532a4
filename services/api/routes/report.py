"""The four metrics, for any period, pool, budget and user."""

from litestar import Router, get
from litestar.params import FromQuery

from tenure.projections.metrics.books import Question
from tenure.schemas.config import ROOT
from tenure.schemas.errors import BadInput
from tenure.schemas.report import Grouping, Report
from tenure.services.api import checks
from tenure.services.api.call import Call
from tenure.services.api.rights import Action
from tenure.services.api.routes.usage import get_usage


@get("/report", action=Action.LOOK)
async def get_report(
    request: Call,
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
    question = Question(start, end, pool, budget or ROOT, user, by, spacing)
    return await backend.reports.answer(question)


router = Router("/", route_handlers=[get_report, get_usage], tags=["cluster"])
