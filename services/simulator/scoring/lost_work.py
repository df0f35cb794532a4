"""What cutting runs short costs in GPU-hours."""

from tenure.projections.metrics.ratios import gpu_hours
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Outcome
from tenure.services.simulator.schedule import JobRecord


class LostWork(Frozen, frozen=True):
    """GPU-hours over the whole trace, but for the first two."""

    jobs_without_checkpoints: int
    jobs_cut_short: int
    held: float
    at_risk: float  # the work of runs that were preempted or lost: only a checkpoint keeps it
    lost: float  # the part of that which no checkpoint kept
    overhead: float  # restarts and stop delays


def lost_work(jobs: list[JobRecord]) -> LostWork:
    runs = [(job, run) for job in jobs for run in job.runs]
    cut = [(job, run) for job, run in runs if run.outcome is not Outcome.FINISHED]
    held = sum(job.gpus * (run.end - run.start) for job, run in runs)
    return LostWork(
        jobs_without_checkpoints=len({job.id for job in jobs if not job.row.checkpoints}),
        jobs_cut_short=len({job.id for job, _ in cut}),
        held=gpu_hours(held),
        at_risk=gpu_hours(sum(job.gpus * run.work for job, run in cut)),
        lost=gpu_hours(sum(job.gpus * run.work for job, run in cut if not job.keeps_work_of(run))),
        overhead=gpu_hours(held - sum(job.gpus * run.work for job, run in runs)),
    )
