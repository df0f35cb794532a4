"""Runs a job in an image: the command lines for Docker, Podman and Apptainer, and why one failed.

The runtime's command is started as the job's owner, like any other job's. So an image or a mount
can do only what that account could do at a prompt, and Tenure needs no list of what is allowed.
Variables are passed by name only, because `ps` shows a command line to everyone.
"""

import csv
import io
import os
import resource
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.system.run_variables import GIVEN_VARIABLE, secrets_in
from tenure.services.agent.supervisor import process_tree, scripts
from tenure.services.agent.supervisor.accounts import identity_variables
from tenure.services.agent.supervisor.process_tree import Process
from tenure.services.agent.supervisor.scripts import IsCancelled
from tenure.services.agent.supervisor.start_errors import (
    NOT_FOUND,
    CannotStart,
    StartBlame,
    StartFailure,
    using_job_path,
)

RUNTIMES = ("podman", "docker", "apptainer")  # in order of preference
MARK_VARIABLE = "TENURE_CONTAINER"  # Processes inside a container have its name in this.
RUNTIME_UMASK = 0o022  # Docker and Podman set this, whatever their caller has.
INIT_NAMES = {"docker-init", "podman-init", "catatonit", "tini", "init"}
NVIDIA_FILES = "/dev/nvidia"
NVIDIA_FILES_ON_DEMAND = "/dev/nvidia-uvm"  # They exist only once their module has been loaded.

QUERY_SECONDS = 30.0
NOT_STARTED_CODES = (125, 126, 127)  # Docker and Podman exit so if a container did not start.
STOPPED_CODES = (0, 75, 137, 143)  # A container that was stopped may exit with any of these.
DOCKER_PID_FILE = Path("/run/docker.pid")

# These variables describe the host or configure the runtime, so they stay out of the container.
HOST_NAMES = {
    *("PATH", "HOME", "SHELL", "TMPDIR", "HOSTNAME", "MANPATH", "BASH_ENV", "ENV", "_"),
    *("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH", "STORAGE_DRIVER"),
}
HOST_PREFIXES = (
    *("LD_", "CONDA_", "XDG_", "DBUS_", "NVIDIA_VISIBLE_"),
    *("DOCKER_", "PODMAN_", "CONTAINER_", "CONTAINERS_", "APPTAINER", "SINGULARITY"),
)


class ContainerSpec(NamedTuple):
    """A run's container, as plain data. A limit of 0 means that there is none."""

    runtime: str
    program: str  # the runtime's executable, or "" if the host has none
    search_path: str
    name: str
    image: str
    mounts: Sequence[str] = ()
    gpu_vendor: str = "nvidia"
    gpu_uuids: Sequence[str] = ()
    devices: Sequence[str] = ()
    millicpus: int = 0
    cores: Sequence[int] = ()
    memory_mib: int = 0
    umask: int = RUNTIME_UMASK
    visible_gpus: Sequence[int] | None = None  # of `gpu_uuids`, if a role has only some

    def name_of(self, rank: int) -> str:
        return f"{self.name}-{rank}"


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool = False

    @property
    def flag(self) -> str:
        """All three runtimes read it as a line of CSV."""
        fields = ["type=bind", f"source={self.source}", f"destination={self.target}"]
        line = io.StringIO()
        csv.writer(line).writerow(fields + ["readonly"] * self.read_only)
        return "--mount=" + line.getvalue().removesuffix("\r\n")


SHARED_MEMORY = Mount("/dev/shm", "/dev/shm")  # The default of 64 MB is too small for data loaders.


class Invocation(NamedTuple):
    argv: list[str]
    environment: dict[str, str]


