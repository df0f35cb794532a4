"""Finds the token behind a request, and ends open requests when their token ends.

Tokens are cached. One query for the table's version shows that no token has changed, so a thousand
agents cost no more SQL than one. A person's token is read again each time, as its end can move.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.errors import Unavailable
from tenure.schemas.http.people import Role, TokenView
from tenure.services.api.auth.credentials import (
    RUN_PREFIX,
    SESSION_PREFIX,
    BrowserSessions,
    RunTokens,
)
from tenure.services.api.errors import Unauthenticated

CACHED_SECONDS = 5.0  # How long a token may still work here after another API has revoked it.
# Cached tokens last this long while the database is down. Nobody can revoke one then, and refusing
# heartbeats would lose hosts.
OUTAGE_SECONDS = 3600.0
MAX_CACHED = 100_000  # Above this, sessions are dropped: any token can create more of them.

UNKNOWN_TOKEN = (
    "this cluster does not know the token, or it has expired or was revoked. "
    "Sign in with `tenure login`, or ask an administrator for one: `tenure token create USER`."
)
LAPSED_TOKEN = (
    "the token has expired, or the sign-in provider no longer vouches for its owner. "
    "Sign in with `tenure login`, or ask an administrator."
)


_DEADLINE = "token deadline"


class _CachedToken(NamedTuple):
    token: TokenView
    confirmed_at: float  # When the database last said that it is valid.
    checked_at: float  # When the database was last asked, even if it did not answer.
    version: int  # The table's version just before the token was read.


class _VersionQuery(NamedTuple):
    number: asyncio.Task[int]  # Concurrent requests share this one query.
    checked_at: float


class Authenticator:
    def __init__(self, tokens: Tokens, run_tokens: RunTokens, sessions: BrowserSessions) -> None:
        self._sessions = sessions
        self._run_tokens = run_tokens
        self._tokens = tokens
        self._cache: dict[str, _CachedToken] = {}  # Valid tokens only, so strangers cannot fill it.
        self._version: _VersionQuery | None = None
        self.in_process: dict[str, TokenView] = {}  # by secret; they are never stored

    async def identify(self, authorization: str) -> TokenView:
        """The token behind an Authorization header. Raises `Unauthenticated` if there is none."""
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise Unauthenticated(
                "the request has no token. Send the header `Authorization: Bearer TOKEN`."
            )
        if secret.startswith(RUN_PREFIX):
            return await self._run_tokens.identify(secret)
        if secret in self.in_process:
            return self.in_process[secret]
        cached = self._cache.get(secret)
        is_fresh = cached and time.monotonic() - cached.checked_at < CACHED_SECONDS
        is_usable = cached and is_fresh and not _has_lapsed(cached.token)  # It may have revived.
        token = cached.token if cached and is_usable else await self._look_up(secret)
        if token is None:
            raise Unauthenticated(UNKNOWN_TOKEN)
        if _has_lapsed(token):
            raise Unauthenticated(LAPSED_TOKEN)
        return token

    def forget(self, secret: str) -> None:
        self._cache = {each: cached for each, cached in self._cache.items() if each != secret}

    def forget_all(self) -> None:
        self._cache = {}  # A new dict, so that a look-up in flight cannot put a token back.

    async def _look_up(self, secret: str) -> TokenView | None:
        """Check the cached token against the database, or keep using it during an outage."""
        cache, now = self._cache, time.monotonic()
        recent = self._recent_version()
        try:
            version = await asyncio.shield(recent.number)
            token = await self._find(secret, cache.get(secret), version)
        except Unavailable:
            self._version = None  # The next request may find the database back.
            cached = cache.get(secret)
            if cached is None or now - cached.confirmed_at > OUTAGE_SECONDS:
                raise
            cache[secret] = cached._replace(checked_at=time.monotonic())
            return cached.token
        if secret.startswith(SESSION_PREFIX) and len(cache) >= MAX_CACHED:
            for each in [each for each in cache if each.startswith(SESSION_PREFIX)]:
                del cache[each]
        if token is None:
            cache.pop(secret, None)
        else:
            cache[secret] = _CachedToken(token, recent.checked_at, recent.checked_at, version)
        return token

    async def _find(
        self, secret: str, cached: _CachedToken | None, version: int
    ) -> TokenView | None:
        if secret.startswith(SESSION_PREFIX):  # A session can end while its token remains.
            return await self._sessions.find(secret)
        if cached and cached.version == version and cached.token.role is Role.AGENT:
            return cached.token
        return await self._tokens.find(secret)

    def _recent_version(self) -> _VersionQuery:
        now = time.monotonic()
        if self._version is None or now - self._version.checked_at >= CACHED_SECONDS:
            self._version = _VersionQuery(asyncio.create_task(self._tokens.version()), now)
        return self._version


def _has_lapsed(token: TokenView) -> bool:
    return token.expires is not None and token.expires <= time.time()


def _on_loop_clock(unix_time: float) -> float:
    return asyncio.get_running_loop().time() + unix_time - time.time()


class OpenRequests:
    """Aborts a long poll or a WebSocket as soon as its token expires or is revoked."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._open: dict[asyncio.Timeout, int] = {}  # The id of each request's token.

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def while_token_lasts(scope: Scope, receive: Receive, send: Send) -> None:
            if scope.get("method", "GET") == "GET":  # A write is brief, so it is left to finish.
                await self._serve(app, scope, receive, send)
            else:
                await app(scope, receive, send)

        return while_token_lasts

    def watch(self, scope: Scope, token: TokenView) -> None:
        """A run's credential is not watched: it is not stored, and reaches only its own job."""
        deadline: asyncio.Timeout | None = scope["state"].get(_DEADLINE)
        if deadline is not None and token.job is None:
            self._open[deadline] = token.id
            if token.expires is not None:
                deadline.reschedule(_on_loop_clock(token.expires))

    def token_ids(self) -> set[int]:
        return set(self._open.values())

    def abort(self, ids: Collection[int]) -> None:
        self._reschedule(dict.fromkeys(ids, 0))

    def _reschedule(self, ends: Mapping[int, float]) -> None:
        for deadline, id in self._open.items():
            if id in ends and not deadline.expired():
                deadline.reschedule(_on_loop_clock(ends[id]))

    async def poll_revocations(self) -> None:
        """Poll for tokens that another API has revoked, or whose end has moved."""
        while True:
            await asyncio.sleep(CACHED_SECONDS)
            if self._open:
                with suppress(Unavailable):
                    self._reschedule(await self._tokens.ends_among(self.token_ids()))

    async def _serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        has_responded = False

        async def tracking_send(message: Message) -> None:
            nonlocal has_responded
            has_responded = True
            await send(message)

        deadline = scope["state"][_DEADLINE] = asyncio.timeout(None)
        try:
            async with deadline:
                await app(scope, receive, tracking_send)
        except TimeoutError:
            if not deadline.expired():
                raise
            if not has_responded:
                raise Unauthenticated(UNKNOWN_TOKEN) from None
        finally:
            self._open.pop(deadline, None)
