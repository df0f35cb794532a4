"""The two clocks that the decision service reads."""

import asyncio
import time
from collections.abc import Callable

from tenure.schemas.units import SECOND, Millis

Clock = Callable[[], Millis]

NANOSECONDS_PER_MILLI = 1_000_000


def wall_clock() -> Millis:
    return time.time_ns() // NANOSECONDS_PER_MILLI


def steady_clock() -> Millis:
    """The event loop's own, so that it always agrees with the loop's timers."""
    return int(asyncio.get_running_loop().time() * SECOND)
