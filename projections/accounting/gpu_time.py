"""GPU time within a period, slot by slot."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import astuple, replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member
from tenure.schemas.units import DAY, HOUR, WHOLE, Millis


class Grid(NamedTuple):
    """A period in slots that count from its start. The `grain` divides an hour."""

    start: Millis
    end: Millis
    grain: Millis = HOUR


class GpuTimeSlots:
    """GPU-milliseconds in each slot that has any."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.slots: dict[int, float] = defaultdict(float)

    def add(self, start: Millis, end: Millis, gpus: float) -> None:
        origin, last, grain = self.grid
        start, end = max(start - origin, 0), min(end, last) - origin
        while start < end:
            slot = start // grain
            until = min(end, (slot + 1) * grain)
            self.slots[slot] += gpus * (until - start)
            start = until

    def include(self, other: "GpuTimeSlots") -> None:
        for slot, amount in other.slots.items():
            self.slots[slot] += amount

    def total(self) -> float:
        return sum(self.slots.values())

    def by(self, length: Millis, origin: Millis | None = None) -> dict[int, float]:
        """In longer slots, which count from `origin`, or else from the period's start."""
        lead = 0 if origin is None else self.grid.start - origin
        sums: dict[int, float] = defaultdict(float)
        for slot, amount in self.slots.items():
            sums[(lead + slot * self.grid.grain) // length] += amount
        return sums


# MERGED: What a budget was owed of a pool, and how much of that arrived.
# MERGED:
# MERGED: It is owed, hour by hour, the lesser of its share of the healthy GPUs and what its budgeted jobs
# MERGED: asked for. A surplus covers a lack in its own budget and pool alone.

Due = Callable[[Millis, Millis], float]  # a budget's share of the GPU time between two times


class Demand(NamedTuple):
    """What budgeted jobs, and then unallocated ones, asked for and held. A run asks too."""

    asked: GpuTimeSlots
    held: GpuTimeSlots
    asked_free: GpuTimeSlots
    held_free: GpuTimeSlots

    @staticmethod
    def none(grid: Grid) -> "Demand":
        return Demand(*(GpuTimeSlots(grid) for _ in Demand._fields))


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


def owed_fractions(asked: GpuTimeSlots, due: Due) -> dict[int, float]:
    """For each hour, the part of what a budget asked for that it was owed."""
    start, end, _ = asked.grid
    return {
        hour: min(1.0, due(start + hour * HOUR, min(end, start + (hour + 1) * HOUR)) / amount)
        for hour, amount in asked.by(HOUR).items()
        if amount > 0
    }


def owed_for(asked: GpuTimeSlots, parts: dict[int, float]) -> GpuTimeSlots:
    """`asked` is a budget's, or one user's in it: all that is asked in an hour is owed alike."""
    owed, grain = GpuTimeSlots(asked.grid), asked.grid.grain
    for slot, amount in asked.slots.items():
        owed.slots[slot] = amount * parts.get(slot * grain // HOUR, 0)
    return owed


def gpu_time_of(demand: Demand, owed: GpuTimeSlots) -> GpuTime:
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


# MERGED: The protection that a run declared, and the part of it that the run used.


class Protection(NamedTuple):
    """In GPU-milliseconds."""

    declared: int
    used: int


def protection_of(members: tuple[Member, ...], min_runtime: Millis, lasted: Millis) -> Protection:
    parts = sum(member.parts for member in members)
    return Protection(parts * min_runtime // WHOLE, parts * min(lasted, min_runtime) // WHOLE)
