"""The routes that create, list and revoke tokens, and make links that sign a browser in."""

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.changes import Person
from tenure.schemas.errors import BadInput
from tenure.schemas.events import PeopleChanged
from tenure.schemas.hosts import find_host_name_fault
from tenure.schemas.http.people import Link, PersonEntry, Role, TokenRequest, TokenView
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.http.tokens import JOIN_LIFETIME
from tenure.schemas.units import seconds
from tenure.schemas.wording import first_few
from tenure.services.api.auth.authentication import UNKNOWN_TOKEN
from tenure.services.api.auth.credentials import SESSION_PREFIX
from tenure.services.api.auth.roles import (
    PERSONAL_ROLES,
    RIGHTS,
    Action,
    is_allowed,
    require_allowed,
    with_current_rights,
)
from tenure.services.api.checks import LARGEST_ID, check_lifetime, check_user
from tenure.services.api.errors import Forbidden, Unauthenticated
from tenure.services.api.request import ApiRequest
from tenure.services.api.users.people import merged_person
from tenure.services.policy.handlers.people import person_named

BUDGETS_LISTED = 20


@post("/tokens", action=Action.MAKE_TOKENS, status_code=200)
async def create_token(request: ApiRequest, data: JSONBody[TokenRequest]) -> TokenView:
    """Create a token. Its `secret` is shown only this once.

    If only one budget takes jobs, `budgets` defaults to that one. A token with the role `join`
    lasts a day, unless it is given a `lifetime`.
    """
    backend = request.backend
    check_user(data.user)
    check_lifetime(data.lifetime, data.renewable)
    if data.renewable and Action.RENEW_TOKEN not in RIGHTS[data.role]:
        raise BadInput("only a person's token is renewable in that way. Leave out `renewable`.")
    if data.role is Role.AGENT and (fault := find_host_name_fault(data.user)):
        raise BadInput(f"an agent's `user` is its host, and {fault}")
    if data.role is Role.JOIN and data.lifetime is None:
        data = replace(data, lifetime=seconds(JOIN_LIFETIME))
    is_exempt = data.role is Role.ADMIN or data.role.is_for_hosts
    if not is_exempt and await backend.identities.has_lapsed(data.user):
        raise Conflict(
            f"the sign-in provider no longer vouches for {data.user}, so a token would not work. "
            "Have them run `tenure login`, or give the token another name."
        )
    if budgets := _budgets(data, backend.cluster):
        person = _person(data, budgets, backend.cluster)
        await backend.writer.send(PeopleChanged((person,), request.user.user, reason="a new token"))
    token = await backend.tokens.create(data, request.user.user)
    await backend.token_history.record()
    return with_current_rights(token, backend.cluster)


@get("/tokens", action=Action.LIST_TOKENS)
async def list_tokens(request: ApiRequest, ended: FromQuery[bool] = False) -> list[TokenView]:
    """List the valid tokens without their secrets: everybody's, or only the caller's own.

    `ended` adds those that have expired or were revoked.
    """
    backend = request.backend
    await backend.token_history.save_uses()
    tokens = await (backend.tokens.with_ended() if ended else backend.tokens.all())
    visible = (
        each for each in tokens if is_allowed(request.user, Action.LIST_TOKENS, _owner(each))
    )
    return [with_current_rights(each, request.backend.cluster) for each in visible]


@get("/tokens/self", action=Action.IDENTIFY)
async def own_token(request: ApiRequest) -> TokenView:
    """Get the token that this request carries."""
    return request.user


@post("/tokens/self/renew", action=Action.RENEW_TOKEN, status_code=200)
async def renew_token(request: ApiRequest) -> TokenView:
    """Replace this request's token with a new one, whose `secret` is shown only this once.

    The new one ends when the old one would have, unless that was renewable.
    """
    backend, id = request.backend, request.user.id
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if not scheme or secret.strip().startswith(SESSION_PREFIX):
        raise Forbidden("a browser session may not take its token's place. Use the token.")
    if (token := await backend.tokens.renew(id)) is None:
        raise Unauthenticated(UNKNOWN_TOKEN)
    await backend.revoke([id], token.user)  # It is revoked, and its open requests end too.
    return with_current_rights(token, backend.cluster)


@delete("/tokens/{id:int}", action=Action.REVOKE_TOKENS, status_code=200)
async def revoke_token(request: ApiRequest, id: FromPath[int]) -> TokenView:
    """Revoke a token, and end its open requests: at once here, and within 5 s at other APIs."""
    token = await request.backend.tokens.with_id(id) if 0 < id <= LARGEST_ID else None
    if token is None:
        raise NotFound(f"there is no token {id}. `tenure token list` shows their ids.")
    require_allowed(request.user, Action.REVOKE_TOKENS, _owner(token))
    await request.backend.revoke([id], request.user.user)
    token = await request.backend.tokens.with_id(id) or token
    return with_current_rights(token, request.backend.cluster)


@post("/links", action=Action.LOOK, status_code=200)
async def make_link(request: ApiRequest, user: FromQuery[str | None] = None) -> Link:
    """Make a link that signs a browser in to the dashboard with this token.

    An administrator may name a `user`, and the link then uses that user's newest token.
    """
    if "authorization" not in request.headers:
        raise Forbidden("a browser session may not extend itself with a link. Use a token.")
    is_own = user in (None, request.user.user)
    token = request.user if is_own else await _newest(request, user or "")
    return await request.backend.sessions.create_link(token)


async def _newest(request: ApiRequest, user: str) -> TokenView:
    check_user(user)
    if not is_allowed(request.user, Action.MAKE_TOKENS, user):
        raise Forbidden("only an administrator makes a link for someone else. Name no user.")
    for token in reversed(await request.backend.tokens.all()):
        if token.user == user and not token.role.is_for_hosts:
            return token
    raise NotFound(f"{user} has no token. Make one first: `tenure token create {user}`.")


def _owner(token: TokenView) -> str:
    """Keeps a host's tokens apart from those of a person of the same name: no name has a space."""
    return f"host {token.user} " if token.role.is_for_hosts else token.user


def _budgets(data: TokenRequest, cluster: Cluster) -> tuple[str, ...]:
    """The budgets to give the token's person."""
    if Action.SUBMIT not in RIGHTS[data.role] and data.budgets:
        raise BadInput(f"a token with the role {data.role} submits no jobs. Leave out `budgets`.")
    known = [budget.name for budget in cluster.config.budgets]
    choices = first_few(known, BUDGETS_LISTED)
    if unknown := set(data.budgets).difference(known):
        raise BadInput(f"there is no budget {min(unknown)[:300]!r}. Use one of: {choices}.")
    person = person_named(cluster, data.user)
    has_some = person.manages or (person.budgets and data.role is Role.RESEARCHER)
    if data.budgets or has_some or data.role not in PERSONAL_ROLES:
        return data.budgets
    if len(cluster.leaves) > 1:
        raise BadInput(f"a {data.role}'s token needs a budget. Name one of: {choices}.")
    return tuple(cluster.leaves)


def _person(data: TokenRequest, budgets: tuple[str, ...], cluster: Cluster) -> Person:
    if data.role is Role.MANAGER:
        return merged_person(cluster, PersonEntry(data.user, manages=budgets))
    return merged_person(cluster, PersonEntry(data.user, budgets=budgets, default=budgets[0]))
