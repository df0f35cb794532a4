"""Submitting jobs: one at a time, in a batch, or as a dry run.

`prepare` checks a submission and builds its event. `submit` stores the job's environment, sends the
event, and waits for the decision service to admit or refuse it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from litestar import post
from litestar.params import JSONBody
from msgspec.structs import replace

from tenure.projections.sql.store.environments import Environment
from tenure.projections.sql.store.shells import require_room
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.decisions import Admit, Refuse
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.events import JobSubmitted
from tenure.schemas.http.job_options import Submission, Terms
from tenure.schemas.http.jobs import MAX_BATCH_JOBS, BatchResult, JobSummary, JobView
from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.jobs import After, Awaited, JobRequest, JobState, Why
from tenure.schemas.limits import MAX_DEPENDENCIES, MAX_LIVE_JOBS_PER_USER
from tenure.schemas.notation import JobId, is_job_name, parse_reference
from tenure.services.api.auth.roles import Action, is_member, require_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden
from tenure.services.api.jobs.files import require_snapshot
from tenure.services.api.jobs.listing import summaries
from tenure.services.api.jobs.requests import environment_of, request_of, with_env
from tenure.services.api.jobs.views import array_summary, current_views, job_view
from tenure.services.api.limits import charge_write_quota
from tenure.services.api.notifications.collector import require_recipient
from tenure.services.api.replica.write_path import Decisions, error_in
from tenure.services.api.request import ApiRequest
from tenure.services.api.secrets.for_jobs import require_secrets
from tenure.services.policy.handlers.admission import admit, budget_of
from tenure.services.policy.handlers.people import default_budget, person_named
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic

_ADVICE_WITH_KEY = "The job may still be created. It is safe to submit again with the same key."
_ADVICE_WITHOUT_KEY = (
    "The job may still be created, and it has no key, so look in `tenure jobs` before you submit "
    "it again. A submission with a `key` is always safe to repeat."
)


class Prepared(NamedTuple):
    """A checked submission, with its encoded event and the environment to store."""

    request: JobRequest
    event: bytes
    environment: Environment | None


@post("/jobs", action=Action.SUBMIT, status_code=200)
async def submit_job(request: ApiRequest, data: JSONBody[Submission]) -> JobView:
    """Submit a job, and return it once it is in the journal.

    Repeating a request with the same `key` returns the same job.
    """
    backend = request.backend
    prepared = await prepare(data, environment_of(data.environment), request.user, backend)
    (outcome,) = await submit(backend, [prepared])
    if isinstance(outcome, TenureError):
        raise outcome
    return await job_view(backend, await backend.lookup.with_tasks(outcome), request.user)


@post("/jobs/batch", action=Action.SUBMIT, status_code=200)
async def submit_batch(request: ApiRequest, data: JSONBody[list[Submission]]) -> list[BatchResult]:
    """Submit many jobs. The results are in the same order, and each has a job or an error."""
    if len(data) > MAX_BATCH_JOBS:
        raise BadInput(f"the batch has {len(data):,} jobs. Send at most {MAX_BATCH_JOBS:,}.")
    backend = request.backend
    prepared = await prepare_all(data, request.user, backend)
    valid = [each for each in prepared if not isinstance(each, TenureError)]
    submitted = iter(await submit(backend, valid))
    outcomes = [each if isinstance(each, TenureError) else next(submitted) for each in prepared]
    accepted = [each for each in outcomes if isinstance(each, Job)]
    jobs = iter(await _summaries_with_arrays(backend, accepted))
    return [
        BatchResult(next(jobs)) if isinstance(each, Job) else BatchResult(error=str(each))
        for each in outcomes
    ]


@post("/jobs/dry-run", action=Action.SUBMIT, status_code=200)
async def dry_run(request: ApiRequest, data: JSONBody[Submission]) -> Why:
    """Say what would happen to the job if it were submitted now. Nothing is changed."""
    prepared = await prepare(data, environment_of(data.environment), request.user, request.backend)
    return await predict(request.backend, prepared.request)


async def prepare_all(
    batch: Sequence[Submission], token: TokenView, backend: Backend
) -> list[Prepared | TenureError]:
    """Neighbouring submissions usually share an environment, so it is checked and hashed once."""
    prepared: list[Prepared | TenureError] = []
    variables = environment = None
    names: set[str] = set()
    for submission in batch:
        try:
            _refuse_names_in_batch(submission, names)
            if submission.environment != variables:
                environment = environment_of(submission.environment)
                variables = submission.environment
            prepared.append(await prepare(submission, environment, token, backend))
        except TenureError as error:
            prepared.append(error)
        names.add(submission.name or "")
    return prepared


def _refuse_names_in_batch(submission: Submission, names: set[str]) -> None:
    """The batch's jobs do not exist yet, so such a name would mean an older job."""
    for job in (str(job) for job, _ in _awaited_by(submission) if is_job_name(job)):
        if job in names or re.sub(r"_([0-9]+|\*)$", "", job) in names:
            raise BadInput(f"the job waits for {job[:64]!r} of the same batch. Submit that first.")


