"""Decisions about the tiers of an elastic pool: orders to their providers, and pauses."""

from tenure.schemas.frozen import Tagged
from tenure.schemas.units import Millis


class Grow(Tagged, frozen=True):
    """A provider is to supply these hosts, at `price` an hour each, to join by `until`."""

    number: int
    pool: str
    tier: str
    hosts: tuple[str, ...]
    price: float
    until: Millis
    reason: str


class Shrink(Tagged, frozen=True):
    """A provider is to take back a host, which has been removed or has never joined."""

    number: int
    pool: str
    tier: str
    host: str
    reason: str


class EndOrder(Tagged, frozen=True):
    """That grow or shrink has been carried out or given up, and is not tried again."""

    number: int
    reason: str


class PauseTier(Tagged, frozen=True):
    """No host is asked of a tier until this time."""

    pool: str
    tier: str
    until: Millis
    reason: str


AboutTier = Grow | Shrink | EndOrder | PauseTier
