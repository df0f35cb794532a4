"""`srun`: runs a step in the caller's job, in the job of --jobid, or else in a new job."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import msgspec

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.jobs import Outcome
from tenure.services.slurm.messages import print_error
from tenure.services.slurm.notation import own_slurm_id, tenure_id
from tenure.services.slurm.options import Flags, env_flags
from tenure.services.slurm.plan import module_command
from tenure.services.slurm.running.remote_task import RemoteTask, TaskMonitor
from tenure.services.slurm.running.step import STEP_VARIABLE, StepRequest, run_step
from tenure.services.slurm.running.step_flags import for_whole_job, parse_parts, step_request
from tenure.services.slurm.running.step_server import SUBMITTER_DONE
from tenure.services.slurm.submitting.flags import SRUN, SRUN_VARIABLES, merged


def run(words: list[str]) -> int:
    in_variables = env_flags("SLURM_", SRUN_VARIABLES) | env_flags("SRUN_", "cpus-per-task")
    parts = [(merged(in_variables, given), command) for given, command in parse_parts(words)]
    for given, _ in parts:
        SRUN.check(given)
    (given, command), request = parts[0], step_request(parts)
    job = given.get("jobid") or os.environ.get("SLURM_JOB_ID")
    if not job:
        given = merged({"job-name": Path(command[0]).name}, given)
        return _in_a_new_job(given, [each for each, _ in parts[1:]], request)
    if "test-only" in given:
        raise BadInput("--test-only is for a new job, and this would be a step. Leave it out.")
    if job == str(own_slurm_id()) and os.environ.get("TENURE_HOST_RANK") == "0":
        return run_step(request)
    job = str(tenure_id(int(job))) if job.isdecimal() else job
    return _run_remotely(_check_slurm_job(job) if "jobid" in given else int(job), request)


def _check_slurm_job(reference: str) -> int:
    from tenure.services.client.own_job import resolve_own_id
    from tenure.services.slurm.job_ids import client_for

    job = client_for(resolve_own_id(reference)).job(reference)
    if job.options and not job.options.slurm:
        raise BadInput(f"job {job.id} came from neither sbatch nor srun. Use `tenure exec`.")
    return job.id


def _run_remotely(job: int, request: StepRequest) -> int:
    """Run the step on the job's first host, through `tenure exec`'s path."""
    names = {name for part in request.parts for name in part.names}
    variables = {name: os.environ[name] for name in names if name in os.environ}
    variables[STEP_VARIABLE] = msgspec.json.encode(request).decode()
    monitor, command = TaskMonitor(), module_command("running.step")
    task = RemoteTask(job, None, command, variables, (1, 2), request.has_terminal)
    return monitor.run([task], 0)


def _in_a_new_job(given: Flags, later: list[Flags], request: StepRequest) -> int:
    # These load here so that a step in the caller's own job starts faster.
    from tenure.services.client.exec_client import ExecClient
    from tenure.services.slurm.submitting import submission

    client = ExecClient()
    prepared = submission.prepare_submission(given, b"", request.command, client, later)
    if "test-only" in given:
        submission.print_dry_run(prepared, client)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    job = submission.submit(prepared, client)
    request = for_whole_job(request)
    try:
        submission.await_start(job, given, f"job {job.id} queued and waiting for resources")
        code = _run_remotely(job.id, request)
    except (KeyboardInterrupt, TenureError):
        with suppress(TenureError):
            job.cancel()
        raise
    with suppress(TenureError):
        if (view := job.status()).outcome not in (None, Outcome.FINISHED):
            print_error(f"job {job.id} was stopped: {view.reason}")
            return code or 1
        client.signal(job.id, SUBMITTER_DONE)
    return code
