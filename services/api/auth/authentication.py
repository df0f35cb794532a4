"""Finds whose token a request carries, with no SQL for one that was seen a moment ago.

One query shows that no token has changed, so a thousand agents cost no more SQL than one.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.errors import Unavailable
from tenure.schemas.http.people import TokenView
from tenure.services.api.auth.credentials import (
    RUN_PREFIX,
    SESSION_PREFIX,
    BrowserSessions,
    RunTokens,
)
from tenure.services.api.errors import Unauthenticated

CACHED_SECONDS = 5.0  # so long may a token live on here, after another API revoked it
# While the database is down nobody can revoke a token, and refusing heartbeats would lose hosts.
OUTAGE_SECONDS = 3600.0
MAX_CACHED = 100_000  # Past this, sessions are dropped, since anyone with a token can make more.

UNKNOWN_TOKEN = (
    "this cluster does not know the token, or it has expired or was revoked. "
    "Ask an administrator for one: `tenure token create USER`."
)


_DEADLINE = "token deadline"


class _Seen(NamedTuple):
    token: TokenView
    confirmed: float
    asked: float
    version: int  # of the tokens, just before it was found


class _Version(NamedTuple):
    number: asyncio.Task[int]  # which all requests of the moment wait for together
    asked: float


class Authenticator:
    def __init__(self, tokens: Tokens, run_tokens: RunTokens, sign_ins: BrowserSessions) -> None:
        self._sign_ins = sign_ins
        self._run_tokens = run_tokens
        self._tokens = tokens
        self._seen: dict[str, _Seen] = {}  # valid tokens only, so strangers cannot fill it
        self._version: _Version | None = None

    async def identify(self, authorization: str) -> TokenView:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise Unauthenticated(
                "the request has no token. Send the header `Authorization: Bearer TOKEN`."
            )
        if secret.startswith(RUN_PREFIX):
            return await self._run_tokens.identify(secret)
        seen = self._seen.get(secret)
        is_fresh = seen and time.monotonic() - seen.asked < CACHED_SECONDS
        token = seen.token if seen and is_fresh else await self._look_up(secret)
        if token is None or (token.expires is not None and token.expires <= time.time()):
            raise Unauthenticated(UNKNOWN_TOKEN)
        return token

    def forget(self, secret: str) -> None:
        self._seen = {each: seen for each, seen in self._seen.items() if each != secret}

    def forget_all(self) -> None:
        self._seen = {}  # A new dict, so that a look-up in flight cannot bring a token back.

    async def _look_up(self, secret: str) -> TokenView | None:
        cache, now = self._seen, time.monotonic()
        recent = self._recent_version()
        try:
            version = await asyncio.shield(recent.number)
            token = await self._find(secret, cache.get(secret), version)
        except Unavailable:
            self._version = None  # The next request may find the database back.
            seen = cache.get(secret)
            if seen is None or now - seen.confirmed > OUTAGE_SECONDS:
                raise
            cache[secret] = seen._replace(asked=time.monotonic())
            return seen.token
        if secret.startswith(SESSION_PREFIX) and len(cache) >= MAX_CACHED:
            for each in [each for each in cache if each.startswith(SESSION_PREFIX)]:
                del cache[each]
        if token is None:
            cache.pop(secret, None)
        else:
            cache[secret] = _Seen(token, recent.asked, recent.asked, version)
        return token

    async def _find(self, secret: str, seen: _Seen | None, version: int) -> TokenView | None:
        if secret.startswith(SESSION_PREFIX):  # It may end while its token stays.
            return await self._sign_ins.find(secret)
        return seen.token if seen and seen.version == version else await self._tokens.find(secret)

    def _recent_version(self) -> _Version:
        now = time.monotonic()
        if self._version is None or now - self._version.asked >= CACHED_SECONDS:
            self._version = _Version(asyncio.create_task(self._tokens.version()), now)
        return self._version


class OpenRequests:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._open: dict[asyncio.Timeout, int] = {}  # each with its token's id

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def while_token_lasts(scope: Scope, receive: Receive, send: Send) -> None:
            if scope.get("method", "GET") == "GET":  # A write is brief, and is left to finish.
                await self._serve(app, scope, receive, send)
            else:
                await app(scope, receive, send)

        return while_token_lasts

    def watch(self, scope: Scope, token: TokenView) -> None:
        """A run's credential is not stored, and reaches only its own job."""
        deadline: asyncio.Timeout | None = scope["state"].get(_DEADLINE)
        if deadline is not None and token.job is None:
            self._open[deadline] = token.id
            if token.expires is not None:
                deadline.reschedule(asyncio.get_running_loop().time() + token.expires - time.time())

    def cut(self, ids: Collection[int]) -> None:
        for deadline, id in self._open.items():
            if id in ids and not deadline.expired():
                deadline.reschedule(0)

    async def follow_other_apis(self) -> None:
        while True:
            await asyncio.sleep(CACHED_SECONDS)
            if self._open:
                with suppress(Unavailable):
                    self.cut(await self._tokens.revoked_among(set(self._open.values())))

    async def _serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def noting(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        deadline = scope["state"][_DEADLINE] = asyncio.timeout(None)
        try:
            async with deadline:
                await app(scope, receive, noting)
        except TimeoutError:
            if not deadline.expired():
                raise
            if not has_begun:
                raise Unauthenticated(UNKNOWN_TOKEN) from None
        finally:
            self._open.pop(deadline, None)
