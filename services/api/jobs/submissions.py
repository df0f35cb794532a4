"""From a submission to a job: check it, store its environment, and ask the decision service."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from litestar import Router, post
from litestar.params import JSONBody
from msgspec.structs import replace

from tenure.projections.sql.store.environments import Environment
from tenure.projections.sql.store.shells import require_room
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.decisions import Admit, Refuse
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.events import JobSubmitted
from tenure.schemas.http.job_options import Submission
from tenure.schemas.http.jobs import MAX_BATCH_JOBS, BatchResult, JobSummary, JobView
from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.jobs import After, Awaited, JobRequest, JobState, Why
from tenure.schemas.limits import MAX_DEPENDENCIES, MAX_LIVE_JOBS_PER_USER
from tenure.schemas.notation import parse_reference
from tenure.services.api.auth.roles import Action, is_member, require_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden, NotFound
from tenure.services.api.jobs.listing import summaries
from tenure.services.api.jobs.requests import environment_of, request_of
from tenure.services.api.jobs.views import array_summary, current_views, job_view
from tenure.services.api.limits import charge_write_quota
from tenure.services.api.replica.write_path import Decisions, error_in
from tenure.services.api.request import ApiRequest
from tenure.services.policy.handlers.admission import admit
from tenure.services.policy.handlers.people import default_budget, person_named
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic

_WITH_KEY = "The job may still be made. It is safe to submit again with the same key."
_WITH_NO_KEY = (
    "The job may still be made, and it has no key, so look in `tenure jobs` before you submit it "
    "again. A submission with a `key` is always safe to repeat."
)


class Prepared(NamedTuple):
    request: JobRequest
    event: bytes
    environment: Environment | None


@post("/", action=Action.SUBMIT, status_code=200)
async def submit_job(request: ApiRequest, data: JSONBody[Submission]) -> JobView:
    """Answers once the job is in the journal. The same key and request give the same job."""
    backend = request.backend
    prepared = await prepare(data, request.user, backend)
    (outcome,) = await submit(backend, [prepared])
    if isinstance(outcome, TenureError):
        raise outcome
    return await job_view(backend, await backend.lookup.with_tasks(outcome), request.user)


@post("/batch", action=Action.SUBMIT, status_code=200)
async def submit_batch(request: ApiRequest, data: JSONBody[list[Submission]]) -> list[BatchResult]:
    """Each submission gets a job or an error, in order."""
    if len(data) > MAX_BATCH_JOBS:
        raise BadInput(f"the batch has {len(data):,} jobs. Send at most {MAX_BATCH_JOBS:,}.")
    backend = request.backend
    prepared = await prepare_all(data, request.user, backend)
    sound = [each for each in prepared if not isinstance(each, TenureError)]
    asked = iter(await submit(backend, sound))
    outcomes = [each if isinstance(each, TenureError) else next(asked) for each in prepared]
    jobs = iter(await _wholes(backend, [each for each in outcomes if isinstance(each, Job)]))
    return [
        BatchResult(next(jobs)) if isinstance(each, Job) else BatchResult(error=str(each))
        for each in outcomes
    ]


@post("/dry-run", action=Action.SUBMIT, status_code=200)
async def dry_run(request: ApiRequest, data: JSONBody[Submission]) -> Why:
    """What would become of the job if it were submitted now. Changes nothing."""
    prepared = await prepare(data, request.user, request.backend)
    return await rehearse(request.backend, prepared.request)


async def prepare(submission: Submission, token: TokenView, backend: Backend) -> Prepared:
    return await _prepare(submission, environment_of(submission.environment), token, backend)


async def prepare_all(
    batch: Sequence[Submission], token: TokenView, backend: Backend
) -> list[Prepared | TenureError]:
    """Neighbours mostly have the same environment, which is then checked and hashed once."""
    prepared: list[Prepared | TenureError] = []
    variables = environment = None
    for submission in batch:
        try:
            if submission.environment != variables:
                environment = environment_of(submission.environment)
                variables = submission.environment
            prepared.append(await _prepare(submission, environment, token, backend))
        except TenureError as fault:
            prepared.append(fault)
    return prepared


async def _prepare(
    submission: Submission, environment: Environment | None, token: TokenView, backend: Backend
) -> Prepared:
    request = request_of(submission, token.user, environment)
    request = replace(request, after=await awaited_by(submission, backend))
    request = await with_past_settled(request, backend)
    require_allowed(token, Action.SUBMIT, request.user)
    refuse_the_hopeless(request, backend.cluster)
    if request.budget is None:
        owner = person_named(backend.cluster, request.user)
        request = replace(request, budget=default_budget(backend.cluster, owner))
    require_budget(request.budget, token)
    if backend.require_account:
        await backend.require_account(
            backend.cluster, backend.cluster.config_state.account_of(request.user)
        )
    if submission.shell is not None:  # It is refused now, and not when there is work to save.
        require_room(submission.shell, await _shells_of(request.user, backend))
    return Prepared(request, encode_event(JobSubmitted(request, token.user)), environment)


def require_budget(budget: str | None, token: TokenView) -> None:
    """Whether the budget exists, and takes jobs, is for the policy to say."""
    if token.role is not Role.ADMIN and not (budget is not None and is_member(token, budget)):
        own = ", ".join(dict.fromkeys((*token.budgets, *token.manages))) or "none"
        raise Forbidden(
            f"{token.user} may not submit to {f'the budget {budget!r}' if budget else 'any budget'}"
            f". Their budgets are: {own}. A budget's manager adds people: `tenure budget add`."
        )


async def _shells_of(user: str, backend: Backend) -> set[str]:
    saved = {each.name for each in await backend.shells.of_user(user)}
    return saved | {name for owner, name in backend.live_shells() if owner == user}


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


async def submit(backend: Backend, batch: Sequence[Prepared]) -> list[Job | TenureError]:
    """For each, the job that it made now or before, or else why there is none."""
    repeats = await _repeats(backend, [each.request for each in batch])
    new = [each for number, each in enumerate(batch) if number not in repeats]
    if (size := sum(each.request.size for each in new)) > MAX_LIVE_JOBS_PER_USER and len(new) > 1:
        raise BadInput(
            f"the batch makes {size:,} jobs, and the limit on a person's live jobs is "
            f"{MAX_LIVE_JOBS_PER_USER:,}. None was made. Send fewer, and the rest as those end."
        )
    environments = [each.environment for each in new if each.environment]
    charge_write_quota(backend.environments.unsaved(environments, backend.follower.now()).values())
    await backend.environments.save(environments, backend.follower.now())

    advice = _WITH_KEY if all(each.request.key for each in new) else _WITH_NO_KEY
    asked = iter(await backend.asker.ask_all(Topic.JOBS, [each.event for each in new], advice))
    answers = [repeats.get(number) or next(asked) for number in range(len(batch))]
    return [error_in(each) or await backend.lookup.job(_job_in(each)) for each in answers]


async def rehearse(backend: Backend, request: JobRequest) -> Why:
    """What `submit` would lead to. It raises what `submit` would give as an error."""
    answer = (await _repeats(backend, [request])).get(0) or (admit(backend.cluster, request),)
    if error := error_in(answer):
        raise error
    if isinstance(answer[0], Admit):
        return current_views(backend).explainer.what_if(request)
    earlier = await backend.lookup.job(_job_in(answer))
    why = current_views(backend).why(earlier)
    return replace(why, reason=f"the key has made job {earlier.id} already. {why.reason}")


async def _repeats(backend: Backend, requests: Sequence[JobRequest]) -> dict[int, Decisions]:
    """By place in the batch, answers to keys used before. The decision service forgets old ones."""
    keys = defaultdict(list)
    for request in requests:
        if request.key is not None:
            keys[request.user].append(request.key)
    earlier = {
        (user, job.key or ""): await _as_submitted(job, backend)
        for user in keys
        for job in await backend.lookup.jobs_with_keys(user, keys[user])
    }
    if not earlier:
        return {}
    remembering = Cluster()  # so that the policy's own rule says what counts as the same request
    remembering.keys = earlier
    return {
        number: (admit(remembering, request),)
        for number, request in enumerate(requests)
        if (request.user, request.key) in earlier
    }


async def _as_submitted(job: Job, backend: Backend) -> Job:
    request = await with_past_settled(job.first_request or job.request, backend)
    return replace(job, first_request=request)


def _job_in(answer: Decisions) -> int:
    first = answer[0]
    assert isinstance(first, Admit | Refuse) and first.job is not None
    return first.job


async def _wholes(backend: Backend, jobs: list[Job]) -> list[JobSummary]:
    """The summaries of jobs, in which an array's first task gives way to the array."""
    made = [await backend.lookup.with_tasks(job) for job in jobs]
    found = await summaries(backend, [each.telling for each in made])
    return [
        array_summary(summary, each.jobs) if each.is_array else summary
        for summary, each in zip(found, made, strict=True)
    ]


router = Router("/jobs", route_handlers=[submit_job, submit_batch, dry_run], tags=["jobs"])
