"""`srun`: runs a step in the caller's job, in the job of --jobid, or else in a new job."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.jobs import Outcome
from tenure.services.slurm.messages import print_error
from tenure.services.slurm.notation import own_slurm_id, parse_count, parse_time_limit, tenure_id
from tenure.services.slurm.options import Flags, env_flags
from tenure.services.slurm.plan import module_command
from tenure.services.slurm.resources import ResourceRequest, requested_resources
from tenure.services.slurm.running.allocator import SharingOptions
from tenure.services.slurm.running.remote_task import RemoteTask, TaskMonitor
from tenure.services.slurm.running.step import STEP_VARIABLE, StepRequest, run_step
from tenure.services.slurm.running.step_server import SUBMITTER_DONE, PlaceStep
from tenure.services.slurm.running.variables import is_host_specific
from tenure.services.slurm.submitting import environment
from tenure.services.slurm.submitting.flags import SRUN, SRUN_VARIABLES, merged, open_mode


def run(words: list[str]) -> int:
    given, command = SRUN.parse(words)
    given = merged(env_flags("SLURM_", SRUN_VARIABLES), given)
    SRUN.check(given)
    if not command:
        raise BadInput("No command given to execute. Put it after the flags.")
    if command[0] == ":":
        raise BadInput("a heterogeneous job is not supported. Use an srun for each part.")
    request = _request(given, command)
    job = given.get("jobid") or os.environ.get("SLURM_JOB_ID")
    if not job:
        return _in_a_new_job(merged({"job-name": Path(command[0]).name}, given), request)
    if "test-only" in given:
        raise BadInput("--test-only is for a new job, and this would be a step. Leave it out.")
    if job == str(own_slurm_id()) and os.environ.get("TENURE_HOST_RANK") == "0":
        return run_step(request)
    job = str(tenure_id(int(job))) if job.isdecimal() else job
    return _run_remotely(_check_slurm_job(job) if "jobid" in given else int(job), request)


def _request(given: Flags, command: list[str]) -> StepRequest:
    exported = {k: v for k, v in environment.exported(given).items() if not is_host_specific(k)}
    changed = {name: value for name, value in exported.items() if os.environ.get(name) != value}
    is_nested = "SLURM_STEP_ID" in os.environ  # It must not wait for the step that it is in.
    sharing = SharingOptions(
        exact="exact" in given or "exclusive" in given,
        overlap="overlap" in given or is_nested,
        binds_gpus=given.get("gpu-bind") != "none",
        skip=parse_count("relative", given.get("relative", "0"), least=0),
    )
    source, output = given.get("input", "all"), given.get("output", "")
    return StepRequest(
        placement=PlaceStep(_step_resources(given), sharing),
        command=command,
        folder=str(Path(given.get("chdir", ".")).absolute()),
        names=list(exported),
        variables=changed | environment.from_flags(given),
        input={"all": "", "none": os.devnull}.get(source, source),
        files=(output, given.get("error", output)),
        open_mode=open_mode(given),
        label="label" in given,
        buffered="unbuffered" not in given,
        has_terminal="pty" in given,
        one_fails_all=given.get("kill-on-bad-exit", "0") != "0",
        time_limit=parse_time_limit(given.get("time", "0")),
    )


def _step_resources(given: Flags) -> ResourceRequest:
    wanted = requested_resources(given)
    if "pty" in given:  # Only the first task would have the terminal.
        return ResourceRequest(tasks=1, on=wanted.on[:1], not_on=wanted.not_on)
    if "SLURM_STEP_ID" in os.environ and not (wanted.tasks_on(1) or wanted.nodes_implied()):
        return replace(wanted, tasks=parse_count("ntasks", os.environ.get("SLURM_NTASKS", "1")))
    return wanted


def _check_slurm_job(reference: str) -> int:
    from tenure.services.client.own_job import resolve_own_id
    from tenure.services.slurm.job_ids import client_for

    job = client_for(resolve_own_id(reference)).job(reference)
    if job.options and not job.options.slurm:
        raise BadInput(f"job {job.id} came from neither sbatch nor srun. Use `tenure exec`.")
    return job.id


def _run_remotely(job: int, request: StepRequest) -> int:
    """Run the step on the job's first host, through `tenure exec`'s path."""
    variables = {name: os.environ[name] for name in request.names if name in os.environ}
    variables[STEP_VARIABLE] = msgspec.json.encode(request).decode()
    monitor, command = TaskMonitor(), module_command("running.step")
    task = RemoteTask(job, None, command, variables, (1, 2), request.has_terminal)
    return monitor.run([task], 0)


def _in_a_new_job(given: Flags, request: StepRequest) -> int:
    # These load here so that a step in the caller's own job starts faster.
    from tenure.services.client.exec_client import ExecClient
    from tenure.services.slurm.submitting import submission

    client = ExecClient()
    prepared = submission.prepare_submission(given, b"", request.command, client)
    if "test-only" in given:
        submission.print_dry_run(prepared, client)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    job = submission.submit(prepared, client)
    # The job was sized for this step, so the step takes all of it, and needs no time limit.
    whole = ResourceRequest(tasks=1) if request.has_terminal else ResourceRequest()
    sharing = SharingOptions(overlap=True, binds_gpus=request.placement.sharing.binds_gpus)
    request = replace(request, placement=PlaceStep(whole, sharing), time_limit=None)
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
