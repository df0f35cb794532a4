"""The routes that list and change budgets, apply a configuration file, and seed past usage."""

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec.structs import replace

from tenure.projections.accounting.standings import has_gpus
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.pool import Unit
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.config.reading import parse_cluster_file
from tenure.schemas.config.writing import config_text
from tenure.schemas.decisions import Refuse
from tenure.schemas.errors import BadInput
from tenure.schemas.events import ConfigChanged, PeopleChanged, UsageSeeded
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.http.budgets import (
    MAX_SEEDED_HOURS,
    MAX_SEEDED_USES,
    ApplyRequest,
    BudgetView,
    ChangeRequest,
    ChangeResult,
    ConfigView,
    EditView,
    PastChange,
    PlannedChange,
    SeedRequest,
    SeedResult,
)
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import seconds
from tenure.schemas.usage import PastUse
from tenure.services.api.auth.roles import Action
from tenure.services.api.budgets import history as budget_history
from tenure.services.api.budgets.changes import MAX_PEOPLE_AT_ONCE, BudgetEditor, change_event
from tenure.services.api.budgets.views import budget_views, no_such_pool
from tenure.services.api.checks import Whole, check_range, check_text, check_user
from tenure.services.api.request import ApiRequest
from tenure.services.policy.handlers.admission import budget_fault
from tenure.services.policy.handlers.people import person_named

MAX_GPU_SECONDS = 2**33  # In one hour.


@get("/budgets", action=Action.LOOK)
async def list_budgets(request: ApiRequest, pool: FromQuery[str | None] = None) -> list[BudgetView]:
    """List each budget's share and use over the window, in one pool or summed over all.

    A budget's figures include its subtree.
    """
    return budget_views(request.backend.cluster, request.backend.follower.now(), pool)


@post("/budgets/changes", action=Action.DELEGATE, status_code=200)
async def change_budget(request: ApiRequest, data: JSONBody[ChangeRequest]) -> ChangeResult:
    """Change a budget, now or at a planned time.

    A manager may change only their own subtree, and may not override a change planned from above.
    """
    event = change_event(data, request.user.user)
    return await (await BudgetEditor.of(request.backend, request.user)).change(event)


@get("/budgets/changes", action=Action.LOOK)
async def list_changes(request: ApiRequest, budget: FromQuery[str] = ROOT) -> list[PlannedChange]:
    """List the planned changes in a subtree that have yet to start or to end, by start time."""
    return (await BudgetEditor.of(request.backend, request.user)).planned(budget)


@post("/budgets/changes/{number:int}/call-off", action=Action.DELEGATE, status_code=200)
async def call_off_change(
    request: ApiRequest, number: FromPath[int], reason: FromQuery[str] = ""
) -> ChangeResult:
    """Cancel a planned change, or end one early."""
    check_text("reason", reason)
    return await (await BudgetEditor.of(request.backend, request.user)).call_off(number, reason)


@get("/budgets/history", action=Action.LOOK)
async def list_past_changes(
    request: ApiRequest, budget: FromQuery[str] = ROOT, limit: Whole = 200
) -> list[PastChange]:
    """List the past changes in a subtree, with their authors and reasons, newest first."""
    history = await request.backend.lookup.history()
    return (await budget_history.changes_within(history, budget))[:limit]


@get("/config", action=Action.READ_JOURNAL)
async def get_config(request: ApiRequest) -> ConfigView:
    """Get the configuration, to compare a file with. It includes commands and webhooks."""
    state = request.backend.cluster.config_state
    edits = {name: EditView(e.by, e.reason, seconds(e.time)) for name, e in state.edits.items()}
    return ConfigView(config_text(state.applied), config_text(state.lasting), state.version, edits)


@post("/config", action=Action.CONFIGURE, status_code=200)
async def apply_config(request: ApiRequest, data: JSONBody[ApplyRequest]) -> ChangeResult:
    """Replace the lasting configuration, unless it has changed since `version` was read."""
    check_text("reason", data.reason)
    check_range("version", data.version)
    config = parse_cluster_file(data.config, "`config`").config
    file = parse_cluster_file(data.file, "`file`").config
    event = ConfigChanged(config, request.user.user, data.reason, version=data.version)
    editor = await BudgetEditor.of(request.backend, request.user)
    decision, notes = await editor.send(event if file == config else replace(event, file=file))
    notes += await _clear_deleted_budgets(request, editor)
    return ChangeResult("apply the file", not isinstance(decision, Refuse), notes=notes)


async def _clear_deleted_budgets(request: ApiRequest, editor: BudgetEditor) -> tuple[str, ...]:
    """Take people out of deleted budgets, so a new budget of that name does not inherit them."""
    cluster = request.backend.cluster
    known = cluster.config_state.people
    people = tuple(new for name in known if (new := person_named(cluster, name)) != known[name])
    if not people:
        return ()
    for start in range(0, len(people), MAX_PEOPLE_AT_ONCE):
        batch = people[start : start + MAX_PEOPLE_AT_ONCE]
        await editor.send(PeopleChanged(batch, request.user.user, reason="their budgets are gone"))
    return (f"people who lost a budget: {', '.join(person.name for person in people)}.",)


@post("/budgets/seed", action=Action.SEED, status_code=200)
async def seed_usage(request: ApiRequest, data: JSONBody[SeedRequest]) -> SeedResult:
    """Import usage from before this cluster existed.

    A user who already has usage in a budget is skipped there, so it is safe to repeat.
    """
    backend = request.backend
    await backend.follower.sync()
    _check_uses(backend.cluster, data.uses)
    pool = _pool_to_seed(backend.cluster, data.pool)
    known = backend.cluster.pools[pool, Unit.GPU].ledger.users
    skipped = tuple(key for key in map(_user_key, data.uses) if key in known)
    new = tuple(use for use in data.uses if _user_key(use) not in known)
    if new:
        await backend.writer.send(UsageSeeded(pool, new, request.user.user))
    return SeedResult(pool, tuple(map(_user_key, new)), skipped)


def _check_uses(cluster: Cluster, uses: tuple[PastUse, ...]) -> None:
    if len(uses) > MAX_SEEDED_USES:
        raise BadInput(f"there are {len(uses):,} `uses`. Send at most {MAX_SEEDED_USES} at once.")
    if len(set(map(_user_key, uses))) < len(uses):
        raise BadInput("`uses` has the same budget and user twice. Add their hours into one entry.")
    for use in uses:
        check_user(use.user)
        if use.budget not in cluster.leaves:
            raise BadInput(budget_fault(cluster, use.budget[:MAX_TEXT_LENGTH]))
        if len(use.gpu_seconds) > MAX_SEEDED_HOURS:
            raise BadInput(f"`gpu_seconds` is too long. Give at most {MAX_SEEDED_HOURS:,} hours.")
        for amount in use.gpu_seconds:
            check_range("gpu_seconds", amount, most=MAX_GPU_SECONDS)


def _pool_to_seed(cluster: Cluster, name: str | None) -> str:
    if name is not None:
        if (name, Unit.GPU) not in cluster.pools:
            raise no_such_pool(cluster, name)
        return name
    names = [pool.name for pool in cluster.pools_for(gpus=1) if has_gpus(pool)]
    if len(names) > 1:
        raise BadInput(f"several pools have GPUs. Name the pool to seed: {', '.join(names)}.")
    return names[0] if names else DEFAULT_POOL


def _user_key(use: PastUse) -> tuple[str, str]:
    return use.budget, use.user
