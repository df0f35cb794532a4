"""Settles what one check says, so that a check that flaps does not churn its host.

It has no I/O and no clock. A host is quick to be called sick, and slow to be called well again.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tenure.schemas.hosts import Condition
from tenure.schemas.units import SECOND, Millis

FAILURES_TO_WORSEN = 2
PASSES_TO_IMPROVE = 3
RESULTS_TO_SETTLE = 6  # With no two failures in a row by then, a well host would have stayed well.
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


def worst(findings: Iterable[CheckResult]) -> CheckResult:
    """The worst condition, with every different detail, the worst first."""
    ordered = sorted(findings, key=lambda finding: -finding.severity) or [WELL]
    details = dict.fromkeys(finding.detail for finding in ordered if finding.detail)
    return CheckResult(ordered[0].condition, "; ".join(details))


class Debouncer:
    """`settled` is None until the check has been looked at often enough."""

    def __init__(self) -> None:
        self.settled: CheckResult | None = None
        self._looks: deque[CheckResult] = deque(maxlen=RESULTS_TO_SETTLE)

    def add(self, finding: CheckResult) -> None:
        self._looks.append(finding)
        at_least = min(self._last(FAILURES_TO_WORSEN), key=lambda f: f.severity, default=WELL)
        at_most = max(self._last(PASSES_TO_IMPROVE), key=lambda f: f.severity, default=None)
        if at_least.severity > (self.settled or WELL).severity:
            self.settled = at_least
        elif self.settled is None:
            if at_most == WELL or len(self._looks) == RESULTS_TO_SETTLE:
                self.settled = WELL
        elif at_most is not None and at_most.severity < self.settled.severity:
            self.settled = at_most

    @property
    def is_failing(self) -> bool:
        return self.settled not in (None, WELL)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the last look was worse than the verdict, so that the next one decides."""
        return self._looks[-1].severity > (self.settled or WELL).severity

    def pause(self, interval: Millis) -> Millis:
        """How long to wait, after a look, before the next."""
        if self.is_in_doubt:
            return min(interval, PAUSE_AFTER_A_FAILURE)
        return interval if self.settled else min(interval, PAUSE_WHILE_UNSETTLED)

    def _last(self, count: int) -> list[CheckResult]:
        """The newest first, and none if there are not that many yet."""
        return list(reversed(self._looks))[:count] if len(self._looks) >= count else []
