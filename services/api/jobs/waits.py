"""Changing what a job waits for: other jobs, a time, or its turn in its array."""

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.events import WaitChangeRequested
from tenure.schemas.http.job_options import Terms
from tenure.schemas.options.declarations import WaitOptions
from tenure.services.api.backend import Backend
from tenure.services.api.jobs.requests import with_terms
from tenure.services.api.jobs.submissions import refuse_unmet_dependencies, with_dependencies
from tenure.services.api.replica.lookup import JobSelection

_NONE_GIVEN = dict.fromkeys(WaitOptions.__optional_keys__)


def without_waits(terms: Terms) -> Terms:
    return replace(terms, **_NONE_GIVEN)


async def wait_change(
    backend: Backend, selection: JobSelection, terms: Terms, by: str
) -> WaitChangeRequested:
    job = selection.live[0]
    if job.array is not None and not selection.is_array:
        raise BadInput(f"the tasks of an array wait together. Change array {job.array} as a whole.")
    old = job.request
    new = await with_dependencies(with_terms(old, terms), terms, backend)
    refuse_unmet_dependencies(new, backend.cluster)
    limit = old.array.limit if old.array and terms.array_limit is None else terms.array_limit
    return WaitChangeRequested(selection.first.id, by, new.after, new.begin, limit or 0)
