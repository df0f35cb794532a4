"""`srun`: a step of the job that it is in or is given, or else of a new job."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.jobs import JobState, Outcome
from tenure.services.slurm.messages import Voice
from tenure.services.slurm.notation import own_slurm_id, parse_count, parse_time_limit, tenure_id
from tenure.services.slurm.options import Flags
from tenure.services.slurm.plan import module_command
from tenure.services.slurm.resources import ResourceRequest, requested_resources
from tenure.services.slurm.running.allocator import SharingOptions
from tenure.services.slurm.running.remote_task import RemoteTask, TaskMonitor
from tenure.services.slurm.running.step import STEP_VARIABLE, StepRequest, run_step
from tenure.services.slurm.running.step_server import DISMISS, PlaceStep
from tenure.services.slurm.running.variables import is_of_the_host
from tenure.services.slurm.submitting import environment
from tenure.services.slurm.submitting.flags import SRUN, merged, open_mode, srun_variables

if TYPE_CHECKING:
    from tenure.services.client.calls.jobs import Job

FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.05, 1.0


def run(words: list[str], voice: Voice) -> int:
    given, command = SRUN.parse(words)
    given = merged(srun_variables(), given)
    SRUN.vet(given, voice)
    if not command:
        raise BadInput("No command given to execute. Put it after the flags.")
    if command[0] == ":":
        raise BadInput("a heterogeneous job is not supported. Use an srun for each part.")
    request = _request(given, command)
    job = given.get("jobid") or os.environ.get("SLURM_JOB_ID")
    if not job:
        return _in_a_new_job(merged({"job-name": Path(command[0]).name}, given), request, voice)
    if "test-only" in given:
        raise BadInput("--test-only is for a new job, and this would be a step. Leave it out.")
    if job == str(own_slurm_id()) and os.environ.get("TENURE_HOST_RANK") == "0":
        return run_step(request, voice)
    job = str(tenure_id(int(job))) if job.isdecimal() else job
    return _from_afar(_steppable(job) if "jobid" in given else int(job), request, voice)


def _request(given: Flags, command: list[str]) -> StepRequest:
    exported = {k: v for k, v in environment.exported(given).items() if not is_of_the_host(k)}
    changed = {name: value for name, value in exported.items() if os.environ.get(name) != value}
    manner = SharingOptions(
        exact="exact" in given or "exclusive" in given,
        overlap="overlap" in given or "SLURM_STEP_ID" in os.environ,  # Its own step holds the room.
        binds_gpus=given.get("gpu-bind") != "none",
        skip=parse_count("relative", given.get("relative", "0"), least=0),
    )
    source, output = given.get("input", "all"), given.get("output", "")
    return StepRequest(
        ask=PlaceStep(_wish(given), manner),
        command=command,
        folder=str(Path(given.get("chdir", ".")).absolute()),
        names=list(exported),
        variables=changed | environment.echoes(given),
        input={"all": "", "none": os.devnull}.get(source, source),
        files=(output, given.get("error", output)),
        open_mode=open_mode(given),
        label="label" in given,
        buffered="unbuffered" not in given,
        has_terminal="pty" in given,
        one_fails_all=given.get("kill-on-bad-exit", "0") != "0",
        time_limit=parse_time_limit(given.get("time", "0")),
    )


def _wish(given: Flags) -> ResourceRequest:
    wish = requested_resources(given)
    if "pty" in given:  # Only the first task would have the terminal.
        return ResourceRequest(tasks=1, on=wish.on[:1], not_on=wish.not_on)
    if "SLURM_STEP_ID" in os.environ and not (wish.tasks_on(1) or wish.nodes_implied()):
        return replace(wish, tasks=parse_count("ntasks", os.environ.get("SLURM_NTASKS", "1")))
    return wish


def _steppable(reference: str) -> int:
    from tenure.services.client.own_job import resolve_own_id
    from tenure.services.slurm.job_ids import client_for

    job = client_for(resolve_own_id(reference)).job(reference)
    if job.options and not job.options.slurm:
        raise BadInput(f"job {job.id} came from neither sbatch nor srun. Use `tenure exec`.")
    return job.id


def _from_afar(job: int, request: StepRequest, voice: Voice) -> int:
    told = {name: os.environ[name] for name in request.names if name in os.environ}
    told[STEP_VARIABLE] = msgspec.json.encode(request).decode()
    attendant = TaskMonitor(voice)
    leg = RemoteTask(job, None, module_command("running.step"), told, (1, 2), request.has_terminal)
    return attendant.attend([leg], 0)


def _in_a_new_job(given: Flags, request: StepRequest, voice: Voice) -> int:
    # A step in its own job loads none of these.
    from tenure.services.client.exec.client import ExecClient
    from tenure.services.slurm.submitting.submission import (
        prepare_submission,
        print_dry_run,
        submit,
    )

    client = ExecClient()
    submission = prepare_submission(given, b"", request.command, client, voice)
    if "test-only" in given:
        print_dry_run(submission, client, voice)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    job = submit(submission, client)
    # The job was made to measure, so its one step takes all of it and has no limit of its own.
    whole = ResourceRequest(tasks=1) if request.has_terminal else ResourceRequest()
    ask = PlaceStep(whole, SharingOptions(overlap=True, binds_gpus=request.ask.manner.binds_gpus))
    try:
        _await_start(job, None if "quiet" in given else voice)
        code = _from_afar(job.id, replace(request, ask=ask, time_limit=None), voice)
    except (KeyboardInterrupt, TenureError):
        with suppress(TenureError):
            job.cancel()
        raise
    with suppress(TenureError):
        if (view := job.status()).outcome not in (None, Outcome.FINISHED):
            voice.error(f"job {job.id} was stopped: {view.reason}")
            return code or 1
        client.signal(job.id, DISMISS)
    return code


def _await_start(job: "Job", voice: Voice | None) -> None:
    view, pause = job.accepted, FIRST_POLL_SECONDS
    voice = voice if view.state == JobState.QUEUED else None
    if voice:
        voice.say(f"job {job.id} queued and waiting for resources")
    while view.state == JobState.QUEUED:
        time.sleep(pause)
        view, pause = job.status(), min(2 * pause, LONGEST_POLL_SECONDS)
    if view.state != JobState.RUNNING:
        raise BadInput(f"job {job.id} has ended before it could start: {view.reason}")
    if voice:
        voice.say(f"job {job.id} has been allocated resources")
