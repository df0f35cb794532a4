"""The routes with which a program that has no token yet signs its user in."""

from litestar import Router, post
from litestar.params import JSONBody

from tenure.schemas.http.people import TokenView
from tenure.schemas.http.sign_in import SignInCode, SignInStart
from tenure.services.api.auth.roles import with_current_rights
from tenure.services.api.request import ApiRequest
from tenure.services.api.sign_in.directory import Directory

MAX_SIGN_IN_BYTES = 64 * 1024  # This body is read before the caller is known.


def directory_of(request: ApiRequest) -> Directory:
    directory: Directory = request.app.state.directory
    return directory


@post("/sign-in/begin", status_code=200)
async def begin_sign_in(request: ApiRequest) -> SignInStart:
    """Begin a single sign-on. The page at its `url` ends by showing the person a code."""
    return await directory_of(request).begin("terminal")


@post("/sign-in/finish", status_code=200, request_max_body_size=MAX_SIGN_IN_BYTES)
async def finish_sign_in(request: ApiRequest, data: JSONBody[SignInCode]) -> TokenView:
    """Exchange the code for a token. Its `secret` is shown only this once."""
    token = await directory_of(request).finish(data, "signed in at a terminal")
    return with_current_rights(token, request.backend.cluster)


router = Router("/v1", route_handlers=[begin_sign_in, finish_sign_in], tags=["tokens"])
