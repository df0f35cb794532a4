"""Limits each token's requests, and the API's time that its reading takes.

A count alone would protect nobody: one list of 10,000 jobs costs hundreds of submissions.
"""

import time
from collections.abc import Hashable
from math import ceil

from tenure.schemas.api import TokenView
from tenure.services.api.errors import Throttled

REQUESTS_PER_SECOND = 5000
REQUESTS_IN_A_BURST = 20_000
READING_PER_SECOND = 0.5  # in seconds of the API's time
READING_IN_A_BURST = 5.0
LEAST_SWEEP = 10_000


class Allowance:
    """A token bucket. It keeps only the time at which it will be full again."""

    __slots__ = ("_burst_seconds", "_rate", "full_at")

    def __init__(self, rate: float, burst: float) -> None:
        self.full_at = 0.0
        self._rate = rate
        self._burst_seconds = burst / rate

    def spend(self, amount: float, now: float) -> None:
        self.full_at = max(self.full_at, now) + amount / self._rate

    def overdrawn_for(self, now: float) -> float:
        return self.full_at - self._burst_seconds - now


class Throttle:
    def __init__(self) -> None:
        self._callers: dict[Hashable, tuple[Allowance, Allowance]] = {}
        self._sweep_at = LEAST_SWEEP

    def admit(self, token: TokenView, host: str | None, method: str) -> Allowance | None:
        """Raise `Throttled`, or give the allowance that is to pay for the request's time.

        Each run's credential counts apart, and so does each host that one token speaks for.
        """
        now, caller = time.monotonic(), (token.id, token.job, host)
        requests, reading = self._callers.get(caller) or self._open(caller, now)
        if (wait := requests.overdrawn_for(now)) > 0:
            raise _refusal(f"sends over {REQUESTS_PER_SECOND:,} requests a second", wait)
        is_reading = method == "GET" and host is None  # An agent's work must not wait.
        if is_reading and (wait := reading.overdrawn_for(now)) > 0:
            raise _refusal(f"keeps the API reading over {READING_PER_SECOND:.0%} of the time", wait)
        requests.spend(1, now)
        return reading if is_reading else None

    def _open(self, caller: Hashable, now: float) -> tuple[Allowance, Allowance]:
        if len(self._callers) >= self._sweep_at:  # A full allowance is as good as a new one.
            known = self._callers.items()
            self._callers = {k: both for k, both in known if any(a.full_at > now for a in both)}
            self._sweep_at = max(LEAST_SWEEP, 2 * len(self._callers))
        both = self._callers[caller] = (
            Allowance(REQUESTS_PER_SECOND, REQUESTS_IN_A_BURST),
            Allowance(READING_PER_SECOND, READING_IN_A_BURST),
        )
        return both


def _refusal(excess: str, wait: float) -> Throttled:
    return Throttled(
        f"this token {excess}. Try again in {ceil(wait)} s. Submit in arrays or batches, "
        "and use `wait` in place of polling.",
        ceil(wait),
    )
