"""Occupancy through the scored period, in few enough steps to draw."""

from collections.abc import Iterable
from itertools import accumulate

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import HOUR, Millis, seconds
from tenure.services.simulator.schedule import JobRecord
from tenure.services.simulator.scoring.capacity import Span
from tenure.services.simulator.scoring.period import Period

MOST_INTERVALS = 240
ROUNDING = 1e-6  # of sums of GPUs that come and go


class Timeline(Frozen, frozen=True):
    """The mean part of the healthy GPUs that each kind of job held in each `interval`."""

    interval: float
    budgeted: list[float]
    unallocated: list[float]


def timeline(jobs: list[JobRecord], capacity: list[Span], period: Period) -> Timeline:
    interval = -(-period.length // MOST_INTERVALS)
    if interval > HOUR:
        interval += -interval % HOUR

    offered = list(_means(capacity, period, interval))

    def occupancy(jobs: Iterable[JobRecord]) -> list[float]:
        held = _means(
            ((r.start, r.end, job.gpus) for job in jobs for r in job.runs), period, interval
        )
        pairs = zip(held, offered, strict=True)
        return [abs(round(gpus / most, 3)) if most > ROUNDING else 0.0 for gpus, most in pairs]

    return Timeline(
        interval=seconds(interval),
        budgeted=occupancy(job for job in jobs if job.row.min_runtime),
        unallocated=occupancy(job for job in jobs if not job.row.min_runtime),
    )


def _means(
    spans: Iterable[tuple[Millis, Millis, float]], period: Period, interval: Millis
) -> Iterable[float]:
    """A start or an end changes its interval's mean in part, and each later one's in full."""
    changes = [0.0] * (-(-period.length // interval) + 1)
    for start, end, size in spans:
        for time, gpus in ((start, size), (end, -size)):
            if time < period.end:
                index, into = divmod(max(0, time - period.start), interval)
                before = into / min(interval, period.length - index * interval)
                changes[index] += gpus * (1 - before)
                changes[index + 1] += gpus * before
    return accumulate(changes[:-1])
