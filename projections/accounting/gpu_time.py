"""GPU time: what a budget asked for, was owed, and held, over a period.

Hour by hour, a budget is owed the lesser of its share of the healthy GPUs and what its budgeted
jobs ask for. Holding more at one time makes up for holding less at another, but only within the
same budget and pool.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import astuple, replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member, parts_of_run
from tenure.schemas.units import DAY, HOUR, WHOLE, Millis


class Grid(NamedTuple):
    """A period, cut into slots from its start. `slot_length` divides an hour."""

    start: Millis
    end: Millis
    slot_length: Millis = HOUR


class GpuTimeSlots:
    """GPU-milliseconds in each slot of a grid. Empty slots are left out."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.slots: dict[int, float] = defaultdict(float)

    def add(self, start: Millis, end: Millis, gpus: float) -> None:
        origin, last, slot_length = self.grid
        start, end = max(start - origin, 0), min(end, last) - origin
        while start < end:
            slot = start // slot_length
            until = min(end, (slot + 1) * slot_length)
            self.slots[slot] += gpus * (until - start)
            start = until

    def include(self, other: "GpuTimeSlots") -> None:
        for slot, amount in other.slots.items():
            self.slots[slot] += amount

    def total(self) -> float:
        return sum(self.slots.values())

    def by(self, length: Millis, origin: Millis | None = None) -> dict[int, float]:
        """The sums over longer slots, counted from `origin` or from the grid's start."""
        offset = 0 if origin is None else self.grid.start - origin
        sums: dict[int, float] = defaultdict(float)
        for slot, amount in self.slots.items():
            sums[(offset + slot * self.grid.slot_length) // length] += amount
        return sums


Due = Callable[[Millis, Millis], float]  # a budget's share of the GPU time between two times


class Demand(NamedTuple):
    """What budgeted jobs asked for and held, and the same for unallocated (`_free`) jobs.

    A running job counts as asking.
    """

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
    held: float = 0  # held by budgeted runs
    unallocated: float = 0  # held by unallocated runs
    wanted: float = 0  # asked for by all jobs

    @property
    def occupied(self) -> float:
        return self.held + self.unallocated

    def followed_by(self, later: "GpuTime") -> "GpuTime":
        """The totals of one budget in one pool over two consecutive runs of whole days."""
        both = total((self, later))
        return replace(both, delivered=min(both.owed, both.held))


def owed_fractions(asked: GpuTimeSlots, due: Due) -> dict[int, float]:
    """For each hour, the fraction of what a budget asked for that it was owed."""
    start, end, _ = asked.grid
    return {
        hour: min(1.0, due(start + hour * HOUR, min(end, start + (hour + 1) * HOUR)) / amount)
        for hour, amount in asked.by(HOUR).items()
        if amount > 0
    }


def owed_for(asked: GpuTimeSlots, fractions: dict[int, float]) -> GpuTimeSlots:
    """What was owed of `asked`, a budget's or one user's. All its users get the same fraction."""
    owed, slot_length = GpuTimeSlots(asked.grid), asked.grid.slot_length
    for slot, amount in asked.slots.items():
        owed.slots[slot] = amount * fractions.get(slot * slot_length // HOUR, 0)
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
    """The sum over several budgets or pools."""
    return GpuTime(*map(sum, zip(*map(astuple, times), strict=True)))


class Protection(NamedTuple):
    """The protection that a run declared, and how much of it the run used, in GPU-milliseconds."""

    declared: int
    used: int


def protection_of(members: tuple[Member, ...], min_runtime: Millis, lasted: Millis) -> Protection:
    parts = parts_of_run(members)
    return Protection(parts * min_runtime // WHOLE, parts * min(lasted, min_runtime) // WHOLE)
