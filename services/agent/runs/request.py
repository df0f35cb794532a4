"""Turns a run and its job's details into the request that a supervisor carries out."""

import errno
import os
import re
import shutil
import signal
import sys
import time
from functools import cache
from pathlib import Path

from tenure.schemas import jobs
from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.http.output import PATH_FIELD, is_one_file
from tenure.schemas.units import seconds
from tenure.services.agent.runs import variables
from tenure.services.agent.runs.grant import Grant
from tenure.services.agent.supervisor.accounts import PLAIN_PATH
from tenure.services.agent.supervisor.containers import (
    RUNTIME_UMASK,
    RUNTIMES,
    ContainerSpec,
    is_local_image,
    removal_command,
)
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunFolder, RunRequest
from tenure.services.agent.supervisor.scripts import Script


def request_for(
    run: AssignedRun,
    launch: Launch,
    host: str,
    folder: RunFolder,
    tag: str,
    account: str | None,
    grant: Grant,
) -> RunRequest:
    command = launch.command
    facts = variables.facts_of(run, launch, host, tag, time.time()) | grant.variables
    after = _site_script("after", launch.site.after, launch, facts)
    told = variables.unless_set(launch) | facts | launch.access
    request = RunRequest(
        run_folder=str(folder.path),
        argv=list(command.argv),
        folder=command.folder,
        environment=variables.inherited(launch),
        variables=told | variables.for_frameworks(run, launch, host),
        account=account,
        min_runtime_seconds=seconds(run.min_runtime),
        grace_seconds=seconds(run.grace),
        lease_seconds=seconds(run.lease_term) if run.lease_term else None,
        ranks=variables.for_each_process(run, launch, host),
        stop_signal=_signal_number(facts["TENURE_STOP_SIGNAL"]),
        warn_after_seconds=_warn_after(launch),
        port=run.rendezvous.port if run.rendezvous and host == run.hosts[0] else None,
        output=output_path(command.output, run, launch, host),
        errors=output_path(command.errors, run, launch, host),
        before=_site_script("before", launch.site.before, launch, facts),
        after=(after,) if after else (),
        umask=command.umask,
        locks_files=is_shared_by_tasks(launch),
        max_output_mib=launch.site.max_output_per_run_mib,
        min_free_disk_mib=launch.min_free_disk_mib,
        reports_warning=not command.slurm,  # In Slurm, the exit code counts after --signal too.
        systemctl=_systemctl(os.environ.get("PATH", PLAIN_PATH)),
    )
    if command.container is None:
        return under_keeper(request, launch)
    return contained(request, command.container, grant)


@cache
def _systemctl(search_path: str) -> str:
    return shutil.which("systemctl", path=search_path) or ""


def _signal_number(name: str) -> int:
    try:
        return signal.Signals[f"SIG{name}"].value
    except KeyError:
        raise OSError(errno.EINVAL, "the host does not know its stop signal") from None


def _warn_after(launch: Launch) -> float | None:
    if launch.time_limit is None or not launch.command.warn_before:
        return None
    left = launch.time_limit - seconds(launch.command.warn_before)
    return left if left > 0 else launch.time_limit / 2  # At its start it could not catch it.


def _site_script(when: str, line: str, launch: Launch, facts: dict[str, str]) -> Script | None:
    if not line:
        return None
    path = {"PATH": os.environ.get("PATH", PLAIN_PATH)}
    limit = seconds(launch.site.script_timeout)
    return Script(f"the site's `{when}` script", ["/bin/sh", "-c", line], path | facts, limit)


# MERGED: Fills in the patterns that name a job's output files.
# MERGED:
# MERGED: NFS has no atomic append, so hosts that add to one file overwrite each other's lines.


def output_path(pattern: str, run: AssignedRun, launch: Launch, host: str) -> str:
    """As in Slurm, `%4a` pads a number with zeros. What is no field stays as it is.

    Where a gang's hosts would share a file, each but the first adds its name.
    """
    fields: dict[str, int | str] = {
        "j": run.job,
        "A": launch.array or run.job,
        "a": launch.array_index or 0,
        "r": run.run,
        "N": host,
        "n": run.hosts.index(host),
        "x": launch.name.replace("/", "_"),
        "u": launch.user,
        "%": "%",
    }

    def fill(field: re.Match[str]) -> str:
        value = fields.get(field[2], field[0])
        return value if isinstance(value, str) else str(value).zfill(int(field[1] or 0))

    suffix = f".{host}" if host != run.hosts[0] and is_one_file(pattern, unless="Nn") else ""
    return pattern and str(Path(launch.command.folder, PATH_FIELD.sub(fill, pattern) + suffix))


def is_shared_by_tasks(launch: Launch) -> bool:
    """Whether an array's tasks, on any hosts, add to one file. They then take turns by a lock."""
    patterns = launch.command.output, launch.command.errors
    return launch.array is not None and any(is_one_file(each, unless="Nja") for each in patterns)


# MERGED: Chooses a host's runtime for a job's image, and says what the container is to have.

REMOVAL_SECONDS = 120.0


def contained(request: RunRequest, wanted: jobs.Container, grant: Grant) -> RunRequest:
    """The runtime is sought on the agent's PATH: the site chooses it, and never a job."""
    search_path, facts = os.environ.get("PATH", PLAIN_PATH), request.variables
    runtime, program = _find_runtime(wanted, search_path)
    container = ContainerSpec(
        runtime=runtime,
        program=program,
        search_path=search_path,
        name=f"tenure-{facts['TENURE_JOB_ID']}-{facts['TENURE_RUN']}-{facts[TAG_VARIABLE][:8]}",
        image=wanted.image,
        mounts=wanted.mounts,
        gpu_vendor=grant.gpu_vendor,
        gpu_uuids=grant.gpu_uuids,
        devices=grant.paths,
        millicpus=grant.millicpus,
        cores=grant.cores,
        memory_mib=grant.memory_mib,
        umask=RUNTIME_UMASK if request.umask is None else request.umask,
    )
    after = list(request.after)
    if argv := removal_command(container, len(request.ranks)):
        title, path = "the removal of its container", {"PATH": search_path}
        after.insert(0, Script(title, argv, path, REMOVAL_SECONDS, request.account))
    return request._replace(container=container, after=after)


def _find_runtime(wanted: jobs.Container, search_path: str) -> tuple[str, str]:
    """Its name and its program. The program is empty if there is none."""
    is_apptainers = is_local_image(wanted.image) or "://" in wanted.image
    named = wanted.runtime or ("apptainer" if is_apptainers else "")
    for runtime in RUNTIMES:
        if named in ("", runtime) and (program := shutil.which(runtime, path=search_path)):
            return runtime, program
    return named, ""


# MERGED: A job that is a shell runs under a keeper, which holds its terminal and saves its state.

# The job's PYTHON variables and its folder are for the shell, and must not affect the keeper.
KEEPER = (sys.executable, "-E", "-P", "-m", "tenure.services.shell")


def under_keeper(request: RunRequest, launch: Launch) -> RunRequest:
    """It starts in /, since the shell must come back on a host that lacks its folder too."""
    if launch.command.shell is None:
        return request
    settings = launch.command.shell, str(launch.site.max_workspace_mib), request.folder
    return request._replace(argv=[*KEEPER, *settings, *request.argv], folder="/")
