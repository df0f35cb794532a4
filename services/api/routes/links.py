"""Links that sign a browser in to the dashboard."""

from litestar import post
from litestar.params import FromQuery

from tenure.schemas.api import Role, TokenView
from tenure.schemas.sign_in import Link
from tenure.services.api.call import Call
from tenure.services.api.checks import check_user
from tenure.services.api.errors import Forbidden, NotFound
from tenure.services.api.rights import Action, reaches


@post("/links", action=Action.LOOK, status_code=200)
async def make_link(request: Call, user: FromQuery[str | None] = None) -> Link:
    """It signs a browser in with this token or, for an administrator, with `user`'s newest."""
    if "authorization" not in request.headers:
        raise Forbidden("a session may not prolong itself with a link. Use a token.")
    token = (
        request.user if user in (None, request.user.user) else await _newest(request, user or "")
    )
    return await request.backend.sign_ins.link(token)


async def _newest(request: Call, user: str) -> TokenView:
    check_user(user)
    if not reaches(request.user, Action.MAKE_TOKENS, user):
        raise Forbidden("only an administrator makes a link for someone else. Name no user.")
    for token in reversed(await request.backend.tokens.all()):
        if token.user == user and token.role is not Role.AGENT:
            return token
    raise NotFound(f"{user} has no token. Make one first: `tenure token create {user}`.")
