"""The limits that keep one caller from exhausting an API. Each raises `Throttled`, which is a 429.

- `RateLimiter` limits how often requests begin, and how much of the API's time reads take. A count
  alone is not enough: one list of 10,000 jobs costs as much as hundreds of submissions.
- `WriteQuotas` limits the bytes added to the log and the stored environments. The journal keeps
  even refused events for ever, so one script could otherwise fill the disk in minutes.
- `InFlightLimiter` limits what unfinished requests hold: connections, and bodies in memory.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from math import ceil
from typing import Any

from litestar.types import ASGIApp

from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.http.protocol import MAX_BODY_BYTES
from tenure.services.api.errors import Throttled

REQUESTS_PER_SECOND = 5000
REQUESTS_IN_A_BURST = 20_000
READING_PER_SECOND = 0.5  # Seconds of the API's time.
READING_IN_A_BURST = 5.0
MIN_CALLERS_TO_SWEEP = 10_000

BYTES_PER_DAY = 1024**3
BYTES_IN_A_BURST = 512 * 1024**2
BYTES_PER_RECORD = 256  # Charged on top of a record's size, for its framing and its decision.

MAX_OPEN_REQUESTS = 4096
MAX_HELD_BYTES = 8 * MAX_BODY_BYTES
BUFFERED_BYTES = 64 * 1024  # A smaller response goes into the socket's buffer at once.

# The key, in a request's state, of the bucket that its time is charged to.
READ_TIME_BUCKET = "tenure.read_time_bucket"
_HELD = "tenure.in_flight"  # The key, in a request's state, of its caller and the bytes it holds.


class TokenBucket:
    """A token bucket that stores only the time at which it will be full again."""

    __slots__ = ("_burst_seconds", "_rate", "full_at")

    def __init__(self, rate: float, burst: float) -> None:
        self.full_at = 0.0
        self._rate = rate
        self._burst_seconds = burst / rate

    def spend(self, amount: float, now: float) -> None:
        self.full_at = max(self.full_at, now) + amount / self._rate

    def overdrawn_for(self, now: float) -> float:
        return self.full_at - self._burst_seconds - now


class RateLimiter:
    def __init__(self) -> None:
        self._callers: dict[Hashable, tuple[TokenBucket, TokenBucket]] = {}
        self._sweep_at = MIN_CALLERS_TO_SWEEP

    def admit(self, token: TokenView, host: str | None, method: str) -> TokenBucket | None:
        """Raise `Throttled`, or return the bucket to charge for the request's time, if any.

        Each run's credential has its own buckets, and so does each host that a token acts for.
        """
        now, caller = time.monotonic(), (token.id, token.job, host)
        requests, reading = self._callers.get(caller) or self._new_buckets(caller, now)
        if (wait := requests.overdrawn_for(now)) > 0:
            raise _throttled(f"sends over {REQUESTS_PER_SECOND:,} requests a second", wait)
        is_reading = method == "GET" and host is None  # An agent's reads are never held back.
        if is_reading and (wait := reading.overdrawn_for(now)) > 0:
            raise _throttled(
                f"keeps the API reading over {READING_PER_SECOND:.0%} of the time", wait
            )
        requests.spend(1, now)
        return reading if is_reading else None

    def _new_buckets(self, caller: Hashable, now: float) -> tuple[TokenBucket, TokenBucket]:
        if len(self._callers) >= self._sweep_at:  # A full bucket is the same as a new one.
            known = self._callers.items()
            self._callers = {k: pair for k, pair in known if any(b.full_at > now for b in pair)}
            self._sweep_at = max(MIN_CALLERS_TO_SWEEP, 2 * len(self._callers))
        buckets = self._callers[caller] = (
            TokenBucket(REQUESTS_PER_SECOND, REQUESTS_IN_A_BURST),
            TokenBucket(READING_PER_SECOND, READING_IN_A_BURST),
        )
        return buckets


def _throttled(excess: str, wait: float) -> Throttled:
    return Throttled(
        f"this token {excess}. Try again in {ceil(wait)} s. Submit in arrays or batches, and use "
        "`wait` instead of polling.",
        ceil(wait),
    )


_quota: ContextVar[TokenBucket | None] = ContextVar("quota", default=None)


class WriteQuotas:
    """There is one quota per user and kind of write. They are few, so none is ever dropped."""

    def __init__(self) -> None:
        self._quotas: dict[Hashable, TokenBucket] = defaultdict(
            lambda: TokenBucket(BYTES_PER_DAY / 86_400, BYTES_IN_A_BURST)
        )

    def charge_to(self, token: TokenView, kind: Hashable) -> None:
        """Choose the quota that the current request's writes are charged to.

        Each kind has its own, so a user who has submitted too much can still cancel. An
        administrator has no quota, since one such token may submit for everybody.
        """
        _quota.set(None if token.role is Role.ADMIN else self._quotas[token.user, kind])


def charge_write_quota(records: Collection[bytes]) -> None:
    """Call this before writing the records. It raises `Throttled` if the quota is used up."""
    if (quota := _quota.get()) is None or not records:
        return
    now = time.monotonic()
    if (wait := ceil(quota.overdrawn_for(now))) > 0:
        raise Throttled(
            f"your requests have stored too much: the limit is {BYTES_PER_DAY:,} bytes a day, "
            f"after the first {BYTES_IN_A_BURST:,}. Try again in {wait:,} s. Use arrays, keep long "
            "arguments in files, and give jobs the same environment.",
            wait,
        )
    quota.spend(sum(map(len, records)) + BYTES_PER_RECORD * len(records), now)


@dataclass(slots=True)
class _Load:
    """What one caller's open requests hold."""

    requests: int = 0
    size: int = 0


