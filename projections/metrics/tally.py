"""GPU time within a period, slot by slot."""

from collections import defaultdict
from typing import NamedTuple

from tenure.schemas.units import HOUR, Millis


class Grid(NamedTuple):
    """A period in slots that count from its start. The `grain` divides an hour."""

    start: Millis
    end: Millis
    grain: Millis = HOUR


class Tally:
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

    def include(self, other: "Tally") -> None:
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
