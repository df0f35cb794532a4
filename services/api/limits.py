"""Limits each token's requests, and the API's time that its reading takes.

A count alone would protect nobody: one list of 10,000 jobs costs hundreds of submissions.
"""

import time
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
READING_PER_SECOND = 0.5  # in seconds of the API's time
READING_IN_A_BURST = 5.0
LEAST_SWEEP = 10_000

BYTES_PER_DAY = 1024**3
BYTES_IN_A_BURST = 512 * 1024**2
BYTES_PER_RECORD = 256  # besides its own: its framing, and the decision that answers it

MAX_OPEN_REQUESTS = 4096
MAX_HELD_BYTES = 8 * MAX_BODY_BYTES
BUFFERED_BYTES = 64 * 1024  # A smaller response goes into the socket's buffer at once.

READ_TIME_BUCKET = "tenure.payer"  # in a request's state: the allowance that its work is taken from
_REQUEST = "tenure.in_flight"  # in a request's state


class TokenBucket:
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


class RateLimiter:
    def __init__(self) -> None:
        self._callers: dict[Hashable, tuple[TokenBucket, TokenBucket]] = {}
        self._sweep_at = LEAST_SWEEP

    def admit(self, token: TokenView, host: str | None, method: str) -> TokenBucket | None:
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

    def _open(self, caller: Hashable, now: float) -> tuple[TokenBucket, TokenBucket]:
        if len(self._callers) >= self._sweep_at:  # A full allowance is as good as a new one.
            known = self._callers.items()
            self._callers = {k: both for k, both in known if any(a.full_at > now for a in both)}
            self._sweep_at = max(LEAST_SWEEP, 2 * len(self._callers))
        both = self._callers[caller] = (
            TokenBucket(REQUESTS_PER_SECOND, REQUESTS_IN_A_BURST),
            TokenBucket(READING_PER_SECOND, READING_IN_A_BURST),
        )
        return both


def _refusal(excess: str, wait: float) -> Throttled:
    return Throttled(
        f"this token {excess}. Try again in {ceil(wait)} s. Submit in arrays or batches, "
        "and use `wait` in place of polling.",
        ceil(wait),
    )


_quota: ContextVar[TokenBucket | None] = ContextVar("quota", default=None)


class WriteQuotas:
    """There are only so many people and hosts, so no quota is ever dropped."""

    def __init__(self) -> None:
        self._quotas: dict[Hashable, TokenBucket] = {}

    def charge_to(self, token: TokenView, kind: Hashable) -> None:
        """What the current request writes is taken from its caller's quota for this kind.

        So whoever has submitted too much can still cancel. An administrator has no quota, since
        one such token may submit for everybody.
        """
        key = token.user, kind
        if token.role is not Role.ADMIN and key not in self._quotas:
            self._quotas[key] = TokenBucket(BYTES_PER_DAY / 86_400, BYTES_IN_A_BURST)
        _quota.set(None if token.role is Role.ADMIN else self._quotas[key])


def charge_write_quota(records: Collection[bytes]) -> None:
    """Call it before writing them. It raises `Throttled` once the quota is used up."""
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
    requests: int = 0
    size: int = 0


class _Request:
    def __init__(self, loads: dict[Hashable, _Load]) -> None:
        self._loads = loads
        self._caller: Hashable | None = None
        self._size = 0

    def begin(self, caller: Hashable, size: int) -> None:
        load = self._loads.setdefault(caller, _Load())
        if load.requests >= MAX_OPEN_REQUESTS:
            raise Throttled(
                f"you have {load.requests:,} requests open, which is the limit. Close some, or "
                "wait for an array in place of each of its tasks.",
                retry_after=1,
            )
        if load.size >= MAX_HELD_BYTES:
            raise Throttled(
                f"your open requests hold {load.size:,} bytes, and the limit is "
                f"{MAX_HELD_BYTES:,}. Let some finish first.",
                retry_after=1,
            )
        self._caller = caller
        load.requests += 1
        self.hold(size)

    def hold(self, size: int) -> None:
        if self._caller is not None:
            self._size += size
            self._loads[self._caller].size += size

    def end(self) -> None:
        if self._caller is not None:
            load = self._loads[self._caller]
            load.requests -= 1
            load.size -= self._size
            if not load.requests:
                del self._loads[self._caller]


class InFlightLimiter:
    def __init__(self) -> None:
        self._loads: dict[Hashable, _Load] = {}

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Any, receive: Any, send: Any) -> None:
            request = scope["state"][_REQUEST] = _Request(self._loads)

            async def send_and_wait(message: Any) -> None:
                """The server takes a second message only once the client has read the first."""
                if (size := len(message.get("body", b""))) > BUFFERED_BYTES:
                    request.hold(size)
                    await send(message | {"more_body": True})
                    message = message | {"body": b""}
                await send(message)

            try:
                await app(scope, receive, send_and_wait)
            finally:
                request.end()

        return counted


def admit_in_flight(scope: Any, token: TokenView, host: str | None) -> None:
    """Raise `Throttled`, or count the request until it ends.

    All of a person's tokens count together, and so do all of their runs. Reads count apart from
    writes, so that whoever waits for too much can still cancel it.
    """
    if scope["type"] == "websocket" and token.role is Role.AGENT:
        return  # It answers a client's connection, which is counted.
    is_reading = scope.get("method", "GET") == "GET"
    caller = token.user, token.job is None, host, is_reading
    scope["state"][_REQUEST].begin(caller, 0 if is_reading else _largest_body(scope))


def _largest_body(scope: Any) -> int:
    headers = dict(scope["headers"])
    is_chunked = b"transfer-encoding" in headers
    return MAX_BODY_BYTES if is_chunked else int(headers.get(b"content-length", 0))
