"""The four metrics, for any period, pool, budget and user."""

from litestar import Router, get
from litestar.params import FromQuery

from tenure.schemas.errors import Unavailable
from tenure.schemas.report import Grouping, Report
from tenure.services.api.call import Call
from tenure.services.api.rights import Action


@get("/report", action=Action.LOOK)
async def get_report(
    request: Call,
    since: FromQuery[float | None] = None,
    until: FromQuery[float | None] = None,
    pool: FromQuery[str | None] = None,
    budget: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    by: FromQuery[Grouping] = Grouping.BUDGET,
    step: FromQuery[float | None] = None,
) -> Report:
    """Availability, occupancy, impact and utilization between two Unix times.

    By default the period is the policy's window, up to now. A `budget` stands for its subtree.
    With a `step` in seconds there are series too. It is rounded up to divide an hour, or to hours.
    """
    raise Unavailable("reports are not made yet.")


router = Router("/", route_handlers=[get_report], tags=["cluster"])
