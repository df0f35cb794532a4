"""Retrying with exponential backoff. Every retry loop in Tenure takes its pauses from here."""

import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from tenure.schemas.errors import Unavailable

if TYPE_CHECKING:
    from logging import Logger

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0

# A generator of its own leaves the random state of a program that uses the client alone.
jitter_source = random.Random()


def backoff(
    first: float = FIRST_PAUSE_SECONDS,
    longest: float = LONGEST_PAUSE_SECONDS,
    *,
    jitter: float = 0.5,
    timeout: float = math.inf,
) -> Iterator[float]:
    """Pauses in seconds that double from `first` to `longest`, until `timeout` has passed.

    Each is cut by a random fraction of up to `jitter`, so that a cluster's agents do not all come
    back at once. The timeout counts from when the first pause is taken.
    """
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        yield first * (1 - jitter_source.uniform(0, jitter))
        first = min(2 * first, longest)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    *,
    on: type[Exception] = Unavailable,
    pauses: Iterable[float] | None = None,
    logger: "Logger | None" = None,
) -> T:
    """Call `attempt` until it no longer raises `on`. By default it never gives up.

    When no pause is left, the error is raised. `logger` gets a warning whenever the error differs
    from the one before.
    """
    import asyncio  # `tenure submit` uses `backoff`, and starts faster without this.

    pauses, logged = iter(backoff() if pauses is None else pauses), ""
    while True:
        try:
            return await attempt()
        except on as error:
            if (pause := next(pauses, None)) is None:
                raise
            if logger and str(error) != logged:
                logger.warning("%s (Retrying.)", logged := str(error))
        await asyncio.sleep(pause)
