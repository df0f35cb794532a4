"""Submitting an earlier job again, with some of its options changed.

A rerun starts from the stored request, and not from a list of options. So it keeps whatever a
request can hold, and a new option needs no code here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from litestar import post
from litestar.params import FromPath, JSONBody
from msgspec.structs import replace

from tenure.projections.sql.store.environments import KEPT_FOR
from tenure.projections.state.jobs import Job
from tenure.projections.state.snapshot_state import own_part
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.http.job_options import Rerun, options_changed
from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.people import TokenView
from tenure.schemas.http.protocol import Conflict
from tenure.schemas.jobs import After, Awaited, Command, JobRequest, JobState
from tenure.schemas.notation import Reference, format_indices
from tenure.schemas.options.declarations import FLAGS
from tenure.schemas.units import format_duration
from tenure.services.api.auth.roles import Action
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden
from tenure.services.api.jobs.requests import changed_for_rerun, with_env
from tenure.services.api.jobs.submissions import prepare_request, submit
from tenure.services.api.jobs.views import job_view
from tenure.services.api.replica.lookup import JobSelection
from tenure.services.api.request import ApiRequest

# `sbatch` stores a job's script, its layout of tasks and its files in the job's environment. A
# change to one of these options would lose that plan, contradict it, or be ignored by it.
_FIXED_BY_SBATCH = (
    *("gpus", "gpu_part", "gpu_memory", "cpus", "hosts", "exclusive", "per_gpu", "environment"),
    *("stop_signal", "warn_before", "output", "errors", "image", "runtime", "mounts"),
    *("snapshot", "clean_env"),
)


@post("/jobs/{id:str}/rerun", action=Action.SUBMIT, status_code=200)
async def rerun_job(request: ApiRequest, id: FromPath[str], data: JSONBody[Rerun]) -> JobView:
    """Submit a copy of your own job, array or task, and return the new job.

    It has the same command, environment and options, except for the `key` and `hold`.
    """
    backend, given = request.backend, options_changed(data)
    selection = await backend.lookup.select(id)
    _require_owner(request.user, selection.first)
    command = _repeatable_command(selection.first, given)
    jobs = _chosen_jobs(selection, data)
    if jobs[0].index is not None and len(jobs) < jobs[0].request.size:
        given.setdefault("array", format_indices(job.index or 0 for job in jobs))
    new = _one_request(jobs, given)
    if command.slurm and "array" in given:
        _require_known_indices(selection.first, new)
    for after in new.after:
        if f"after_{after.awaited}" not in given:
            await _require_possible(backend, after, selection.first)

    variables = await _variables_for(backend, selection.first, data)
    new, environment = with_env(new, variables, data.env or ())
    prepared = await prepare_request(new, data, environment, request.user, backend)
    (outcome,) = await submit(backend, [prepared])
    if isinstance(outcome, TenureError):
        raise outcome
    return await job_view(backend, await backend.lookup.with_tasks(outcome), request.user)


def _require_owner(token: TokenView, job: Job) -> None:
    """The new job has the old one's environment and secrets, so no administrator may make it."""
    if token.job is not None:
        raise Forbidden("a run's credential may not submit jobs. Use its owner's token.")
    if token.user != job.request.user:
        raise Forbidden(
            f"this token is {token.user}'s, and job {job.id} is {job.request.user}'s. "
            "Only its owner may rerun a job."
        )


def _repeatable_command(job: Job, given: Mapping[str, Any]) -> Command:
    if (command := job.request.command) is None:
        raise BadInput(f"job {job.id} was submitted with no command. Submit it again with one.")
    if command.shell is not None:
        raise BadInput(f"job {job.id} is a shell. Start it with `tenure shell {command.shell}`.")
    if command.slurm and not _is_batch(command.slurm):
        raise BadInput(f"job {job.id} only served the srun or salloc that made it. Run that again.")
    if command.slurm and (fixed := [name for name in _FIXED_BY_SBATCH if name in given]):
        raise BadInput(
            f"job {job.id} came from sbatch, so a rerun cannot change its `{fixed[0]}`. "
            "Give the script to sbatch again."
        )
    return command


def _is_batch(slurm_notes: str) -> bool:
    try:
        return bool(msgspec.json.decode(slurm_notes, type=dict).get("is_batch"))
    except (msgspec.DecodeError, RecursionError):  # Any client may write anything there.
        return False


