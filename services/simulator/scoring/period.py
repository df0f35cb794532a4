"""The stretch of time that a schedule is scored on."""

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, HOUR, SECOND, Millis
from tenure.services.simulator.schedule import JobRecord

WARM_UP = 7 * DAY


class Period(Frozen, frozen=True):
    start: Millis
    end: Millis
    description: str

    @property
    def length(self) -> Millis:
        return self.end - self.start


def scored_period(jobs: list[JobRecord]) -> Period:
    """Leave out the empty start and the draining end, as far as a day is then left."""
    first = jobs[0].row.submit if jobs else 0
    last = jobs[-1].row.submit if jobs else 0
    zero = 0 if abs(first) < WARM_UP else first  # Unix times count from the first submission.
    last_budgeted = max((job.row.submit for job in jobs if job.row.min_runtime), default=first)
    for start, description in (
        (zero + WARM_UP, "from the end of a 7-day warm-up to the last submission"),
        (first, "from the first submission to the last, with no warm-up"),
    ):
        if last - start >= DAY and last_budgeted >= start:
            return Period(start, last - (last - start) % HOUR, description)
    end = max((job.ended for job in jobs if job.ended is not None), default=last)
    description = "from the first submission to the last job's end, with no warm-up"
    return Period(first, max(end, last, first + SECOND), description)


def scored_jobs(jobs: list[JobRecord], period: Period) -> list[JobRecord]:
    """The jobs whose waits count: budgeted, and submitted after the warm-up."""
    return [job for job in jobs if job.row.min_runtime and job.row.submit >= period.start]
