"""How long a class of jobs waited, and what it was promised. Figures are in seconds."""

import math
from collections.abc import Iterable, Sequence

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import MINUTE, seconds
from tenure.services.simulator.schedule import JobRecord

WIDTHS = {"1-8": 8, "9-64": 64, "65+": math.inf}
DEBUG_GPUS, DEBUG_MIN_RUNTIME = 2, 15 * MINUTE


class Spread(Frozen, frozen=True):
    """Percentiles by nearest rank. One is null with no jobs, or if its job never started."""

    jobs: int
    p50: float | None
    p90: float | None
    p99: float | None
    max: float | None


def spread(values: Iterable[float]) -> Spread:
    ordered = sorted(values)

    def at(part: float) -> float | None:
        value = ordered[math.ceil(part * len(ordered)) - 1] if ordered else math.inf
        return None if value == math.inf else round(value, 1)

    return Spread(len(ordered), at(0.5), at(0.9), at(0.99), at(1))


def waits(jobs: Iterable[JobRecord]) -> Spread:
    """From submission to the first start."""
    return spread(
        seconds(job.runs[0].start - job.row.submit) if job.runs else math.inf for job in jobs
    )


def stretch(jobs: Sequence[JobRecord]) -> float | None:
    """Time from submission to the end, over the work: it counts waits after preemptions too."""
    spans = [job.ended - job.row.submit for job in jobs if job.ended is not None]
    work = sum(job.row.duration for job in jobs)
    return round(sum(spans) / work, 2) if work and len(spans) == len(jobs) else None


def is_debug(job: JobRecord) -> bool:
    return job.gpus <= DEBUG_GPUS and job.row.min_runtime <= DEBUG_MIN_RUNTIME


def width_class(job: JobRecord) -> str:
    return next(name for name, most in WIDTHS.items() if job.gpus <= most)


def waited(job: JobRecord) -> bool:
    return not job.runs or job.runs[0].start > job.row.submit


def was_promised(job: JobRecord) -> bool:
    """Whether it had a promise before its first start."""
    first_start = job.runs[0].start if job.runs else math.inf
    return any(promise.made < first_start and not promise.withdrawn for promise in job.promises)


def broken_promises(job: JobRecord) -> int:
    return sum(
        not any(promise.made <= run.start <= promise.start_by for run in job.runs)
        for promise in job.promises
        if promise.binds
    )
