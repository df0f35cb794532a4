"""What a budget was owed of a pool, and how much of that arrived.

It is owed, hour by hour, the lesser of its share of the healthy GPUs and what its budgeted jobs
asked for. A surplus covers a lack in its own budget and pool alone.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import astuple, replace

from tenure.projections.metrics.tally import Grid, Tally
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, HOUR, Millis

Due = Callable[[Millis, Millis], float]  # a budget's share of the GPU time between two times


class Demand(NamedTuple):
    """What budgeted jobs, and then unallocated ones, asked for and held. A run asks too."""

    asked: Tally
    held: Tally
    asked_free: Tally
    held_free: Tally

    @staticmethod
    def none(grid: Grid) -> "Demand":
        return Demand(*(Tally(grid) for _ in Demand._fields))


class GpuTime(Frozen, frozen=True):
    """Totals, in GPU-milliseconds."""

    owed: float = 0
    delivered: float = 0  # the part of `owed` that arrived at some time in the period
    delivered_daily: float = 0  # the part that arrived on the same day
    held: float = 0  # by budgeted runs
    unallocated: float = 0  # held by the others
    wanted: float = 0  # by all jobs

    @property
    def occupied(self) -> float:
        return self.held + self.unallocated

    def followed_by(self, later: "GpuTime") -> "GpuTime":
        """Of one budget in one pool, over two periods that meet at the end of a day."""
        both = total((self, later))
        return replace(both, delivered=min(both.owed, both.held))


def owed_parts(asked: Tally, due: Due) -> dict[int, float]:
    """For each hour, the part of what a budget asked for that it was owed."""
    start, end, _ = asked.grid
    return {
        hour: min(1.0, due(start + hour * HOUR, min(end, start + (hour + 1) * HOUR)) / amount)
        for hour, amount in asked.by(HOUR).items()
        if amount > 0
    }


def owed_for(asked: Tally, parts: dict[int, float]) -> Tally:
    """`asked` is a budget's, or one user's in it: all that is asked in an hour is owed alike."""
    owed, grain = Tally(asked.grid), asked.grid.grain
    for slot, amount in asked.slots.items():
        owed.slots[slot] = amount * parts.get(slot * grain // HOUR, 0)
    return owed


def settle(demand: Demand, owed: Tally) -> GpuTime:
    held_daily = demand.held.by(DAY)
    return GpuTime(
        owed=owed.total(),
        delivered=min(owed.total(), demand.held.total()),
        delivered_daily=sum(min(due, held_daily[day]) for day, due in owed.by(DAY).items()),
        held=demand.held.total(),
        unallocated=demand.held_free.total(),
        wanted=demand.asked.total() + demand.asked_free.total(),
    )


def total(times: Iterable[GpuTime]) -> GpuTime:
    """Of several budgets or pools."""
    return GpuTime(*map(sum, zip(*map(astuple, times), strict=True)))
