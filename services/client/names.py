"""Asks the API which job a name means.

A call does that once, before anything else. So its retries and later pages are about the same job,
even if another has taken the name since.
"""

from contextlib import suppress

from tenure.schemas.errors import BadInput
from tenure.schemas.notation import JobId, parse_reference
from tenure.services.client.base import BaseClient, request


async def id_of(
    client: BaseClient, job: JobId, *, unique: bool = False, retry_for: float | None = None
) -> str:
    """Such as `12` or `12_3`. With `unique`, a name is refused if any other job has had it."""
    with suppress(BadInput):
        return str(parse_reference(job))
    if not isinstance(job, str):
        raise BadInput(f"{job!r} is not a job's id or name. Give one such as 12 or 'train'.")
    asked = request("GET", "job-id", name=job, unique="true" if unique else None)
    return (await client._ask(asked, dict[str, str], retry_for=retry_for))["id"]
