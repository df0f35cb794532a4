"""Making, listing and revoking tokens."""

from litestar import Router, delete, get, post
from litestar.params import FromPath, JSONBody
from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.api import Role, TokenRequest, TokenView
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import find_name_fault
from tenure.services.api.call import Call
from tenure.services.api.checks import LARGEST_ID, check_user
from tenure.services.api.errors import NotFound
from tenure.services.api.rights import RIGHTS, Action

BUDGETS_LISTED = 20


@post("/", action=Action.CHANGE_TOKENS, status_code=200)
async def create_token(request: Call, data: JSONBody[TokenRequest]) -> TokenView:
    """The `secret` is given this once. Where only one budget takes jobs, that is the default."""
    check_user(data.user)
    if data.role is Role.AGENT and (fault := find_name_fault(data.user)):
        raise BadInput(f"an agent's `user` is its host, and {fault}")
    budgets = _budgets(data, request.backend.cluster)
    return await request.backend.tokens.create(replace(data, budgets=budgets))


@get("/", action=Action.LIST_TOKENS)
async def list_tokens(request: Call) -> list[TokenView]:
    """The tokens in force, without their secrets."""
    return await request.backend.tokens.all()


@get("/self", action=Action.IDENTIFY)
async def own_token(request: Call) -> TokenView:
    """Whose token this request carries."""
    return request.user


@delete("/{id:int}", action=Action.CHANGE_TOKENS, status_code=200)
async def revoke_token(request: Call, id: FromPath[int]) -> TokenView:
    """This API refuses it at once, and any other within 5 seconds."""
    token = await request.backend.tokens.revoke(id) if 0 < id <= LARGEST_ID else None
    if token is None:
        raise NotFound(f"there is no token {id}. `tenure token list` shows their ids.")
    request.backend.authenticator.forget_all()
    return token


def _budgets(asked: TokenRequest, cluster: Cluster) -> tuple[str, ...]:
    if Action.SUBMIT not in RIGHTS[asked.role] and asked.budgets:
        raise BadInput(f"an {asked.role}'s token submits no jobs. Leave out `budgets`.")
    known = [budget.name for budget in cluster.config.budgets]
    choices = ", ".join(known[:BUDGETS_LISTED]) + (", ..." if len(known) > BUDGETS_LISTED else "")
    if unknown := set(asked.budgets).difference(known):
        raise BadInput(f"there is no budget {min(unknown)[:300]!r}. Use one of: {choices}.")
    if asked.budgets or asked.role not in (Role.RESEARCHER, Role.MANAGER):
        return tuple(dict.fromkeys(asked.budgets))
    if len(cluster.leaves) > 1:
        raise BadInput(f"a {asked.role}'s token needs a budget. Name one of: {choices}.")
    return tuple(cluster.leaves)


router = Router(
    "/tokens", route_handlers=[create_token, list_tokens, own_token, revoke_token], tags=["tokens"]
)
