"""Why an elastic pool asks a provider for hosts, gives them back, or pauses a tier."""

from tenure.schemas.causes.base import DecisionCause, with_detail
from tenure.schemas.units import Millis, Parts, amount_of, format_duration
from tenure.schemas.wording import plural


class BelowMinHosts(DecisionCause, frozen=True):
    tier: str
    min_hosts: int

    def __str__(self) -> str:
        return f"{self.tier} keeps {plural(self.min_hosts, 'host')}"


class JobWaiting(DecisionCause, frozen=True):
    """A job waits for so many thousandths of a `unit`, which is GPU or CPU."""

    job: int
    parts: Parts
    unit: str

    def __str__(self) -> str:
        return f"job {self.job} waits for {plural(amount_of(self.parts), self.unit)}"


class ProviderAnswered(DecisionCause, frozen=True):
    """A provider has carried out an order or, with a `fault`, could not."""

    fault: str = ""

    def __str__(self) -> str:
        return with_detail("the provider failed" if self.fault else "carried out", self.fault)


class NeverJoined(DecisionCause, frozen=True):
    words = "{host} never joined"
    host: str


class AboveMaxHosts(DecisionCause, frozen=True):
    tier: str
    max_hosts: int

    def __str__(self) -> str:
        return f"given back, as {self.tier} may have {plural(self.max_hosts, 'host')}"


class PoolSpending(DecisionCause, frozen=True):
    """What a pool has spent in the last `duration`, against its cap."""

    pool: str
    spent: float
    cap: float
    duration: Millis

    def __str__(self) -> str:
        period = format_duration(self.duration)
        return f"{self.pool} has spent {self.spent:,.2f} of its {self.cap:,.2f} in {period}"


class NearSpendingCap(DecisionCause, frozen=True):
    words = "given back, as {spending}"
    spending: PoolSpending


class HostUnused(DecisionCause, frozen=True):
    words = "given back, as it has been idle for {duration}"
    duration: Millis


class ReplacedByIdleHost(DecisionCause, frozen=True):
    words = "given back, as {host} is idle and can take its work"
    host: str


GrowCause = BelowMinHosts | JobWaiting
ShrinkCause = (
    ProviderAnswered | NeverJoined | AboveMaxHosts | NearSpendingCap | HostUnused
) | ReplacedByIdleHost
