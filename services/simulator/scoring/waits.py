"""How long a class of jobs waited. Figures are in seconds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tenure.projections.metrics.waits import DEBUG, NEVER_STARTED, classes_of, spread
from tenure.schemas.report import Spread
from tenure.schemas.units import seconds
from tenure.services.simulator.schedule import JobRecord


def grouped(jobs: list[JobRecord], key: Callable[[JobRecord], str]) -> dict[str, list[JobRecord]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return groups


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
