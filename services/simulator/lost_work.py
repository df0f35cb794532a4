"""Jobs that save no checkpoint, and what cutting runs short costs in GPU-hours."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import HOUR
from tenure.services.simulator.schedule import JobRecord
from tenure.services.simulator.trace import TraceJob


class LostWork(Frozen, frozen=True):
    """GPU-hours over the whole trace, but for the first two."""

    jobs_without_checkpoints: int
    jobs_cut_short: int
    held: float
    at_risk: float  # the work of runs that were preempted or lost: only a checkpoint keeps it
    lost: float  # the part of that which no checkpoint kept
    overhead: float  # restarts and stop delays


def without_checkpoints(trace: Sequence[TraceJob], part: float, seed: int) -> list[TraceJob]:
    """Each job has this chance. With one seed, a larger part includes a smaller one's jobs."""
    chance = Random(f"checkpoints {seed}")
    return [replace(row, checkpoints=False) if chance.random() < part else row for row in trace]


def lost_work(jobs: list[JobRecord]) -> LostWork:
    runs = [(job, run) for job in jobs for run in job.runs]
    cut = [(job, run) for job, run in runs if run.outcome is not Outcome.FINISHED]
    held = sum(job.gpus * (run.end - run.start) for job, run in runs)
    return LostWork(
        jobs_without_checkpoints=len({job.id for job in jobs if not job.row.checkpoints}),
        jobs_cut_short=len({job.id for job, _ in cut}),
        held=_hours(held),
        at_risk=_hours(sum(job.gpus * run.work for job, run in cut)),
        lost=_hours(sum(job.gpus * run.work for job, run in cut if not job.keeps_work_of(run))),
        overhead=_hours(held - sum(job.gpus * run.work for job, run in runs)),
    )


def _hours(gpu_millis: float) -> float:
    return round(gpu_millis / HOUR, 2)
