"""Builds the request that a supervisor executes, from an assigned run and its job's details."""

import errno
import re
import shutil
import signal
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from tenure.schemas import jobs
from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.http.output import PATH_FIELD, is_one_file
from tenure.schemas.units import seconds, seconds_or_none
from tenure.services.agent.runs import variables
from tenure.services.agent.runs.grant import Grant
from tenure.services.agent.runs.roles import with_roles
from tenure.services.agent.runs.slurm_steps import for_steps
from tenure.services.agent.supervisor.accounts import agent_path
from tenure.services.agent.supervisor.containers import (
    RUNTIME_UMASK,
    RUNTIMES,
    ContainerSpec,
    is_apptainer_image,
    removal_command,
)
from tenure.services.agent.supervisor.extension import warn_after
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunFolder, RunRequest
from tenure.services.agent.supervisor.scripts import Script
from tenure.services.agent.supervisor.suspend.shell_steps import SHELL_SERVER

CONTAINER_REMOVAL_SECONDS = 120.0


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
    own = variables.for_run(run, launch, host, tag)
    about_run = variables.as_text(own) | grant.variables
    for_frameworks = variables.for_frameworks(run, launch, host)
    after = _site_script("after", launch.site.after, launch, about_run)
    request = RunRequest(
        run_folder=str(folder.path),
        argv=variables.argv_of(run, launch, host),
        folder=command.folder,
        environment=variables.inherited(launch, own),
        variables=variables.defaults(launch) | about_run | launch.access | for_frameworks,
        account=account,
        min_runtime_seconds=seconds(run.min_runtime),
        grace_seconds=seconds(run.grace),
        lease_seconds=seconds(run.lease_term) if run.lease_term else None,
        ranks=variables.for_each_process(run, launch, host),
        stop_signal=_signal_number(about_run["TENURE_STOP_SIGNAL"]),
        warn_after_seconds=_warn_after(launch),
        warn_before_seconds=seconds(command.warn_before or 0),
        time_limit_seconds=launch.time_limit,
        port=run.rendezvous.port if run.rendezvous and host == run.hosts[0] else None,
        output=output_path(command.output, run, launch, host),
        errors=output_path(command.errors, run, launch, host),
        before=_site_script("before", launch.site.before, launch, about_run),
        after=(after,) if after else (),
        umask=command.umask,
        clean_env=command.clean_env,
        locks_files=_tasks_share_a_file(launch),
        max_output_mib=launch.site.max_output_per_run_mib,
        min_free_disk_mib=launch.min_free_disk_mib,
        reports_warning=not command.slurm,  # In Slurm, the exit code counts after --signal too.
        stall_seconds=seconds_or_none(command.stall_timeout),
        quiet_seconds=seconds(launch.quiet_after),
        is_gang=len(run.hosts) > 1,
        py_spy=_find_py_spy(agent_path()) if command.stall_timeout else "",
        has_peers=variables.is_gang_of_peers(run, launch),
        systemctl=_find_systemctl(agent_path()),
        other_ports=_other_ports(run, launch, host),
    )
    if run.roles:
        request = with_roles(request, run, launch, host, grant)
    if command.slurm:
        request = for_steps(request, run.gpus, _container(request, jobs.Container(""), grant))
    if command.container is not None:
        return _in_container(request, command.container, grant)
    if command.shell is not None:
        # The server starts in /, since a shell must come back even on a host without its folder.
        settings = command.shell, str(launch.site.max_workspace_mib), request.folder
        argv = [*SHELL_SERVER, *settings, *request.argv]
        return request._replace(argv=argv, folder="/", shell_folder=request.folder)
    return request


def output_path(pattern: str, run: AssignedRun, launch: Launch, host: str) -> str:
    """Fills in an output file's pattern. As in Slurm, `%4a` pads with zeros, and `%q` stays `%q`.

    NFS has no atomic append, so hosts that shared a file would overwrite each other's lines. Where
    a gang's would, each host but the first adds its name.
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


def _other_ports(run: AssignedRun, launch: Launch, host: str) -> list[int]:
    """Those that the scheduler chose on this host. A port that the job chose is its own affair."""
    if run.rendezvous is None:
        return []
    chosen = {each.name for each in launch.command.endpoints if not each.port}
    ports = [e.port for e in run.rendezvous.endpoints if e.host == host and e.name in chosen]
    return ports + [role.port for role in run.rendezvous.roles if role.hosts[0] == host]


def _tasks_share_a_file(launch: Launch) -> bool:
    """Whether an array's tasks, on any hosts, append to one file. They then lock it to write."""
    patterns = launch.command.output, launch.command.errors
    return launch.array is not None and any(is_one_file(each, unless="Nja") for each in patterns)


def _signal_number(name: str) -> int:
    try:
        return signal.Signals[f"SIG{name}"].value
    except KeyError:
        raise OSError(errno.EINVAL, "the host does not know its stop signal") from None


def _warn_after(launch: Launch) -> float | None:
    if launch.time_limit is None or not launch.command.warn_before:
        return None
    return warn_after(launch.time_limit, seconds(launch.command.warn_before))


def _site_script(when: str, line: str, launch: Launch, about_run: dict[str, str]) -> Script | None:
    if not line:
        return None
    environment, timeout = {"PATH": agent_path()} | about_run, seconds(launch.site.script_timeout)
    return Script(f"the site's `{when}` script", ["/bin/sh", "-c", line], environment, timeout)


@cache
def _find_systemctl(search_path: str) -> str:
    return shutil.which("systemctl", path=search_path) or ""


def _find_py_spy(search_path: str) -> str:
    """It is installed with Tenure, but a service's PATH seldom has that installation's programs."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy":
                return str(Path(file.locate()).resolve())
    return shutil.which("py-spy", path=search_path) or ""


def _container(request: RunRequest, wanted: jobs.Container, grant: Grant) -> ContainerSpec:
    search_path, env = agent_path(), request.variables
    runtime, program = _find_runtime(wanted, search_path)
    return ContainerSpec(
        runtime=runtime,
        program=program,
        search_path=search_path,
        name=f"tenure-{env['TENURE_JOB_ID']}-{env['TENURE_RUN']}-{env[TAG_VARIABLE][:8]}",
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


def _in_container(request: RunRequest, wanted: jobs.Container, grant: Grant) -> RunRequest:
    container, after = _container(request, wanted, grant), list(request.after)
    if argv := removal_command(container, len(request.ranks)):
        title, path = "the removal of its container", {"PATH": container.search_path}
        after.insert(0, Script(title, argv, path, CONTAINER_REMOVAL_SECONDS, request.account))
    return request._replace(container=container, after=after)


def _find_runtime(wanted: jobs.Container, search_path: str) -> tuple[str, str]:
    """Returns the runtime's name and its program, which is empty if none is installed."""
    named = wanted.runtime or ("apptainer" if is_apptainer_image(wanted.image) else "")
    for runtime in RUNTIMES:
        if named in ("", runtime) and (program := shutil.which(runtime, path=search_path)):
            return runtime, program
    return named, ""