class InFlightLimiter:
    def __init__(self) -> None:
        self._loads: dict[Hashable, _Load] = {}

    def admit(self, scope: Any, token: TokenView, host: str | None) -> None:
        """Raise `Throttled`, or count the request until it ends.

        All of a person's tokens count together, and so do all of their runs. Reads and writes count
        separately, so a user with too many long polls open can still cancel their jobs.
        """
        if scope["type"] == "websocket" and token.role is Role.AGENT:
            return  # The client's end of the same connection is counted.
        is_reading = scope.get("method", "GET") == "GET"
        caller = token.user, token.job is None, host, is_reading
        load = self._loads.setdefault(caller, _Load())
        if load.requests >= MAX_OPEN_REQUESTS:
            raise Throttled(
                f"you have {load.requests:,} requests open, which is the limit. Close some, or "
                "wait for a whole array instead of each of its tasks.",
                retry_after=1,
            )
        if load.size >= MAX_HELD_BYTES:
            raise Throttled(
                f"your open requests hold {load.size:,} bytes, and the limit is "
                f"{MAX_HELD_BYTES:,}. Let some finish first.",
                retry_after=1,
            )
        load.requests += 1
        scope["state"][_HELD] = caller, 0
        self._hold(scope, 0 if is_reading else _largest_body(scope))

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Any, receive: Any, send: Any) -> None:
            async def send_and_wait(message: Any) -> None:
                """Wait until a large body is read: the server blocks the next message till then."""
                if (size := len(message.get("body", b""))) > BUFFERED_BYTES:
                    self._hold(scope, size)
                    await send(message | {"more_body": True})
                    message = message | {"body": b""}
                await send(message)

            try:
                await app(scope, receive, send_and_wait)
            finally:
                self._release(scope)

        return counted

    def _hold(self, scope: Any, size: int) -> None:
        if _HELD in scope["state"]:
            caller, held = scope["state"][_HELD]
            scope["state"][_HELD] = caller, held + size
            self._loads[caller].size += size

    def _release(self, scope: Any) -> None:
        if _HELD in scope["state"]:
            caller, held = scope["state"].pop(_HELD)
            load = self._loads[caller]
            load.requests -= 1
            load.size -= held
            if not load.requests:
                del self._loads[caller]


def _largest_body(scope: Any) -> int:
    headers = dict(scope["headers"])
    is_chunked = b"transfer-encoding" in headers
    return MAX_BODY_BYTES if is_chunked else int(headers.get(b"content-length", 0))
