"""A pool's settings: its weights and prices, how it packs jobs, and the tiers it can grow from."""

import math
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec, find_host_name_fault, host_faults
from tenure.schemas.needs import Packing
from tenure.schemas.units import DAY, LONGEST_DURATION, MINUTE, SECOND, Millis

MAX_TIER_HOSTS = 10_000
MAX_MONEY = 1e12


class Provider(StrEnum):
    COMMANDS = "commands"  # The site's `grow` and `shrink` commands make the hosts.
    LOCAL = "local"  # The service starts agents for pretend hosts on its own machine.


class Tier(Frozen, frozen=True):
    """Hosts that can be ordered on demand. Each is like `host`, and costs `price` an hour.

    A host is given back after `idle_after` with no budgeted run. If the tier has no stock, or a
    host has not joined within `join_timeout`, the tier is paused for `retry_after`.
    """

    name: str
    host: HostSpec
    max_hosts: int
    min_hosts: int = 0
    price: float = 0.0
    provider: Provider = Provider.COMMANDS
    grow: str = ""
    shrink: str = ""
    join_timeout: Millis = 15 * MINUTE
    idle_after: Millis = 10 * MINUTE
    retry_after: Millis = 10 * MINUTE


class TierHost(NamedTuple):
    """One host that a provider is to make or take back."""

    name: str
    pool: str
    tier: Tier


class Weight(Frozen, frozen=True):
    budget: str
    weight: float


class PoolConfig(Frozen, frozen=True):
    """A pool's settings. Its `weights` replace those of the budget tree.

    If it is `by_request`, it takes only jobs that name it. `topology` lists the labels that group
    its hosts, from the narrowest to the widest. `spending_cap` is the most that its tiers may cost
    in any `spending_period`. A `max_min_runtime` or `grace` that is null is the policy's.
    The two prices are what reports charge for an hour of one GPU, and of one CPU without a GPU.
    """

    name: str
    weights: tuple[Weight, ...] = ()
    by_request: bool = False
    host_packing: Packing = Packing.PACK
    gpu_packing: Packing = Packing.PACK
    topology: tuple[str, ...] = ("rack", "switch")
    tiers: tuple[Tier, ...] = ()
    shrink_order: tuple[str, ...] = ()
    spending_cap: float | None = None
    spending_period: Millis = 30 * DAY
    max_min_runtime: Millis | None = None
    grace: Millis | None = None
    gpu_hour_price: float = 0.0
    cpu_hour_price: float = 0.0

    def tier(self, name: str) -> Tier | None:
        return next((tier for tier in self.tiers if tier.name == name), None)

    def host_prefix(self, tier: Tier) -> str:
        """A tier's hosts are named with this prefix and a number that is never reused."""
        return f"{self.name}-{tier.name}-"

    def tiers_to_shrink(self) -> list[str]:
        """The tiers in `shrink_order`, and then the others from last to first."""
        rest = (tier.name for tier in reversed(self.tiers) if tier.name not in self.shrink_order)
        return [*self.shrink_order, *rest]


def pool_faults(pools: tuple[PoolConfig, ...], budgets: Collection[str]) -> Iterator[str]:
    if len({pool.name for pool in pools}) < len(pools):
        yield "a pool is listed twice. Keep one."
    for pool in pools:
        for fault in _one_pool_faults(pool, budgets):
            yield f"in pool {pool.name[:40]!r}, {fault}"


def _one_pool_faults(pool: PoolConfig, budgets: Collection[str]) -> Iterator[str]:
    if find_host_name_fault(pool.name):
        yield "the name may hold only letters, digits, '.', '_' and '-'."
    for each in pool.weights:
        if each.budget not in budgets:
            yield f"there is a weight for {each.budget!r}, which is not in [budgets]. Add it there."
        if not math.isfinite(each.weight) or each.weight < 0:
            yield f"{each.budget!r} has the weight {each.weight:g}. Use a number from 0 up."
    names = [tier.name for tier in pool.tiers]
    if len(set(names)) < len(names):
        yield "a tier is listed twice. Give each its own name."
    for name in pool.shrink_order:
        if name not in names:
            yield f"shrink_order names {name!r}, which is none of its tiers. Remove it."
    for name in ("spending_cap", "gpu_hour_price", "cpu_hour_price"):
        if not 0 <= (getattr(pool, name) or 0) <= MAX_MONEY:
            yield f"{name} is out of range. Use a number from 0 to {MAX_MONEY:,.0f}."
    if not SECOND <= pool.spending_period <= LONGEST_DURATION:
        yield "spending_period is out of range. Use 1s to 100 years."
    for name in ("max_min_runtime", "grace"):
        if not 0 <= (getattr(pool, name) or 0) <= LONGEST_DURATION:
            yield f"{name} is out of range. Use 0s to 100 years."
    for tier in pool.tiers:
        yield from (f"tier {tier.name[:40]!r}: {each}" for each in _tier_faults(pool, tier))


def _tier_faults(pool: PoolConfig, tier: Tier) -> Iterator[str]:
    if not tier.name or find_host_name_fault(f"{pool.host_prefix(tier)}{MAX_TIER_HOSTS**2}"):
        yield "its hosts are named after it. Use a few letters, digits, '.', '_' and '-'."
    yield from host_faults(tier.host)
    if not 0 <= tier.min_hosts <= tier.max_hosts <= MAX_TIER_HOSTS:
        yield f"use a min_hosts from 0 to max_hosts, and a max_hosts up to {MAX_TIER_HOSTS:,}."
    if not 0 <= tier.price <= MAX_MONEY:
        yield f"the price is {tier.price:g}. Use a number from 0 up."
    if bool(tier.grow.strip()) != bool(tier.shrink.strip()):
        yield "it has only one of grow and shrink. Give both commands."
    for name in ("join_timeout", "idle_after", "retry_after"):
        if not 0 < getattr(tier, name) <= LONGEST_DURATION:
            yield f"{name} is out of range. Use more than 0, and at most 100 years."
