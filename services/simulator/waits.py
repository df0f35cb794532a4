"""How long a class of jobs waited, and what it was promised. Figures are in seconds."""

import math
from collections.abc import Iterable, Sequence

from tenure.projections.metrics.waits import DEBUG, NEVER_STARTED, classes_of, spread
from tenure.schemas.report import Spread
from tenure.schemas.units import seconds
from tenure.services.simulator.schedule import JobRecord


def waits(jobs: Iterable[JobRecord]) -> Spread:
    """From submission to the first start."""
    return spread(
        seconds(job.runs[0].start - job.row.submit) if job.runs else NEVER_STARTED for job in jobs
    )


def stretch(jobs: Sequence[JobRecord]) -> float | None:
    """Time from submission to the end, over the work: it counts waits after preemptions too."""
    spans = [job.ended - job.row.submit for job in jobs if job.ended is not None]
    work = sum(job.row.duration for job in jobs)
    return round(sum(spans) / work, 2) if work and len(spans) == len(jobs) else None


def is_debug(job: JobRecord) -> bool:
    return DEBUG in classes_of(job.gpus, job.row.min_runtime)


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
