"""What jobs, users and budgets really use."""

from litestar import get
from litestar.params import FromQuery

from tenure.projections.folds.utilization import Totals
from tenure.projections.sql.usage_history import UsageHistory
from tenure.schemas.errors import BadInput
from tenure.schemas.usage import DAYS_KEPT, DEFAULT_DAYS, Scope, UsageView
from tenure.services.api import checks
from tenure.services.api.call import Call
from tenure.services.api.errors import NotFound
from tenure.services.api.rights import Action


@get("/usage", action=Action.LOOK)
async def get_usage(
    request: Call,
    job: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    budget: FromQuery[str | None] = None,
    days: FromQuery[int] = DEFAULT_DAYS,
) -> list[UsageView]:
    """The job, user or budget that is named, then its largest parts. Else all budgets and users.

    Users and budgets are summed over the last `days` days of UTC, and a job over its whole life.
    An array is the sum of its tasks.
    """
    backend = request.backend
    if sum(each is not None for each in (job, user, budget)) > 1:
        raise BadInput("more than one of `job`, `user` and `budget` is given. Keep one.")
    checks.check_range("days", days, 1, DAYS_KEPT)
    history = UsageHistory(backend.database, backend.follower.now(), days)
    if job is not None:
        named = await backend.lookup.named(job)
        return await history.of_job(named.first.id, len(named.jobs))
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
    return [Totals().view(Scope.BUDGET, budget)]
