"""How a browser comes to stand for a token without keeping it.

A browser sends a cookie to every port of its host, and users run their own servers on localhost.
So a session has two halves, and each is useless alone: a cookie, which no script can read, and a
proof, which only scripts of the dashboard's own origin can read, and which they send as a header.
"""

import secrets

from tenure.projections.sql.store import Sessions, Tokens
from tenure.schemas.api import TokenView
from tenure.schemas.sign_in import LINK_LIFETIME, Link
from tenure.schemas.units import DAY, format_duration
from tenure.services.api.errors import Unauthenticated

SESSION_LIFETIME = 7 * DAY
PROOF_HEADER = "tenure-proof"
LINK_PREFIX = "tenure_link."  # No person's token holds a dot.
SESSION_PREFIX = "tenure_session."


def session_secret(cookie: str, proof: str) -> str:
    return f"{SESSION_PREFIX}{cookie}.{proof}"


class SignIns:
    def __init__(self, sessions: Sessions, tokens: Tokens) -> None:
        self._sessions = sessions
        self._tokens = tokens

    async def link(self, token: TokenView) -> Link:
        code = LINK_PREFIX + secrets.token_urlsafe(24)
        await self._sessions.add(code, token.id, LINK_LIFETIME)
        return Link(token.user, code)

    async def follow(self, code: str) -> TokenView:
        if token := await self._in_force(await self._sessions.take(code)):
            return token
        raise Unauthenticated(
            f"the link has been used, or is over {format_duration(LINK_LIFETIME)} old. "
            "`tenure dashboard` prints a new one."
        )

    async def begin(self, token: TokenView) -> tuple[str, str]:
        """A new session's cookie and proof."""
        cookie, proof = secrets.token_urlsafe(), secrets.token_urlsafe()
        await self._sessions.add(session_secret(cookie, proof), token.id, SESSION_LIFETIME)
        return cookie, proof

    async def find(self, secret: str) -> TokenView | None:
        return await self._in_force(await self._sessions.find(secret))

    async def end(self, secret: str) -> None:
        await self._sessions.take(secret)

    async def _in_force(self, token: int | None) -> TokenView | None:
        return None if token is None else await self._tokens.in_force(token)
