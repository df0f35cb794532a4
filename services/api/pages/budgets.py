"""The budget tree, and one budget with the forms that change it."""

from litestar import MediaType, get
from litestar.params import FromQuery

from tenure.schemas.config import ROOT, is_within
from tenure.schemas.delegation_views import PlannedChange
from tenure.services.api import budget_history
from tenure.services.api.budget_views import budget_views
from tenure.services.api.call import Call
from tenure.services.api.delegating import Delegate
from tenure.services.api.errors import NotFound
from tenure.services.api.pages.overview import report_on_last
from tenure.services.api.pages.scene import present, scene_at
from tenure.services.web import charts
from tenure.services.web.budget_tree import rows_of, scale_of
from tenure.services.web.teams import Teams

CHANGES_SHOWN = 10


@get("/budgets", media_type=MediaType.HTML)
async def budgets_page(
    request: Call, pool: FromQuery[str | None] = None, at: FromQuery[float | None] = None
) -> str:
    planned = await _planned(request, ROOT) if at is None else []
    scene = await scene_at(request, at)
    rows = rows_of(scene.cluster.config, budget_views(scene.cluster, scene.now, pool))
    return scene.render(
        "budgets", rows=rows, scale=scale_of(rows), pools=scene.pools, pool=pool, planned=planned
    )


@get("/budget", media_type=MediaType.HTML)
async def budget_page(request: Call, name: FromQuery[str]) -> str:
    planned, scene = await _planned(request, name), present(request)
    tree = rows_of(scene.cluster.config, budget_views(scene.cluster, scene.now))
    if not (name and (rows := [row for row in tree if is_within(row.budget.name, name)])):
        raise NotFound(f"there is no budget {name[:130]!r}. It may have been moved or closed.")
    people = sorted(scene.cluster.charter.people.items())
    return scene.render(
        "budget",
        rows=rows,
        scale=scale_of(rows),
        pools=scene.pools,
        members=[who for who, person in people if name in person.budgets],
        managers=[who for who, person in people if name in person.manages],
        planned=planned,
    )


@get("/budget-use", media_type=MediaType.HTML)
async def budget_use_part(request: Call, name: FromQuery[str]) -> str:
    config = request.backend.cluster.config
    series = (await report_on_last(request, config.policy.window, budget=name)).series
    assert series is not None
    use = charts.share_against_use(series, name, Teams(config))
    return present(request).render("budget_use", use=use)


@get("/budget-history", media_type=MediaType.HTML)
async def budget_history_part(request: Call, name: FromQuery[str] = ROOT) -> str:
    history = await request.backend.lookup.history()
    own = await budget_history.changes_within(history, name)
    return present(request).render("budget_history", history=own[:CHANGES_SHOWN])


async def _planned(request: Call, budget: str) -> list[PlannedChange]:
    return (await Delegate.of(request.backend, request.user)).planned(budget)
