"""The jobs that a submission waits for, as the core must be told of them."""

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.api import Submission
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import After, Awaited, JobRequest, JobState
from tenure.schemas.limits import MAX_DEPENDENCIES
from tenure.schemas.notation import parse_reference
from tenure.services.api.backend import Backend
from tenure.services.api.errors import NotFound


async def awaited_by(submission: Submission, backend: Backend) -> tuple[After, ...]:
    named = [
        *((job, Awaited.OK) for job in submission.after_ok),
        *((job, Awaited.ANY) for job in submission.after_any),
        *((job, Awaited.NOT_OK) for job in submission.after_not_ok),
    ]
    if len(named) > MAX_DEPENDENCIES:
        raise BadInput(f"it waits for over {MAX_DEPENDENCIES:,} jobs. Make those an array.")
    found = []
    for job, awaited in named:
        reference = parse_reference(job)
        if reference.task is None:
            found.append(After(reference.id, awaited))
            continue
        try:
            found.append(After((await backend.lookup.one(job)).id, awaited, task=True))
        except NotFound as fault:
            raise BadInput(f"it is to wait for {reference}, and {fault}") from None
    return tuple(found)


async def with_past_settled(request: JobRequest, backend: Backend) -> JobRequest:
    """Only SQL knows how a forgotten job ended. If as awaited, the core is told any end will do."""
    if not request.after:
        return request
    return replace(request, after=tuple([await _settled(each, backend) for each in request.after]))


def refuse_the_hopeless(request: JobRequest, cluster: Cluster) -> None:
    """After `with_past_settled`, a forgotten job that is still awaited did not end that way."""
    for after in request.after:
        if _is_forgotten(after, cluster) and after.awaited is not Awaited.ANY:
            verb = "succeed" if after.awaited is Awaited.OK else "fail"
            raise BadInput(
                f"it would wait for job {after.job} to {verb}, which it did not. "
                f"See `tenure job {after.job}`."
            )


def _is_forgotten(after: After, cluster: Cluster) -> bool:
    is_known = after.job in cluster.jobs or cluster.gates.array(after)
    return not is_known and 0 < after.job <= cluster.last_job


async def _settled(after: After, backend: Backend) -> After:
    if after.awaited is Awaited.ANY or not _is_forgotten(after, backend.cluster):
        return after
    job = await backend.lookup.job(after.job)
    jobs = [job] if after.task else (await backend.lookup.with_tasks(job)).jobs
    succeeded = all(each.state is JobState.SUCCEEDED for each in jobs)
    return (
        replace(after, awaited=Awaited.ANY) if succeeded == (after.awaited is Awaited.OK) else after
    )
