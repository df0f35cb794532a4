"""`salloc`: holds a job for as long as a command runs here, whose `srun`s are that job's steps."""

import os
import shlex
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.http.jobs import JobView
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.client.calls.jobs import Job
from tenure.services.client.exec.process import RemoteProcess
from tenure.services.client.exec_client import ExecClient
from tenure.services.slurm.components import held_components, held_nodes
from tenure.services.slurm.job_variables import (
    Variables,
    of_current_terms,
    slurm_variables,
    with_grant,
)
from tenure.services.slurm.messages import say
from tenure.services.slurm.notation import parse_signal
from tenure.services.slurm.options import Flags, env_flags
from tenure.services.slurm.plan import BatchPlan, module_command
from tenure.services.slurm.submitting import environment, submission
from tenure.services.slurm.submitting.flags import SALLOC, SALLOC_VARIABLES, merged

END_SECONDS = 10  # for the job to end by itself, once it is released
_UNTIL_CANCELLED = "while sleep 3600; do :; done"
# The job's script runs in no container. Its steps do, as these variables tell `srun`.
_FOR_STEPS = ("image", "mounts", "workdir", "name", "env")


def run(words: list[str]) -> int:
    parts, command = SALLOC.parse_components(words)
    parts = [merged(env_flags("SALLOC_", SALLOC_VARIABLES), each) for each in parts]
    for each in parts:
        SALLOC.check(each)
    given, has_command = parts[0], "no-shell" not in parts[0]
    name = Path(command[0]).name if command else "interactive" if has_command else "no-shell"
    on_end = given.get("kill-command")
    on_end = None if on_end is None else on_end or ("TERM" if command else "HUP")
    number = parse_signal(on_end, also=signal.SIGHUP) if on_end else None
    tag = os.urandom(16).hex()
    hold = shlex.join([*module_command("holding"), "wait", tag])
    script = f"#!/bin/sh\n{f'exec {hold}' if has_command else _UNTIL_CANCELLED}\n".encode()
    first, *later = ({k: v for k, v in p.items() if "container" not in k} for p in parts)
    first = {"job-name": name, "output": os.devnull} | first
    client = ExecClient()
    prepared = submission.prepare_submission(first, script, command, client, later, is_batch=False)
    for each_signal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each_signal, signal.default_int_handler)
    job = submission.submit(prepared, client)
    report = (lambda _: None) if "quiet" in given else say
    try:
        view = submission.await_start(job, given, f"Pending job allocation {job.id}")
        holder = has_command and client.enter(job.id, [*module_command("holding"), "hold", tag])
        report(f"Granted job allocation {job.id}")
        if not holder:
            return 0
        plan = BatchPlan.from_variables(prepared.environment or {})
        process = _start(command, _variables(plan, view, given), given.get("chdir"))
        code = _wait(process, holder, number, job.id)
    except (KeyboardInterrupt, TenureError):
        with suppress(TenureError):
            job.cancel()
        raise
    report(f"Relinquishing job allocation {job.id}")
    _release(job, holder, code)
    return code


def _variables(plan: BatchPlan, job: JobView, given: Flags) -> Variables:
    known = plan.variables | of_current_terms(job)
    known |= slurm_variables(JOB_ID=job.id, JOBID=job.id, JOB_NAME=job.name, JOB_ACCOUNT=job.budget)
    variables = with_grant(known, held_components(plan.notes, held_nodes(job)))
    del variables["SLURM_CPUS_ON_NODE"]  # The command is on none of the job's nodes.
    named = (end for end in _FOR_STEPS if f"container-{end}" in given)
    variables |= {f"PYXIS_CONTAINER_{end.upper()}": given[f"container-{end}"] for end in named}
    return environment.without_own_job(dict(os.environ)) | variables


def _start(command: list[str], variables: Variables, folder: str | None) -> subprocess.Popen[bytes]:
    command = command or [os.environ.get("SHELL") or "/bin/sh"]
    try:
        return subprocess.Popen(command, env=variables, cwd=folder)
    except OSError as error:
        raise BadInput(f"cannot run {error.filename}: {error.strerror}.") from error


def _wait(
    process: subprocess.Popen[bytes], holder: RemoteProcess, on_end: int | None, job: int
) -> int:
    """As in Slurm, the command outlives a job that is stopped, unless --kill-command is given."""

    def watch() -> None:
        with suppress(TenureError):
            holder.wait()
        if process.returncode is None:
            say(f"Job allocation {job} has been revoked. `tenure job {job}` says why.")
            if on_end:
                process.send_signal(on_end)

    threading.Thread(target=watch, daemon=True).start()
    for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends them to the command too.
        signal.signal(number, signal.SIG_IGN)
    try:
        return shell_exit_code(process.wait())
    except KeyboardInterrupt:
        process.send_signal(signal.SIGHUP)
        raise


def _release(job: Job, holder: RemoteProcess, code: int) -> None:
    """The job ends with the command's exit code."""
    try:
        with holder:
            holder.write(b"%d\n" % code)
            job.wait(END_SECONDS)
    except TenureError:
        with suppress(TenureError):
            job.cancel()
