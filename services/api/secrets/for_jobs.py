"""Finds a job's secrets: at submission, when it changes budget, and at the start of each run.

A job gets its owner's secret of that name or else, if the owner belongs to its budget, that of the
budget or of its nearest ancestor. A job that lacks one later is held, and no host is blamed.
"""

from collections.abc import Collection
from typing import NoReturn

from tenure.projections.sql.store.secrets import AsOf, Owner, Scope, budgets_above
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import is_within
from tenure.schemas.decision_json import from_json
from tenure.schemas.errors import BadInput
from tenure.schemas.events import SecretMissing
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.jobs import JobRequest
from tenure.schemas.system.run_variables import SECRETS_VARIABLE
from tenure.schemas.units import Millis
from tenure.services.api.backend import Backend
from tenure.services.policy.handlers.people import person_named


def as_of_now(backend: Backend) -> AsOf:
    return AsOf(backend.follower.step, backend.cluster.config_state.version)


async def follow_budgets(backend: Backend) -> None:
    """Call this before using budgets' secrets. It reads the history only after a change."""
    if await backend.secrets.stale_since(now := as_of_now(backend)) is not None:
        async with backend.lookup.whole_history() as history:
            changes = await history.decisions_of(("configure", "change_budget"))
        known = [from_json(each) for each in changes if each["step"] <= now.step]
        await backend.secrets.follow_budgets(known, now)


async def find_secrets(
    backend: Backend,
    user: str,
    budget: str,
    names: Collection[str],
    set_before: Millis | None = None,
) -> dict[str, str]:
    """The values of those names that a job of this user in this budget would get."""
    found = await backend.secrets.values([Owner(Scope.PERSON, user)], names, set_before)
    if (rest := set(names) - found.keys()) and await _belongs(backend, user, budget):
        await follow_budgets(backend)
        found |= await backend.secrets.values(budgets_above(budget), rest, set_before)
    return found


async def _belongs(backend: Backend, user: str, budget: str) -> bool:
    person = person_named(backend.cluster, user)
    is_listed = any(is_within(budget, each) for each in (*person.budgets, *person.manages))
    return is_listed or user in await backend.administrators()


async def require_secrets(backend: Backend, request: JobRequest, budget: str) -> None:
    if not (names := request.command and request.command.secrets):
        return
    found = await find_secrets(backend, request.user, budget, names)
    if missing := [name for name in names if name not in found]:
        raise BadInput(
            f"{request.user} has no secret {missing[0]}, and gets none from the budget {budget}. "
            f"Set it with `tenure secret set {missing[0]}`, or see `tenure secret list`."
        )


async def secret_variables(backend: Backend, job: Job) -> dict[str, str]:
    """The variables for a run that is about to be launched."""
    if not (names := job.request.command and job.request.command.secrets):
        return {}
    found = await find_secrets(backend, job.request.user, job.budget, names)
    if found.keys() != set(names):
        await backend.follower.sync()  # Another API may know of a move of its budget.
        found = await find_secrets(backend, job.request.user, job.budget, names)
    if missing := [name for name in names if name not in found]:
        await withdraw_run(backend, job, missing[0])
    return found | {SECRETS_VARIABLE: ",".join(found)}


async def withdraw_run(backend: Backend, job: Job, lacking: str = "") -> NoReturn:
    """Have the job held. Its agent asks again for the launch until it hears of that."""
    if job.run and job.run.notice is None:
        await backend.writer.send(SecretMissing(job.id, job.runs, lacking))
    raise NotFound(f"job {job.id} is being held. Fetch the assignment again.")
