"""The job that this process is in, if any."""

import os

from tenure.schemas.notation import JobId


def own_reference() -> str | None:
    """What names that job, and no other task of its array."""
    if index := os.environ.get("TENURE_ARRAY_INDEX"):
        return f"{os.environ['TENURE_ARRAY_ID']}_{index}"
    return os.environ.get("TENURE_JOB_ID")


def resolve_own_id(job: JobId) -> str:
    """An array has its first task's id. In that task it means the task, and `12_*` the array."""
    return (str(job) == os.environ.get("TENURE_JOB_ID") and own_reference()) or str(job)
