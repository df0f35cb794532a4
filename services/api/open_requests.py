"""Ends a long poll or a relayed line as soon as its token expires or is revoked."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from tenure.projections.sql.store import Tokens
from tenure.schemas.api import TokenView
from tenure.schemas.errors import Unavailable
from tenure.services.api.authentication import CACHED_SECONDS, UNKNOWN_TOKEN
from tenure.services.api.errors import Unauthenticated

_DEADLINE = "token deadline"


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
