"""The job that this process is in, if any."""

import os

from tenure.schemas.notation import JobId


def own_reference() -> str | None:
    """Its id, or for a task of an array ARRAY_INDEX, which names that task alone."""
    if index := os.environ.get("TENURE_ARRAY_INDEX"):
        return f"{os.environ['TENURE_ARRAY_ID']}_{index}"
    return os.environ.get("TENURE_JOB_ID")


def resolve_own_id(job: JobId) -> str:
    """An array shares its id with its first task. Inside that task, the id means the task alone.

    So a task that cancels $TENURE_JOB_ID does not cancel its siblings. `12_*` names the array.
    """
    return (str(job) == os.environ.get("TENURE_JOB_ID") and own_reference()) or str(job)
