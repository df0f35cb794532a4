"""The hosts that pools have asked of providers, the orders under way, and what it all costs."""

from typing import assert_never

import msgspec

from tenure.projections.fair_share.meter import Meter
from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import Config
from tenure.schemas.units import HOUR, Millis

PRICE_UNITS = 10**6  # to one of the currency, so that a price is a whole number


def price_of(amount: float) -> int:
    return round(amount * PRICE_UNITS)


class GrownHost(msgspec.Struct, gc=False):
    """A host of a tier, from the grow that asks for it to the shrink that gives it back."""

    name: str
    pool: str
    tier: str
    price: int
    join_by: Millis
    used: Millis  # when it joined, or a budgeted run last left it


class Fleet(msgspec.Struct):
    grown_hosts: dict[str, GrownHost] = {}  # oldest first
    orders: dict[int, d.Grow | d.Shrink] = {}  # that a provider has yet to carry out
    pauses: dict[str, dict[str, d.PauseTier]] = {}  # the last, by pool and then tier
    spending: dict[str, Meter] = {}  # by pool
    last_order: int = 0
    last_host: int = 0  # the number in the name of the last that was grown

    def grown_hosts_of(self, pool: str, tier: str | None = None) -> list[GrownHost]:
        hosts = self.grown_hosts.values()
        return [each for each in hosts if each.pool == pool and tier in (None, each.tier)]

    def pause_of(self, pool: str, tier: str, now: Millis) -> d.PauseTier | None:
        pause = self.pauses.get(pool, {}).get(tier)
        return pause if pause and pause.until > now else None

    def spent(self, pool: str, now: Millis, ahead: Millis = 0) -> float:
        """In the pool's spending period, plus what the time `ahead` would cost at today's rate."""
        meter = self.spending.get(pool)
        return (meter.in_window(now) + meter.rate * ahead) / HOUR / PRICE_UNITS if meter else 0.0

    def configure(self, config: Config, now: Millis) -> None:
        for pool in (pool for pool in config.pools if pool.tiers):
            meter = self.spending.setdefault(pool.name, Meter(pool.spending_period))
            if meter.window != pool.spending_period:
                self.spending[pool.name] = meter.rewindowed(now, pool.spending_period)

    def apply(self, decision: d.AboutTier, now: Millis) -> None:
        match decision:
            case d.Grow(number, pool, tier, hosts):
                price = price_of(decision.price)
                for name in hosts:
                    self.grown_hosts[name] = GrownHost(name, pool, tier, price, decision.until, now)
                self.spending[pool].add(now, price * len(hosts))
                self.orders[number], self.last_order = decision, number
                self.last_host += len(hosts)
            case d.Shrink(number, pool, _, host):
                self.spending[pool].add(now, -self.grown_hosts.pop(host).price)
                self.orders[number], self.last_order = decision, number
            case d.EndOrder(number):
                del self.orders[number]
            case d.PauseTier(pool, tier):
                self.pauses.setdefault(pool, {})[tier] = decision
            case _:
                assert_never(decision)

    def note_use(self, host: str, now: Millis) -> None:
        if grown := self.grown_hosts.get(host):
            grown.used = now