async def prepare(
    submission: Submission, environment: Environment | None, token: TokenView, backend: Backend
) -> Prepared:
    request = request_of(submission, token.user, environment)
    if submission.env or submission.secrets:
        request, environment = with_env(request, submission.environment, submission.env)
    return await prepare_request(request, submission, environment, token, backend)


async def prepare_request(
    request: JobRequest,
    terms: Terms,
    environment: Environment | None,
    token: TokenView,
    backend: Backend,
) -> Prepared:
    """Adds the dependencies in `terms`, and makes the checks that a rerun must pass too."""
    require_allowed(token, Action.SUBMIT, request.user)
    if request.key and any(is_job_name(job) for job, _ in _awaited_by(terms)):
        # If this repeats an earlier submission, the names may mean other jobs by now.
        for earlier in await backend.lookup.jobs_with_keys(request.user, [request.key]):
            after = (earlier.first_request or earlier.request).after
            request, terms = replace(request, after=after), Terms()
    request = await with_dependencies(request, terms, backend)
    refuse_unmet_dependencies(request, backend.cluster)
    if request.budget is None:
        owner = person_named(backend.cluster, request.user)
        request = replace(request, budget=default_budget(backend.cluster, owner))
    require_budget(request.budget, token)
    await require_secrets(backend, request, budget_of(backend.cluster, request))
    await require_recipient(backend, request)
    await require_snapshot(backend, request)
    if backend.require_account:
        account = backend.cluster.config_state.account_of(request.user)
        await backend.require_account(backend.cluster, account)
    if shell := request.command and request.command.shell:
        # Refuse now, and not later when there is work to save.
        require_room(shell, await backend.shells_of(request.user))
    return Prepared(request, encode_event(JobSubmitted(request, token.user)), environment)


def require_budget(budget: str | None, token: TokenView) -> None:
    """Checks membership only. The policy checks that the budget exists and takes jobs."""
    if token.role is not Role.ADMIN and not (budget is not None and is_member(token, budget)):
        own = ", ".join(dict.fromkeys((*token.budgets, *token.manages))) or "none"
        raise Forbidden(
            f"{token.user} may not submit to {f'the budget {budget!r}' if budget else 'any budget'}"
            f". Their budgets are: {own}. A budget's manager adds people: `tenure budget add`."
        )


def _awaited_by(terms: Terms) -> list[tuple[JobId, Awaited]]:
    return [(job, each) for each in Awaited for job in getattr(terms, f"after_{each}") or ()]


async def with_dependencies(request: JobRequest, terms: Terms, backend: Backend) -> JobRequest:
    """Each kind of dependency that the terms give replaces those of that kind."""
    kept = tuple(each for each in request.after if getattr(terms, f"after_{each.awaited}") is None)
    after = kept + await _dependencies_of(terms, request.user, backend)
    return await resolve_old_dependencies(replace(request, after=after), backend)


async def _dependencies_of(terms: Terms, owner: str, backend: Backend) -> tuple[After, ...]:
    references = _awaited_by(terms)
    if len(references) > MAX_DEPENDENCIES:
        raise BadInput(f"the job waits for over {MAX_DEPENDENCIES:,} jobs. Make those an array.")
    found = []
    for job, awaited in references:
        try:
            id, task = parse_reference(reference := await backend.names.resolve(job, owner))
            id = id if task is None else (await backend.lookup.job_or_task(reference)).id
        except (NotFound, Conflict) as error:
            raise BadInput(f"the job cannot wait for {str(job)[:64]}: {error}") from None
        found.append(After(id, awaited, task=task is not None))
    return tuple(found)


async def resolve_old_dependencies(request: JobRequest, backend: Backend) -> JobRequest:
    """Relax to "any outcome" each dependency that a forgotten job has already met.

    The core no longer knows how such a job ended. Only SQL does, so the API looks it up.
    """
    if not request.after:
        return request
    return replace(request, after=tuple([await _resolved(each, backend) for each in request.after]))


