"""Passes each order to the provider that the host's tier names."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.config.cluster import Config
from tenure.schemas.config.pools import Provider, Tier, TierHost
from tenure.schemas.errors import BadInput
from tenure.services.agent.account_mode import AccountMode
from tenure.services.provider.commands import CommandProvider
from tenure.services.provider.joining import ApiAddress, HostTokens, OpenDatabase
from tenure.services.provider.local import LocalProvider


class Providers:
    """The decision service's `HostProvider`. `folder` holds the state of local agents.

    A pretend cluster never runs the site's commands, whatever configuration it is given later.
    """

    def __init__(
        self,
        folder: Path,
        database: OpenDatabase,
        api: Callable[[], ApiAddress],
        accounts: AccountMode,
        *,
        is_pretend: bool = False,
    ) -> None:
        self._is_pretend = is_pretend
        self._tokens = HostTokens(database)
        self._local = LocalProvider(folder, self._tokens, api, accounts)
        self._commands = CommandProvider(self._tokens, api)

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


def check_providers(config: Config) -> None:
    """A live cluster's tiers need commands. The file's reader allows none, for simulations."""
    for pool in config.pools:
        for tier in pool.tiers:
            if tier.provider is Provider.COMMANDS and not tier.grow.strip():
                raise BadInput(
                    f"tier {tier.name} of pool {pool.name} has no commands. Give it `grow` and "
                    '`shrink`, or provider = "local" for pretend hosts on this machine.'
                )


def with_local_tiers(config: Config) -> Config:
    """The configuration for a pretend cluster, which must buy no real machine."""

    def local(tier: Tier) -> Tier:
        return replace(tier, provider=Provider.LOCAL)

    pools = (replace(pool, tiers=tuple(map(local, pool.tiers))) for pool in config.pools)
    return replace(config, pools=tuple(pools))
