"""What runs cost: the GPUs and CPU slots that they held, at the prices of that time.

A period is cut wherever a price changes. Within each span the cost is then time held times price.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tenure.projections.accounting.entries import Owner, Prices
from tenure.schemas.units import HOUR, WHOLE, Millis, Parts

BILLED = ("held", "held_free", "cpus", "cpus_free")  # the fields of `DemandChange` with a price


class PriceHistory:
    """Each pool's prices over time. A pool costs nothing until it is first given a price."""

    def __init__(self) -> None:
        self._times: dict[str, list[Millis]] = defaultdict(lambda: [0])
        self._prices: dict[str, list[Prices]] = defaultdict(lambda: [Prices()])

    def set(self, pool: str, time: Millis, prices: Prices) -> None:
        """Call it in order of time."""
        self._times[pool].append(time)
        self._prices[pool].append(prices)

    def at(self, pool: str, time: Millis) -> Prices:
        return self._prices[pool][bisect_right(self._times[pool], time) - 1]

    def spans(self, start: Millis, end: Millis, *pools: str) -> Iterator[tuple[Millis, Millis]]:
        """Cut a period wherever a price changes in these pools or, with none named, in any."""
        times = (time for pool in pools or self._times for time in self._times[pool])
        return pairwise(sorted({start, end, *(time for time in times if start < time < end)}))


class HeldChange(NamedTuple):
    """Changes of what an owner holds, summed for each field of `BILLED`.

    `late` is the sum of each change times how long after `since` it came.
    """

    owner: Owner
    since: Millis
    sizes: Sequence[Parts]
    late: Sequence[float]


class Bill:
    """Set `levels` to what is held at the start of the period, and then add its spans in order."""

    def __init__(self, prices: PriceHistory) -> None:
        self.prices = prices
        self.levels: dict[Owner, list[Parts]] = defaultdict(lambda: [0] * len(BILLED))

    def add_span(
        self, start: Millis, end: Millis, changes: Iterable[HeldChange]
    ) -> Iterator[tuple[Owner, dict[str, float]]]:
        """Yield what each owner is charged for a span in which no price changes."""
        held: dict[Owner, list[float]] = defaultdict(lambda: [0] * len(BILLED))
        for owner, levels in self.levels.items():
            held[owner] = [level * (end - start) for level in levels]
        for owner, since, sizes, late in changes:
            times, levels = held[owner], self.levels[owner]
            for field, size in enumerate(sizes):
                if size or late[field]:
                    times[field] += size * (end - since) - late[field]
                    levels[field] += size
        for owner, times in held.items():
            if not any(self.levels[owner]):
                del self.levels[owner]
            if any(times):
                yield owner, _charges(times, self.prices.at(owner.pool, start))


def _charges(times: Sequence[float], prices: Prices) -> dict[str, float]:
    gpu, gpu_free, cpu, cpu_free = (time / (WHOLE * HOUR) for time in times)
    return {
        "cpu_hours": cpu + cpu_free,
        "gpu_cost": (gpu + gpu_free) * prices.gpu_hour_price,
        "cpu_cost": (cpu + cpu_free) * prices.cpu_hour_price,
        "unallocated_cost": gpu_free * prices.gpu_hour_price + cpu_free * prices.cpu_hour_price,
    }
