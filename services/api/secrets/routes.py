"""The routes that set, list and remove secrets. None of them returns a value."""

from litestar import delete, get, post
from litestar.params import FromQuery, JSONBody

from tenure.projections.sql.store.secrets import Owner, Scope
from tenure.projections.state.jobs import Job
from tenure.schemas.causes import HeldForSecret
from tenure.schemas.config.cluster import ROOT, is_within
from tenure.schemas.events import ReleaseRequested, SecretMissing
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.secrets import SecretChange, SecretRequest, SecretView
from tenure.schemas.secrets import check_secret_value, parse_secret_name
from tenure.schemas.wording import did_you_mean
from tenure.services.api.auth.roles import Action, managed_subtrees
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden
from tenure.services.api.limits import charge_write_quota
from tenure.services.api.request import ApiRequest
from tenure.services.api.secrets.for_jobs import as_of_now, find_secrets, follow_budgets


@get("/secrets", action=Action.KEEP_SECRETS)
async def list_secrets(request: ApiRequest) -> list[SecretView]:
    """List the caller's secrets, and those of budgets that their jobs could get."""
    await follow_budgets(request.backend)
    subtrees = (*request.user.budgets, *managed_subtrees(request.user))
    return [
        each
        for each in await request.backend.secrets.listed(request.user.user)
        if (budget := each.budget) is None
        or any(is_within(budget, own) or is_within(own, budget) for own in subtrees)
    ]


@post("/secrets", action=Action.KEEP_SECRETS, status_code=200)
async def set_secret(request: ApiRequest, data: JSONBody[SecretRequest]) -> SecretChange:
    """Set or replace a secret, and release the jobs that were held for want of it."""
    backend, name, by = request.backend, parse_secret_name(data.name), request.user.user
    check_secret_value(data.value)
    as_of, owner = as_of_now(backend), await _owner(request, data.budget)
    charge_write_quota([data.value.encode()])
    await backend.secrets.put(owner, name, data.value, by, as_of)
    held = [
        job
        for job in _waiting_jobs_with(backend, name)
        if job.held and isinstance(job.why, HeldForSecret) and job.why.name == name
    ]
    events = [ReleaseRequested(job.id, by) for job in await _those(backend, held, name, True)]
    async for _ in backend.writer.send_in_batches(events):
        pass
    return SecretChange(name, data.budget, len(events))


@delete("/secrets", action=Action.KEEP_SECRETS, status_code=200)
async def remove_secret(
    request: ApiRequest, name: FromQuery[str], budget: FromQuery[str | None] = None
) -> SecretChange:
    """Remove a secret, and hold the waiting jobs that then lack it. Running jobs keep it."""
    backend, name = request.backend, parse_secret_name(name)
    owner = await _owner(request, budget)
    if not await backend.secrets.remove(owner, name):
        raise NotFound(f"{owner.name} has no secret {name}. See `tenure secret list`.")
    # Without this, each would preempt others for a run that cannot start.
    waiting = [job for job in reversed(_waiting_jobs_with(backend, name)) if not job.held]
    events = [SecretMissing(job.id, 0, name) for job in await _those(backend, waiting, name, False)]
    async for _ in backend.writer.send_in_batches(events):
        pass
    return SecretChange(name, budget, len(events))


async def _owner(request: ApiRequest, budget: str | None) -> Owner:
    if budget is None:
        return Owner(Scope.PERSON, request.user.user)
    if budget == ROOT or budget not in (known := request.backend.cluster.queue_orders):
        hint = did_you_mean(budget[:300], known) if budget else ""
        raise NotFound(f"there is no budget {budget[:300]!r}. {hint}See `tenure budgets`.")
    if not any(is_within(budget, subtree) for subtree in managed_subtrees(request.user)):
        raise Forbidden(
            f"only a manager of {budget}, or an administrator, may change its secrets. "
            "For a secret of your own, name no budget."
        )
    await follow_budgets(request.backend)
    return Owner(Scope.BUDGET, budget)


def _waiting_jobs_with(backend: Backend, name: str) -> list[Job]:
    return [
        job
        for job in backend.cluster.live.values()
        if job.run is None and job.request.command and name in job.request.command.secrets
    ]


async def _those(backend: Backend, jobs: list[Job], name: str, would_get_it: bool) -> list[Job]:
    accounts = [(job.request.user, job.budget) for job in jobs]
    gets = {each: bool(await find_secrets(backend, *each, [name])) for each in set(accounts)}
    return [job for job, each in zip(jobs, accounts, strict=True) if gets[each] == would_get_it]
