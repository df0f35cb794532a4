"""What a new host needs to join: the API's address, and a token of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.people import Role, TokenRequest

# A decision service with no tiers needs no database, so it is opened only for each use.
OpenDatabase = Callable[[], AbstractAsyncContextManager[Database]]


class ApiAddress(Frozen, frozen=True):
    """Where new hosts find the API. `ca_file` is a path on this machine."""

    url: str
    ca_file: str = ""


class HostTokens:
    def __init__(self, database: OpenDatabase) -> None:
        self._database = database
        self._in_use = asyncio.Lock()

    async def issue_first(self, host: str) -> str | None:
        """A new token's secret, or None if the host has a token already."""
        async with self._opened() as tokens:
            if await _ids_of(host, tokens):
                return None
            request = TokenRequest(host, Role.AGENT)
            return (await tokens.create(request, note="for a host of a tier")).secret

    async def revoke(self, host: str) -> None:
        async with self._opened() as tokens:
            for id in await _ids_of(host, tokens):
                await tokens.revoke(id, note="its host left its tier")

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Tokens]:
        async with self._in_use, self._database() as database:
            yield Tokens(database)


async def _ids_of(host: str, tokens: Tokens) -> list[int]:
    return [each.id for each in await tokens.all() if (each.role, each.user) == (Role.AGENT, host)]
