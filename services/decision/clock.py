"""The clock that a leader keeps time by."""

import asyncio
from collections.abc import Callable

from tenure.schemas.units import SECOND, Millis

Clock = Callable[[], Millis]


def steady_clock() -> Millis:
    """The event loop's monotonic clock, so that it always agrees with the loop's timers."""
    return int(asyncio.get_running_loop().time() * SECOND)
