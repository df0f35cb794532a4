"""Summarises many jobs in slices, so that a long queue holds up no other request."""

import asyncio
import time
from collections.abc import Sequence

from tenure.projections.folds.jobs import Job
from tenure.schemas.api import JobSummary
from tenure.services.api.backend import Backend

SLICE_SECONDS = 0.01
# A request needs several turns of the event loop, and would wait out a slice for each.
PAUSE_SECONDS = 0.001


async def summaries(backend: Backend, jobs: Sequence[Job]) -> list[JobSummary]:
    """Each job as it is when its turn comes, which may be some steps after the first's."""
    found: list[JobSummary] = []
    older = await backend.lookup.older_last_runs(jobs)
    views, step, pause_at = backend.views(), backend.follower.step, None
    for job in jobs:
        found.append(views.summary(job, backend.lookup.last_run(job) or older.get(job.id)))
        # Timed from its first job, so that a slice gets work done however long that one takes.
        pause_at = pause_at or time.monotonic() + SLICE_SECONDS
        if time.monotonic() >= pause_at:
            await asyncio.sleep(PAUSE_SECONDS)
            pause_at = None
            if backend.follower.step != step:
                views, step = backend.views(), backend.follower.step
    return found