def refuse_unmet_dependencies(request: JobRequest, cluster: Cluster) -> None:
    """Call this after `resolve_old_dependencies`, which leaves only those that were not met."""
    for after in request.after:
        if _is_forgotten(after, cluster) and after.awaited is not Awaited.ANY:
            verb = "succeed" if after.awaited is Awaited.OK else "fail"
            raise BadInput(
                f"the job would wait for job {after.job} to {verb}, which it did not. See `tenure "
                f"job {after.job}`."
            )


def _is_forgotten(after: After, cluster: Cluster) -> bool:
    is_known = after.job in cluster.jobs or cluster.gates.array(after)
    return not is_known and 0 < after.job <= cluster.last_job


async def _resolved(after: After, backend: Backend) -> After:
    if after.awaited is Awaited.ANY or not _is_forgotten(after, backend.cluster):
        return after
    job = await backend.lookup.job(after.job)
    jobs = [job] if after.task else (await backend.lookup.with_tasks(job)).jobs
    succeeded = all(each.state is JobState.SUCCEEDED for each in jobs)
    is_met = after.awaited is Awaited.START or succeeded == (after.awaited is Awaited.OK)
    return replace(after, awaited=Awaited.ANY) if is_met else after


async def submit(backend: Backend, batch: Sequence[Prepared]) -> list[Job | TenureError]:
    """For each submission, return its job or its error. A repeated key gives the earlier job."""
    repeats = await _decide_repeated_keys(backend, [each.request for each in batch])
    new = [each for number, each in enumerate(batch) if number not in repeats]
    if (size := sum(each.request.size for each in new)) > MAX_LIVE_JOBS_PER_USER and len(new) > 1:
        raise BadInput(
            f"the batch has {size:,} jobs, and the limit on a person's live jobs is "
            f"{MAX_LIVE_JOBS_PER_USER:,}. None was submitted. Send fewer at a time."
        )
    environments = [each.environment for each in new if each.environment]
    charge_write_quota(backend.environments.unsaved(environments, backend.follower.now()).values())
    await backend.environments.save(environments, backend.follower.now())

    advice = _ADVICE_WITH_KEY if all(each.request.key for each in new) else _ADVICE_WITHOUT_KEY
    decided = iter(await backend.writer.send_all(Topic.JOBS, [each.event for each in new], advice))
    results = [repeats.get(number) or next(decided) for number in range(len(batch))]
    return [error_in(each) or await backend.lookup.job(_job_id(each)) for each in results]


async def predict(backend: Backend, request: JobRequest) -> Why:
    """Predict what `submit` would lead to, and raise any error that it would return."""
    repeats = await _decide_repeated_keys(backend, [request])
    decisions = repeats.get(0) or (admit(backend.cluster, backend.cluster.time, request),)
    if error := error_in(decisions):
        raise error
    if isinstance(decisions[0], Admit):
        return current_views(backend).explainer.what_if(request)
    earlier = await backend.lookup.job(_job_id(decisions))
    why = current_views(backend).why(earlier)
    return replace(why, reason=f"the key has made job {earlier.id} already. {why.reason}")


async def _decide_repeated_keys(
    backend: Backend, requests: Sequence[JobRequest]
) -> dict[int, Decisions]:
    """The decisions for requests whose key was used before, by their index in the batch.

    The API answers these itself, since the decision service forgets the keys of old jobs.
    """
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
    # A scratch cluster lets the policy's own rule say which requests are the same.
    scratch = Cluster()
    scratch.keys = earlier
    return {
        number: (admit(scratch, scratch.time, request),)
        for number, request in enumerate(requests)
        if (request.user, request.key) in earlier
    }


async def _as_submitted(job: Job, backend: Backend) -> Job:
    request = await resolve_old_dependencies(job.first_request or job.request, backend)
    return replace(job, first_request=request)


def _job_id(decisions: Decisions) -> int:
    first = decisions[0]
    assert isinstance(first, Admit | Refuse) and first.job is not None
    return first.job


async def _summaries_with_arrays(backend: Backend, jobs: list[Job]) -> list[JobSummary]:
    """Summarise jobs. An array's first task is replaced by a summary of the whole array."""
    selections = [await backend.lookup.with_tasks(job) for job in jobs]
    found = await summaries(backend, [each.representative for each in selections])
    return [
        array_summary(summary, each.jobs) if each.is_array else summary
        for summary, each in zip(found, selections, strict=True)
    ]