def _chosen_jobs(selection: JobSelection, rerun: Rerun) -> Sequence[Job]:
    asked = {JobState.FAILED: rerun.failed, JobState.CANCELLED: rerun.cancelled}
    if not (states := [state for state, is_asked in asked.items() if is_asked]):
        return selection.jobs
    if rerun.array is not None:
        raise BadInput(f"`{states[0]}` and `array` both choose the tasks. Give one of them.")
    if chosen := [job for job in selection.jobs if job.state in states]:
        return chosen
    job, which = selection.first, " or ".join(states)
    if selection.is_array:
        so_far = " so far" if selection.live else ""
        raise Conflict(f"array {job.id} has no {which} task{so_far}, so nothing was submitted.")
    raise Conflict(
        f"the state of job {Reference(job.array or job.id, job.index)} is {job.state}, and not "
        f"{which}. To run it again anyway, leave out `{states[0]}`."
    )


def _one_request(jobs: Sequence[Job], given: Mapping[str, Any]) -> JobRequest:
    """An array is submitted with one set of terms, but `tenure change` may have split them since.

    A change to what the array waits for reaches only its live tasks, so the last to end has it.
    """
    latest = max(jobs, key=lambda job: (job.ended is None, job.ended or 0)).request
    shared = {"array": latest.array, "after": latest.after, "begin": latest.begin}
    distinct = {own_part(job.request): job.request for job in jobs}.values()
    first, *others = (
        changed_for_rerun(replace(each, key=None, hold=False, **shared), given) for each in distinct
    )
    for other in (each for each in others if each != first):
        stored = (option for option in FLAGS.values() if option.path)
        names = (f"`{o.name}`" for o in stored if o.stored_in(first) != o.stored_in(other))
        raise Conflict(
            f"the tasks of array {jobs[0].array} were changed, and now differ in "
            f"{', '.join(names)}. Give the rerun one value for all, or rerun them one by one."
        )
    return first


def _require_known_indices(job: Job, new: JobRequest) -> None:
    """The script goes on seeing the first array's count and range, so its tasks divide up alike."""
    known = set(job.request.array.indices()) if job.request.array else set()
    spans = new.array.spans if new.array else ()
    if not all(i in known for s in spans for i in range(s.first, s.last + 1, s.step)):
        raise BadInput(
            f"job {job.id} came from sbatch, so a rerun can have only indices that it had. "
            "Give the script to sbatch again."
        )


async def _require_possible(backend: Backend, after: After, job: Job) -> None:
    """To drop such a dependency unasked would run the job without what it was to wait for."""
    if after.awaited not in (Awaited.OK, Awaited.NOT_OK):
        return
    awaited = await backend.lookup.job(after.job)
    tasks = [awaited] if after.task else (await backend.lookup.with_tasks(awaited)).jobs
    states = {task.state for task in tasks}
    if after.awaited is Awaited.OK and states & {JobState.FAILED, JobState.CANCELLED}:
        verb, flag = "succeed", "--after-ok"
    elif after.awaited is Awaited.NOT_OK and states == {JobState.SUCCEEDED}:
        verb, flag = "fail", "--after-not-ok"
    else:
        return
    raise Conflict(
        f"job {job.id} was to wait for job {after.job} to {verb}, which it did not. Name another "
        f"with {flag} ID, or none with {flag} ''."
    )


async def _variables_for(backend: Backend, job: Job, rerun: Rerun) -> dict[str, str] | None:
    assert job.request.command
    if rerun.environment is not None or (digest := job.request.command.environment) is None:
        return rerun.environment and dict(rerun.environment)
    if rerun.clean_env and not job.request.command.clean_env:
        return {}
    if rerun.clean_env is False and job.request.command.clean_env:
        raise BadInput(f"job {job.id} has only the variables that it set. Add --current-env.")
    if (variables := await backend.environments.find(digest)) is None:
        remedy = (
            "Its script was there too, so give that to sbatch again."
            if job.request.command.slurm
            else "To give the rerun your present one, add --current-env."
        )
        raise Conflict(
            f"job {job.id}'s environment is no longer stored: one is kept for "
            f"{format_duration(KEPT_FOR)} after its job ends. {remedy}"
        )
    return variables
