"""The classes of jobs that waits are reported by, and percentiles of waits, in seconds."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

from tenure.schemas.http.reports import Spread
from tenure.schemas.units import MINUTE, Millis

DEBUG, UNALLOCATED = "debug", "unallocated"
WIDTHS = {"1-8": 8, "9-64": 64, "65+": math.inf}
CLASSES = (DEBUG, *WIDTHS, UNALLOCATED)
DEBUG_GPUS, DEBUG_MIN_RUNTIME = 2, 15 * MINUTE
NEVER_STARTED = math.inf


def width_class(gpus: float) -> str:
    return next(name for name, most in WIDTHS.items() if gpus <= most)


def classes_of(gpus: float, min_runtime: Millis) -> tuple[str, ...]:
    """A debug job is also in the class of its width."""
    if not min_runtime:
        return (UNALLOCATED,)
    is_debug = gpus <= DEBUG_GPUS and min_runtime <= DEBUG_MIN_RUNTIME
    return (DEBUG, width_class(gpus)) if is_debug else (width_class(gpus),)


def spread(values: Iterable[float]) -> Spread:
    return spread_of(Counter(values))


def spread_of(counts: Mapping[float, int]) -> Spread:
    """The percentiles of values that are given with how often each occurs."""
    values = sorted(counts)
    ranks = list(accumulate(counts[value] for value in values))
    jobs = ranks[-1] if ranks else 0

    def at(quantile: float) -> float | None:
        value = values[bisect_left(ranks, math.ceil(quantile * jobs))] if jobs else NEVER_STARTED
        return None if value == NEVER_STARTED else round(value, 1)

    return Spread(jobs, at(0.5), at(0.9), at(0.99), at(1))
