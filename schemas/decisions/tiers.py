"""Decisions about the tiers of an elastic pool: orders to their providers, and pauses."""

from tenure.schemas import causes as c
from tenure.schemas.decisions.base import Explained
from tenure.schemas.units import Millis


class Grow(Explained, frozen=True):
    """A provider is to supply these hosts, at `price` an hour each, to join by `until`."""

    number: int
    pool: str
    tier: str
    hosts: tuple[str, ...]
    price: float
    until: Millis
    why: c.GrowCause | c.Text


class Shrink(Explained, frozen=True):
    """A provider is to take back a host, which has been removed or has never joined."""

    number: int
    pool: str
    tier: str
    host: str
    why: c.HostCause


class EndOrder(Explained, frozen=True):
    """That grow or shrink has been carried out or given up, and is not tried again."""

    number: int
    why: c.ProviderAnswered | c.Text


class PauseTier(Explained, frozen=True):
    """No host is asked of a tier until this time."""

    pool: str
    tier: str
    until: Millis
    why: c.HostCause | c.OnHost


AboutTier = Grow | Shrink | EndOrder | PauseTier
