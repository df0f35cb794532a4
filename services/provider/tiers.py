"""Readies a configuration's tiers for a live cluster."""

from msgspec.structs import replace

from tenure.schemas.config.cluster import Config
from tenure.schemas.config.pools import Provider, Tier
from tenure.schemas.errors import BadInput


def check_providers(config: Config) -> None:
    """A simulation needs no commands, so the file alone cannot demand them."""
    for pool in config.pools:
        for tier in pool.tiers:
            if tier.provider is Provider.COMMANDS and not tier.grow.strip():
                raise BadInput(
                    f"tier {tier.name} of pool {pool.name} has no commands. Give it `grow` and "
                    '`shrink`, or provider = "local" for pretend hosts on this machine.'
                )


def with_local_tiers(config: Config) -> Config:
    """A pretend cluster must buy no real machine."""

    def local(tier: Tier) -> Tier:
        return replace(tier, provider=Provider.LOCAL)

    pools = (replace(pool, tiers=tuple(map(local, pool.tiers))) for pool in config.pools)
    return replace(config, pools=tuple(pools))
