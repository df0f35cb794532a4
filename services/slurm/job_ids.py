"""A job's id as Slurm's commands give it: Tenure's, except for the first task of an array.

In Tenure that task and its array have one id. A script must be able to name either, as
`$SLURM_JOB_ID` and `$SLURM_ARRAY_JOB_ID`, so here the task has a number of its own.
"""

import os

FIRST_TASKS = 1_000_000_000  # The first task of array 812 is 1000000812.


def slurm_id(job: int, array: int | None) -> int:
    return job + FIRST_TASKS if job == array else job


def tenure_id(slurm_id: int) -> int:
    return slurm_id - FIRST_TASKS if slurm_id > FIRST_TASKS else slurm_id


def own_slurm_id() -> int | None:
    """That of the job that this process is in, if any."""
    if job := os.environ.get("TENURE_JOB_ID"):
        return slurm_id(int(job), int(os.environ.get("TENURE_ARRAY_ID") or 0))
    return None
