"""Finding the port that a job has named, wherever the job runs now."""

from litestar import get
from litestar.params import FromPath, FromQuery

from tenure.projections.state.jobs import Job
from tenure.schemas.errors import BadInput
from tenure.schemas.http.jobs import EndpointView
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.services.api.auth.roles import Action, require_allowed
from tenure.services.api.checks import Wait
from tenure.services.api.jobs.views import endpoint_views
from tenure.services.api.request import ApiRequest


@get("/jobs/{id:str}/endpoint", action=Action.FIND_ENDPOINTS)
async def find_endpoint(
    request: ApiRequest, id: FromPath[str], name: FromQuery[str | None] = None, wait: Wait = 0
) -> EndpointView | None:
    """Get an endpoint once the job listens there, or null if it does not within `wait`.

    `name` may be left out if the job has only one.
    """
    backend = request.backend
    selection = await backend.lookup.select(id)
    job = selection.first
    require_allowed(request.user, Action.FIND_ENDPOINTS, job.request.user)
    if selection.is_array:
        raise BadInput(
            f"each task of array {job.id} has its own. Name one, as {job.id}_{job.index}."
        )
    chosen = _chosen_name(job, name)

    def ready() -> EndpointView | None:
        return next((e for e in endpoint_views(job) if e.name == chosen and e.is_ready), None)

    await backend.notifier.wait_until(job.id, lambda: bool(job.ended or ready()), wait)
    if job.ended is not None:
        raise Conflict(f"job {job.id} has ended as {job.state}, so {chosen} will never be ready.")
    return ready()


def _chosen_name(job: Job, name: str | None) -> str:
    command = job.request.command
    if not (names := [each.name for each in command.endpoints] if command else []):
        raise NotFound(f"job {job.id} has no endpoint. Submit it with --endpoint NAME.")
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    which = "several endpoints" if name is None else f"no endpoint {name[:40]!r}"
    raise NotFound(f"job {job.id} has {which}. Name one of: {', '.join(names)}.")
