"""A check's result, and the debouncing that keeps a flapping check from churning its host.

A host is quick to be called sick, and slow to be called well again. There is no I/O or clock here.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tenure.schemas.hosts import Condition
from tenure.schemas.units import SECOND, Millis

FAILURES_TO_WORSEN = 2
PASSES_TO_IMPROVE = 3
RESULTS_TO_SETTLE = 6  # A new check that has not failed twice in a row by then counts as well.
PAUSE_AFTER_A_FAILURE: Millis = 5 * SECOND
PAUSE_WHILE_UNSETTLED: Millis = SECOND


class CheckResult(NamedTuple):
    condition: Condition
    detail: str = ""

    @property
    def severity(self) -> int:
        return list(Condition).index(self.condition)


WELL = CheckResult(Condition.WELL)


def degraded(detail: str) -> CheckResult:
    return CheckResult(Condition.DEGRADED, detail)


def worst(results: Iterable[CheckResult]) -> CheckResult:
    """The worst condition, with every different detail, the worst first."""
    ordered = sorted(results, key=lambda result: -result.severity) or [WELL]
    details = dict.fromkeys(result.detail for result in ordered if result.detail)
    return CheckResult(ordered[0].condition, "; ".join(details))


class Debouncer:
    """Settles one check's results. `settled` is None until there have been enough of them."""

    def __init__(self) -> None:
        self.settled: CheckResult | None = None
        self._results: deque[CheckResult] = deque(maxlen=RESULTS_TO_SETTLE)

    def add(self, result: CheckResult) -> None:
        self._results.append(result)
        at_least = min(self._last(FAILURES_TO_WORSEN), key=lambda r: r.severity, default=WELL)
        at_most = max(self._last(PASSES_TO_IMPROVE), key=lambda r: r.severity, default=None)
        if at_least.severity > (self.settled or WELL).severity:
            self.settled = at_least
        elif self.settled is None:
            if at_most == WELL or len(self._results) == RESULTS_TO_SETTLE:
                self.settled = WELL
        elif at_most is not None and at_most.severity < self.settled.severity:
            self.settled = at_most

    @property
    def is_failing(self) -> bool:
        return self.settled not in (None, WELL)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the last result was worse than the settled one, so that the next one decides."""
        return self._results[-1].severity > (self.settled or WELL).severity

    def pause(self, interval: Millis) -> Millis:
        """How long to wait before the check runs again."""
        if self.is_in_doubt:
            return min(interval, PAUSE_AFTER_A_FAILURE)
        return interval if self.settled else min(interval, PAUSE_WHILE_UNSETTLED)

    def _last(self, count: int) -> list[CheckResult]:
        """The last results, newest first, or none if there are not that many yet."""
        return list(reversed(self._results))[:count] if len(self._results) >= count else []