def run_invocation(container: ContainerSpec, rank: int, folder: str, job: Invocation) -> Invocation:
    """Wrap the job's command so that it runs in a new container. Call it as the job's account."""
    _check(container)
    name, mounts = container.name_of(rank), mounts_of(container, folder)
    inside = _variables_inside(job.environment)
    if container.runtime == "apptainer":
        flags = list(_apptainer_flags(container, folder, mounts))
        inside |= _given_paths(job.environment) | {MARK_VARIABLE: name}
        passed = {f"APPTAINERENV_{variable}": value for variable, value in inside.items()}
        passed |= {k: v for k, v in job.environment.items() if _configures_apptainer(k)}
        image = ("" if is_apptainer_image(container.image) else "docker://") + container.image
    else:
        passed, image = inside | _gpus_inside(container), container.image
        own_flags = _docker_flags if container.runtime == "docker" else _podman_flags
        flags = [*own_flags(container), *_shared_flags(container, name, folder, mounts)]
        flags += (f"--env={variable}" for variable in passed)
        flags += (f"--env={k}={v}" for k, v in _given_paths(job.environment).items())
    outside = identity_variables(os.getuid()) | {"PATH": container.search_path}
    argv = command_inside(container, job.argv)
    return Invocation([container.program, *flags, image, *argv], passed | outside)


def exec_invocation(
    container: ContainerSpec, folder: str, command: Invocation, own_container: bool
) -> Invocation:
    """Wrap a command of `tenure exec`, so that it runs in the run's container or its own.

    A runtime's `exec` does not forward signals, so a task needs its own container.
    """
    wrapped = run_invocation(container, os.getpid(), folder, command)  # No rank has this number.
    if container.runtime == "apptainer":
        return wrapped
    streams = ["--interactive", "--tty"] if os.isatty(0) else ["--interactive"]
    verb = wrapped.argv.index("run")
    if own_container:
        flags = ["run", "--rm", *streams, *wrapped.argv[verb + 1 :]]
    else:
        passed = (
            name for name in _variables_inside(command.environment) if "VISIBLE_DEVICES" not in name
        )
        variables = (f"--env={name}" for name in passed)
        flags = ["exec", *streams, f"--workdir={folder}", *variables, container.name_of(0)]
        flags += command_inside(container, command.argv)
    return Invocation([*wrapped.argv[:verb], *flags], wrapped.environment)


def command_inside(container: ContainerSpec, argv: list[str]) -> list[str]:
    """Docker has no flag for the umask before 29.8, so the image's shell sets it."""
    if container.runtime != "docker" or container.umask == RUNTIME_UMASK:
        return argv
    return ["/bin/sh", "-c", f'umask {container.umask:03o} && exec "$@"', "tenure", *argv]


def removal_command(container: ContainerSpec, ranks: int) -> list[str]:
    """The command that removes a run's containers, or [] if there can be none to remove."""
    if container.runtime == "apptainer" or not (container.program and ranks):
        return []
    flags = ["--ignore", "--time=0"] if container.runtime == "podman" else []
    names = map(container.name_of, range(ranks))
    return [container.program, "rm", "--force", "--volumes", *flags, *names]


def is_apptainer_image(image: str) -> bool:
    """Whether it names a file, a folder or a URI, which only Apptainer takes. No disk is read."""
    return "://" in image or image.startswith(("/", ".")) or image.endswith(".sif")


def _check(container: ContainerSpec) -> None:
    if not container.program:
        wanted = container.runtime or " or ".join(RUNTIMES)
        raise CannotStart(
            "the host has no runtime for its container",
            f"{wanted} was not found. Choose another with --runtime, "
            "or ask an administrator to install it on the agent's PATH.",
            NOT_FOUND,
            StartBlame.EITHER,
        )
    if container.image.startswith("-") or not container.image:
        raise CannotStart(
            "its image is not understood",
            f"{container.image!r} is not an image. Name one such as ubuntu:24.04 or ./train.sif.",
        )


def mounts_of(container: ContainerSpec, folder: str) -> list[Mount]:
    """The job's folder is mounted too, unless one of its own mounts has that target."""
    mounts = [_parse_mount(text, folder) for text in container.mounts]
    own = Mount(os.path.normpath(folder), os.path.normpath(folder))
    is_needless = own.target in ("/", *(mount.target for mount in mounts))
    return mounts if is_needless else [own, *mounts]


def _variables_inside(environment: dict[str, str]) -> dict[str, str]:
    return secrets_in(environment) | {
        name: value
        for name, value in environment.items()
        if name.isidentifier() and name not in HOST_NAMES and not name.startswith(HOST_PREFIXES)
    }


