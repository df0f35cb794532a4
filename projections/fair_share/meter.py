"""A meter: a rate that changes over time, summed over a sliding window of fixed buckets."""

from collections.abc import Sequence
from itertools import accumulate, repeat

import msgspec

from tenure.schemas.units import Millis

BUCKETS = 168  # an hour each, in a window of 7 days
RECENT_BUCKETS = 24
RECENT_WEIGHT = 3 * BUCKETS // RECENT_BUCKETS

_NOTHING_KEPT = (-1, 0)


class Meter(msgspec.Struct, array_like=True, dict=True):
    """It can be read at any time from its last change on, and reading does not change it."""

    window: Millis
    rate: int = 0
    since: Millis = 0  # the last change
    total: int = 0  # rate times milliseconds, from the beginning up to `since`
    # The total as each bucket began, up to that of `since`.
    marks: list[int] = msgspec.field(default_factory=lambda: [0] * (BUCKETS + 1))
    # A bucket, and what `history` subtracts during it. This cache is no field, so it is not stored.
    _faded = _NOTHING_KEPT

    def add(self, now: Millis, change: int) -> None:
        last, current = self.since * BUCKETS // self.window, now * BUCKETS // self.window
        if current > last:
            begun = range(max(last + 1, current - BUCKETS), current + 1)
            new = map(self._total_before, begun) if self.rate else repeat(self.total, len(begun))
            self.marks = [*self.marks[len(begun) :], *new]
        if current != self._faded[0]:
            self._faded = _NOTHING_KEPT
        self.total += self.rate * (now - self.since)
        self.since = now
        self.rate += change

    def backdate(self, now: Millis, step: Millis, amounts: Sequence[int]) -> None:
        """Adds past use: one amount of rate times milliseconds for each `step`, newest first."""
        self.add(now, 0)
        by_age = [0] * (BUCKETS + 2)
        for steps_ago, amount in enumerate(amounts):
            age = self._bucket(now) - self._bucket(now - steps_ago * step - step // 2)
            by_age[min(age, BUCKETS + 1)] += amount
        *before_marks, total = accumulate(reversed(by_age))
        self.marks = [mark + more for mark, more in zip(self.marks, before_marks, strict=True)]
        self.total, self._faded = self.total + total, _NOTHING_KEPT

    def in_window(self, now: Millis) -> int:
        """Rate times milliseconds, over the window and the bucket in progress."""
        return self._total_at(now) - self._total_before(self._bucket(now) - BUCKETS)

    def recent(self, now: Millis) -> int:
        """Rate times milliseconds, over the last seventh of the window."""
        return self._total_at(now) - self._total_before(self._bucket(now) - RECENT_BUCKETS)

    def history(self, now: Millis) -> int:
        """(The mean rate over the window + 3 x that over its last seventh) x the window."""
        bucket = now * BUCKETS // self.window
        if bucket != self._faded[0]:
            old = self._total_before(bucket - BUCKETS)
            recent = self._total_before(bucket - RECENT_BUCKETS)
            self._faded = bucket, old + RECENT_WEIGHT * recent
        return (1 + RECENT_WEIGHT) * (self.total + self.rate * (now - self.since)) - self._faded[1]

    def forecast(self, now: Millis) -> int:
        """The history at the end of this bucket. It is constant until then, so it can be cached."""
        rest = self._edge(self._bucket(now) + 1) - now
        return self.history(now) + (1 + RECENT_WEIGHT) * self.rate * rest

    def part(self, now: Millis, numerator: int, denominator: int) -> "Meter":
        """A meter with a rate of 0, whose past is that fraction of this one's."""
        copy = Meter(self.window, self.rate, self.since, self.total, self.marks)
        copy.add(now, 0)
        copy.marks = [mark * numerator // denominator for mark in copy.marks]
        copy.total, copy.rate = copy.total * numerator // denominator, 0
        return copy

    def include(self, past: "Meter") -> None:
        """Adds a past that `part` has just made."""
        self.add(past.since, 0)
        self.marks = [mark + more for mark, more in zip(self.marks, past.marks, strict=True)]
        self.total, self._faded = self.total + past.total, _NOTHING_KEPT

    def rewindowed(self, now: Millis, window: Millis) -> "Meter":
        """The same past in the buckets of another window. What was forgotten counts as nothing."""
        copy = Meter(window, self.rate, now, self._total_at(now))
        if copy.total:  # Totals never fall, so with a total of 0 every mark is 0 too.
            current = copy._bucket(now)
            edges = map(copy._edge, range(current - BUCKETS, current + 1))
            copy.marks = [self._total_at(edge) for edge in edges]
        return copy

    def _bucket(self, time: Millis) -> int:
        return time * BUCKETS // self.window

    def _edge(self, bucket: int) -> Millis:
        return -(-bucket * self.window // BUCKETS)

    def _total_before(self, bucket: int) -> int:
        age = self._bucket(self.since) - bucket
        return self._total_at(self._edge(bucket)) if age < 0 else self.marks[max(0, BUCKETS - age)]

    def _total_at(self, time: Millis) -> int:
        if time >= self.since:
            return self.total + self.rate * (time - self.since)
        bucket = self._bucket(time)
        start, end = self._edge(bucket), min(self._edge(bucket + 1), self.since)
        before = self._total_before(bucket)
        after = self.total if end == self.since else self._total_before(bucket + 1)
        return before + (after - before) * (time - start) // (end - start)
