"""The dashboard's routes that need no token: its empty frame, its files, and signing in and out."""

import asyncio

from litestar import MediaType, Response, Router, delete, get, post
from litestar.datastructures import Cookie
from litestar.params import FromPath, JSONBody

from tenure.schemas.http.people import SessionProof, SignInRequest, TokenView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.sign_in import SignInCode, SignInStart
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
from tenure.services.api.sign_in.routes import MAX_SIGN_IN_BYTES, directory_of
from tenure.services.web import assets
from tenure.services.web.rendering import render

CACHE_FOR_EVER = "public, max-age=31536000, immutable"
IN_A_BROWSER = "signed in with a browser"


@get(["/", "/callback"], media_type=MediaType.HTML)
async def index(request: ApiRequest) -> str:
    """The provider sends a browser to /callback, where the page's script finishes the sign-in."""
    return render("index", sign_in_url=request.backend.cluster.config.sign_in.url.rstrip("/"))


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
    return await _start_session(request, token)


@post("/session/begin", status_code=200)
async def begin_single_sign_on(request: ApiRequest) -> SignInStart:
    _require_own_origin(request)
    return await directory_of(request).begin("browser")


@post("/session/finish", status_code=200, request_max_body_size=MAX_SIGN_IN_BYTES)
async def finish_single_sign_on(
    request: ApiRequest, data: JSONBody[SignInCode]
) -> Response[SessionProof]:
    """The token's secret is dropped, so the browser has only its session."""
    _require_own_origin(request)
    token = await directory_of(request).finish(data, IN_A_BROWSER)
    return await _start_session(request, token)


async def _start_session(request: ApiRequest, token: TokenView) -> Response[SessionProof]:
    await _end_session(request)
    cookie, proof = await request.backend.sessions.start(token)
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
        backend = request.backend
        token = await backend.sessions.find(secret)
        await backend.sessions.end(secret)
        backend.authenticator.forget(secret)
        if token and token.note == IN_A_BROWSER:  # It was made for this session alone.
            await backend.revoke([token.id], token.user, "signed out")


def _cookie(request: ApiRequest, value: str, seconds: int) -> Cookie:
    is_secure = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
    name = cookie_name(request)
    return Cookie(name, "/", value, seconds, secure=is_secure, httponly=True, samesite="strict")


router = Router(
    "/",
    route_handlers=[index, asset, sign_in, begin_single_sign_on, finish_single_sign_on, sign_out],
    include_in_schema=False,
)