def _given_paths(environment: dict[str, str]) -> dict[str, str]:
    """The paths that --env has set. They go by value, since the runtime must not use them."""
    given = environment.keys() & environment.get(GIVEN_VARIABLE, "").split(",")
    return {name: environment[name] for name in sorted(given & {*HOST_NAMES, "LD_LIBRARY_PATH"})}


def _parse_mount(text: str, folder: str) -> Mount:
    source, target, mode = (*text.split(":", 2), "", "")[:3]
    path = os.path.normpath(Path(folder, source))
    if not source or mode not in ("", "ro", "rw") or not (target or path).startswith("/"):
        raise CannotStart(
            "one of its mounts is not understood",
            f"{text!r} is not a mount. Write FROM, FROM:/TO or FROM:/TO:ro.",
        )
    with using_job_path(
        "one of its mounts is missing or closed to it",
        f"{path!r} cannot be mounted",
        "Mount what exists on every host, and what the job's account may reach.",
    ):
        Path(path).stat()
    return Mount(path, os.path.normpath(target or path), mode == "ro")


def _shared_flags(
    container: ContainerSpec, name: str, folder: str, mounts: list[Mount]
) -> list[str]:
    """For Docker and Podman. Without --init the command would be pid 1, and ignore signals."""
    home = Path(identity_variables(os.getuid()).get("HOME", "/tmp"))
    has_home = any(home.is_relative_to(mount.target) for mount in mounts)
    has_shm = any(mount.target == SHARED_MEMORY.target for mount in mounts)
    return [
        *(f"--name={name}", "--init", "--entrypoint=", "--log-driver=none"),
        *("--network=host", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        f"--workdir={folder}",
        *(mount.flag for mount in (mounts if has_shm else [SHARED_MEMORY, *mounts])),
        *(f"--device={path}" for path in container.devices if _needs_device_flag(container, path)),
        f"--env={MARK_VARIABLE}={name}",
        f"--env=HOME={home if has_home else '/tmp'}",
    ]


def _needs_device_flag(container: ContainerSpec, device: str) -> bool:
    """Podman gets NVIDIA's device files through CDI. Under Docker a hook adds them without telling
    systemd, so its next `daemon-reload` takes them away unless --device names them too.
    """
    if container.runtime == "podman":
        return not device.startswith(NVIDIA_FILES)
    return not device.startswith(NVIDIA_FILES_ON_DEMAND) or Path(device).exists()


def _docker_flags(container: ContainerSpec) -> Iterator[str]:
    """Docker's containers are children of its daemon, and so inherit none of the run's limits."""
    yield from ("run", f"--user={os.getuid()}:{os.getgid()}")
    # RDMA pins memory. Docker writes "no limit" as -1, and Python from 3.15 on does not.
    locked, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    yield f"--ulimit=memlock={-1 if locked == resource.RLIM_INFINITY else locked}"
    yield from (f"--group-add={group}" for group in os.getgroups())
    if gpus := _nvidia_gpus(container):
        yield f'--gpus="device={",".join(gpus)}"'  # The quotes are part of the value.
    if container.millicpus:
        yield f"--cpu-shares={max(2, container.millicpus * 1024 // 1000)}"
    if container.cores:
        yield f"--cpuset-cpus={','.join(map(str, container.cores))}"
    if container.memory_mib:
        yield from (f"--{flag}={container.memory_mib}m" for flag in ("memory", "memory-swap"))


def _podman_flags(container: ContainerSpec) -> Iterator[str]:
    """With no cgroup of its own, the container stays in the run's, and under its limits."""
    yield from ("--cgroup-manager=cgroupfs", "run", "--cgroups=disabled")
    yield "--security-opt=label=disable"  # SELinux would close the GPUs and the mounts to it.
    yield f"--umask={container.umask:04o}"
    if os.getuid():
        yield from ("--userns=keep-id", "--group-add=keep-groups")
    yield from (f"--device=nvidia.com/gpu={uuid}" for uuid in _nvidia_gpus(container))


def _apptainer_flags(container: ContainerSpec, folder: str, mounts: list[Mount]) -> Iterator[str]:
    """Apptainer shares the host's network, devices and cgroup, so GPUs keep their numbers."""
    yield from ("exec", "--cleanenv", "--no-eval", f"--pwd={folder}")
    yield from (mount.flag for mount in mounts)
    if container.gpu_uuids:
        yield "--nv" if _nvidia_gpus(container) else "--rocm"


def _nvidia_gpus(container: ContainerSpec) -> list[str]:
    return list(container.gpu_uuids) if container.gpu_vendor == "nvidia" else []


def _gpus_inside(container: ContainerSpec) -> dict[str, str]:
    """A container has only its own GPUs, and numbers them from 0."""
    uuids = container.gpu_uuids
    visible = range(len(uuids)) if container.visible_gpus is None else container.visible_gpus
    has_slices = any(each.startswith("MIG-") for each in uuids)
    listed = ",".join(uuids[index] if has_slices else str(index) for index in visible)
    if _nvidia_gpus(container):
        return {"CUDA_VISIBLE_DEVICES": listed}
    none = {"NVIDIA_VISIBLE_DEVICES": "void"}  # CUDA's images ask for all GPUs.
    return none | ({"ROCR_VISIBLE_DEVICES": listed} if uuids else {})


def _configures_apptainer(variable: str) -> bool:
    """Such a variable names its cache's folder, a registry's password, or a proxy."""
    return variable.startswith("APPTAINER_") or variable.upper().endswith("_PROXY")


def find_command(name: str, run_pids: Iterable[int]) -> Process | None:
    """The job's command in a container, seen from the host, or None if it has not started.

    Anyone could set the variable with the container's name, so only the run's processes count.
    """
    pids = set(process_tree.with_variable(MARK_VARIABLE, name)).intersection(run_pids)
    inside = filter(None, map(process_tree.inspect, pids))
    commands = {process.pid: process for process in inside if process.name not in INIT_NAMES}
    tops = (process for process in commands.values() if process.parent not in commands)
    return min(tops, key=lambda process: (process.start, process.pid), default=None)


def diagnose(
    container: ContainerSpec, rank: int, code: int, account: str | None, is_cancelled: IsCancelled
) -> StartFailure | None:
    """Ask the runtime why its command failed. Returns None if the job's own command did.

    The exit code cannot tell. Docker and Podman give 125 both for a dead daemon and for an unknown
    image, and a job may exit with any code.
    """
    query = partial(_query, container, is_cancelled)
    if container.runtime == "apptainer":  # It has no daemon, and keeps no record of a container.
        return _runtime_failure(query, "version", account)
    name = container.name_of(rank)
    started = query(account, "container", "inspect", "--format={{.State.StartedAt}}", name)
    if started and not started.startswith("0001-"):  # The year 1 means never.
        return None
    if failure := _runtime_failure(query, "info", account):
        return failure
    if code not in NOT_STARTED_CODES:
        return None
    if query(account, "image", "inspect", container.image) is None:
        # Its name may be wrong, or this host may have a full disk or no route to the registry.
        return StartFailure(StartBlame.EITHER, "the host's runtime cannot fetch its image")
    # NVIDIA's toolkit may be missing here, or the job's mounts may not fit its image.
    return StartFailure(StartBlame.EITHER, "the host's runtime has its image, and cannot start it")


def was_stopped_with_daemon(
    container: ContainerSpec, code: int | None, account: str | None
) -> bool:
    """Call it right after the exit. A stopping daemon goes silent, and then stops containers."""
    if container.runtime != "docker" or code not in STOPPED_CODES:
        return False
    asked_at = time.time()
    if _query(container, lambda: False, account, "version") is None:
        return True
    with suppress(OSError):  # systemd may have held our query until a new daemon answered.
        return DOCKER_PID_FILE.stat().st_mtime > asked_at
    return False


def _runtime_failure(
    query: Callable[..., str | None], subcommand: str, account: str | None
) -> StartFailure | None:
    if query(account, subcommand) is not None:
        return None
    if account is not None and query(None, subcommand) is not None:
        return StartFailure(StartBlame.EITHER, "its owner's account cannot use the host's runtime")
    return StartFailure(StartBlame.HOST, "the host's container runtime does not work")


def _query(
    container: ContainerSpec, is_cancelled: IsCancelled, account: str | None, *words: str
) -> str | None:
    argv, path = [container.program, *words], {"PATH": container.search_path}
    script = scripts.Script(container.runtime, argv, path, QUERY_SECONDS, account)
    return scripts.query(script, is_cancelled)
