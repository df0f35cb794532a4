"""What jobs were promised, and how much of that was kept."""

import math
from typing import Any

from tenure.projections.metrics.waits import spread
from tenure.schemas.units import seconds
from tenure.services.simulator.schedule import JobRecord


def promise_figures(jobs: list[JobRecord]) -> dict[str, Any]:
    made = [promise for job in jobs for promise in job.promises]
    binding = [promise for promise in made if promise.binds]
    return {
        "promises": len(binding),
        "promises_broken": sum(_broken(job) for job in jobs if job.promises),
        "promises_withdrawn": sum(promise.withdrawn for promise in made),
        "promises_ended": sum(promise.faulted for promise in made),
        "promised_ahead": spread(seconds(each.start_by - each.made) for each in binding),
    }


def was_promised(job: JobRecord) -> bool:
    """Whether it had a promise before its first start."""
    first_start = job.runs[0].start if job.runs else math.inf
    return any(promise.made < first_start and not promise.withdrawn for promise in job.promises)


def _broken(job: JobRecord) -> int:
    return sum(
        not any(promise.made <= run.start <= promise.start_by for run in job.runs)
        for promise in job.promises
        if promise.binds
    )
