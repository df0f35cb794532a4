"""The time of day, in the journal's unit. The core and the folds never read it."""

import time

from tenure.schemas.units import Millis

NANOSECONDS_PER_MILLI = 1_000_000


def wall_clock() -> Millis:
    return time.time_ns() // NANOSECONDS_PER_MILLI
