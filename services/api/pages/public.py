"""The dashboard's routes that need no token: its empty frame, its files, and signing in and out."""

import asyncio

from litestar import MediaType, Response, Router, delete, get, post
from litestar.datastructures import Cookie
from litestar.params import FromPath, JSONBody

from tenure.schemas.http.people import SessionProof, SignInRequest
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.units import SECOND
from tenure.services.api.auth.credentials import (
    LINK_PREFIX,
    PROOF_HEADER,
    SESSION_LIFETIME,
    SESSION_PREFIX,
)
from tenure.services.api.auth.roles import Action, require_role
from tenure.services.api.errors import Forbidden
from tenure.services.api.request import ApiRequest, cookie_name, session_secret_of
from tenure.services.web import assets
from tenure.services.web.rendering import render

CACHE_FOR_EVER = "public, max-age=31536000, immutable"
MAX_SIGN_IN_BYTES = 64 * 1024  # This body is read before the caller is known.


@get("/", media_type=MediaType.HTML)
async def index() -> str:
    return render("index")


@get("/static/{version:str}/{name:str}")
async def asset(
    request: ApiRequest, version: FromPath[str], name: FromPath[str]
) -> Response[bytes]:
    if not assets.exists(name):
        raise NotFound(f"the dashboard has no file {name[:64]!r}. Load the page again.")
    file, headers = await asyncio.to_thread(assets.load, name), {"vary": "accept-encoding"}
    if version == assets.version():  # Otherwise the page came from an API of another release.
        headers["cache-control"] = CACHE_FOR_EVER
    if "gzip" not in request.headers.get("accept-encoding", ""):
        return Response(file.plain, media_type=file.media_type, headers=headers)
    headers["content-encoding"] = "gzip"
    return Response(file.compressed, media_type=file.media_type, headers=headers)


@post("/session", status_code=200, request_max_body_size=MAX_SIGN_IN_BYTES)
async def sign_in(request: ApiRequest, data: JSONBody[SignInRequest]) -> Response[SessionProof]:
    _require_own_origin(request)
    backend = request.backend
    if data.secret.startswith(LINK_PREFIX):
        token = await backend.sessions.redeem_link(data.secret)
    else:
        token = await backend.authenticator.identify(f"Bearer {data.secret}")
    require_role(token, Action.LOOK)
    if token.job is not None or data.secret.strip().startswith(SESSION_PREFIX):
        raise Forbidden("only a person's token can sign in. Use your own.")
    await _end_session(request)
    cookie, proof = await backend.sessions.start(token)
    return Response(
        SessionProof(proof), cookies=[_cookie(request, cookie, SESSION_LIFETIME // SECOND)]
    )


@delete("/session")
async def sign_out(request: ApiRequest) -> Response[None]:
    _require_own_origin(request)
    await _end_session(request)
    return Response(None, status_code=204, cookies=[_cookie(request, "", 0)])


def _require_own_origin(request: ApiRequest) -> None:
    """Another origin can add a header only if a CORS preflight allows it, and none does here."""
    if PROOF_HEADER not in request.headers:
        raise Forbidden("only the dashboard signs in and out. Open it at /.")


async def _end_session(request: ApiRequest) -> None:
    if secret := session_secret_of(request):
        await request.backend.sessions.end(secret)
        request.backend.authenticator.forget(secret)


def _cookie(request: ApiRequest, value: str, seconds: int) -> Cookie:
    is_secure = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
    name = cookie_name(request)
    return Cookie(name, "/", value, seconds, secure=is_secure, httponly=True, samesite="strict")


router = Router("/", route_handlers=[index, asset, sign_in, sign_out], include_in_schema=False)
