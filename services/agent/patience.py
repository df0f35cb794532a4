"""How an agent waits: for news, and for a control plane that is down."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from tenure.schemas.errors import Unavailable

T = TypeVar("T")

FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 2.0


def pauses(
    first: float = FIRST_RETRY_SECONDS, longest: float = LONGEST_RETRY_SECONDS
) -> Iterator[float]:
    """Doubling, and uneven, so that a cluster's agents do not all come back at once."""
    while True:
        yield first * random.uniform(0.5, 1)
        first = min(2 * first, longest)


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call for as long as the control plane is unavailable."""
    waits = pauses()
    while True:
        with suppress(Unavailable):
            return await call()
        await asyncio.sleep(next(waits))
