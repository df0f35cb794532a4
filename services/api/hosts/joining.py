"""The routes by which a host gets a token of its own with a join token, and later replaces it."""

from litestar import post
from litestar.params import FromPath, JSONBody

from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.http.protocol import Conflict
from tenure.schemas.http.tokens import TokenClaim
from tenure.services.api.auth.roles import Action
from tenure.services.api.backend import Backend
from tenure.services.api.request import ApiRequest


@post("/agent/{host:str}/token", action=Action.CLAIM_TOKEN, status_code=204)
async def claim_token(request: ApiRequest, host: FromPath[str], data: JSONBody[TokenClaim]) -> None:
    """Make the secret with this hash the host's token. It is safe to repeat.

    A join token may do so for a host that is new. A token that was got that way may replace itself.
    """
    backend, caller = request.backend, request.user
    if caller.role is not Role.JOIN and caller.joined_with is None:
        raise Conflict("this takes a join token, or a token that a host got with one.")
    await backend.follower.sync()
    if caller.role is Role.JOIN and backend.cluster.config.is_tier_host(host):
        raise Conflict(f"{host} has the name of a tier's host. Give this machine another --name.")
    await backend.joined_tokens.claim(host, data.digest, caller, host in backend.cluster.hosts)
    if caller.role is Role.JOIN:
        await backend.token_history.record()
    else:  # The store has revoked it already, and this ends its open requests.
        await backend.revoke([caller.id], by="")


@post("/hosts/{host:str}/rotate-token", action=Action.MAKE_TOKENS, status_code=200)
async def rotate_token(request: ApiRequest, host: FromPath[str]) -> TokenView:
    """Ask a host to replace the token that it got by joining, and return that token.

    It stays valid until the agent has the new one, so a host that is off is not locked out.
    """
    backend = request.backend
    if (token := await joined_token(backend, host)) is None:
        raise Conflict(
            f"{host} has no token that it got with a join token. Put one from `tenure token "
            f"create --host {host}` in its --token-file, and then revoke the old one."
        )
    await backend.joined_tokens.ask_rotation(token.id)
    backend.authenticator.forget_all()
    return await backend.tokens.with_id(token.id) or token


async def joined_token(backend: Backend, host: str) -> TokenView | None:
    """The host's valid token that descends from a join token. It has at most one."""
    tokens = await backend.joined_tokens.of_host(host)
    return next((token for token in tokens if token.joined_with is not None), None)
