"""Sends each host to the provider of its tier."""

from collections.abc import Callable
from pathlib import Path

from tenure.schemas.config.pools import Provider, TierHost
from tenure.services.agent.account_mode import AccountMode
from tenure.services.provider.joining import Address, HostTokens, OpenDatabase
from tenure.services.provider.local_agents import LocalAgents
from tenure.services.provider.site_commands import SiteCommands


class Providers:
    """The decision service's `Supplier`. `folder` holds the state of local agents.

    A pretend cluster runs no command of the site's, whatever is applied to it later.
    """

    def __init__(
        self,
        folder: Path,
        database: OpenDatabase,
        api: Callable[[], Address],
        accounts: AccountMode,
        *,
        is_pretend: bool = False,
    ) -> None:
        self._is_pretend = is_pretend
        self._tokens = HostTokens(database)
        self._local = LocalAgents(folder, self._tokens, api, accounts)
        self._commands = SiteCommands(self._tokens, api)

    async def grow(self, host: TierHost, seconds: float) -> None:
        if self._is_local(host):
            await self._local.grow(host)
        else:
            await self._commands.grow(host, seconds)

    async def keep(self, host: TierHost) -> None:
        if self._local.has(host):
            await self._local.grow(host)

    async def shrink(self, host: TierHost) -> None:
        await self._tokens.revoke(host.name)
        # A local agent is ended even if its tier has since been given another provider.
        if self._local.has(host) or self._is_local(host):
            await self._local.shrink(host)
        else:
            await self._commands.shrink(host)

    def _is_local(self, host: TierHost) -> bool:
        return self._is_pretend or host.tier.provider is Provider.LOCAL
