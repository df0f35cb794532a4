"""What a pool had, and whose share of it was what, at each time."""

from bisect import bisect_right
from collections import defaultdict

from tenure.schemas.config import ROOT
from tenure.schemas.units import Millis


class Course:
    """A figure that holds until it is next set. It is 0 before the first time."""

    def __init__(self) -> None:
        self._times: list[Millis] = [0]
        self._values: list[float] = [0]
        self._sums: list[float] = [0]  # up to each time

    def set(self, time: Millis, value: float) -> None:
        """Times must not fall."""
        self._sums.append(self._sum_until(time))
        self._times.append(time)
        self._values.append(value)

    def sum_between(self, start: Millis, end: Millis) -> float:
        return self._sum_until(end) - self._sum_until(start)

    def spans(self, start: Millis, end: Millis) -> list[tuple[Millis, Millis, float]]:
        first, last = bisect_right(self._times, start), bisect_right(self._times, end)
        edges = self._times[first:last]
        values = self._values[first - 1 : last]
        return list(zip([start, *edges], [*edges, end], values, strict=True))

    def _sum_until(self, time: Millis) -> float:
        last = bisect_right(self._times, time) - 1
        return self._sums[last] + self._values[last] * (time - self._times[last])


class Supply:
    """One pool's GPUs, and each budget's share."""

    def __init__(self) -> None:
        self.owned, self.healthy = Course(), Course()
        self.shares: dict[str, Course] = defaultdict(Course)

    def due(self, budget: str, start: Millis, end: Millis) -> float:
        """Its share of the healthy GPU time."""
        if budget == ROOT:
            return self.healthy.sum_between(start, end)
        spans = self.shares[budget].spans(start, end)
        return sum(share * self.healthy.sum_between(first, last) for first, last, share in spans)
