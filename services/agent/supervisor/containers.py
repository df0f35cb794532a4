"""A run's container as plain data, and what of the host goes into it."""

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

from tenure.services.agent.supervisor import process_tree, scripts
from tenure.services.agent.supervisor.accounts import identity_variables
from tenure.services.agent.supervisor.process_tree import Process
from tenure.services.agent.supervisor.start_errors import (
    NOT_FOUND,
    CannotStart,
    StartBlame,
    StartFailure,
    blame_for,
    cause_of,
)

MARK_VARIABLE = "TENURE_CONTAINER"  # Only processes inside have it, and it holds their container.
RUNTIME_UMASK = 0o022  # What Docker and Podman set, whatever their caller has.

# These name the host's programs and folders, or steer the runtime. The image has its own.
HOST_NAMES = {
    *("PATH", "HOME", "SHELL", "TMPDIR", "HOSTNAME", "MANPATH", "BASH_ENV", "ENV", "_"),
    *("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH", "STORAGE_DRIVER"),
}
HOST_PREFIXES = (
    *("LD_", "CONDA_", "XDG_", "DBUS_", "NVIDIA_VISIBLE_"),
    *("DOCKER_", "PODMAN_", "CONTAINER_", "CONTAINERS_", "APPTAINER", "SINGULARITY"),
)


class ContainerSpec(NamedTuple):
    """`program` is the runtime's, or empty if the host has none. A limit of 0 is none."""

    runtime: str
    program: str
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


def mounts_of(container: ContainerSpec, folder: str) -> list[Mount]:
    """The job's folder is among them, unless a mount takes its place."""
    mounts = [_read_mount(text, folder) for text in container.mounts]
    own = Mount(os.path.normpath(folder), os.path.normpath(folder))
    is_needless = own.target in ("/", *(mount.target for mount in mounts))
    return mounts if is_needless else [own, *mounts]


def for_inside(environment: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name.isidentifier() and name not in HOST_NAMES and not name.startswith(HOST_PREFIXES)
    }


def _read_mount(text: str, folder: str) -> Mount:
    source, target, mode = (*text.split(":", 2), "", "")[:3]
    path = os.path.normpath(Path(folder, source))
    if not source or mode not in ("", "ro", "rw") or not (target or path).startswith("/"):
        raise CannotStart(
            "one of its mounts is not understood",
            f"{text!r} is no mount. Write FROM, FROM:/TO or FROM:/TO:ro.",
        )
    try:
        Path(path).stat()
    except (OSError, ValueError) as error:
        raise CannotStart(
            "one of its mounts is missing or closed to it",
            f"{path!r} cannot be mounted: {cause_of(error)}. "
            "Mount what exists on every host, and what the job's account may reach.",
            blame=blame_for(error, StartBlame.EITHER),
        ) from error
    return Mount(path, os.path.normpath(target or path), mode == "ro")


# MERGED: Each runtime's command line. Variables go by name only, since `ps` shows it to everyone.

RUNTIMES = ("podman", "docker", "apptainer")  # in order of choice
NVIDIA_FILES = "/dev/nvidia"
NVIDIA_FILES_ON_DEMAND = "/dev/nvidia-uvm"  # They exist only once their module has been loaded.
SHARED_MEMORY = Mount("/dev/shm", "/dev/shm")  # The default of 64 MB is too small for data loaders.


class Invocation(NamedTuple):
    argv: list[str]
    environment: dict[str, str]


def run_invocation(container: ContainerSpec, rank: int, folder: str, job: Invocation) -> Invocation:
    """The call that makes the job's call in a container. Ask for it as the job's account."""
    _check(container)
    name, mounts = container.name_of(rank), mounts_of(container, folder)
    inside = for_inside(job.environment)
    if container.runtime == "apptainer":
        flags = list(_apptainer_flags(container, folder, mounts))
        inside[MARK_VARIABLE] = name
        handed = {f"APPTAINERENV_{variable}": value for variable, value in inside.items()}
        handed |= {k: v for k, v in job.environment.items() if _steers_apptainer(k)}
        image = container.image if is_local_image(container.image) else _uri(container.image)
    else:
        handed, image = inside | _gpus_inside(container), container.image
        own_flags = _docker_flags if container.runtime == "docker" else _podman_flags
        flags = [*own_flags(container), *_shared_flags(container, name, folder, mounts)]
        flags += (f"--env={variable}" for variable in handed)
    outside = identity_variables(os.getuid()) | {"PATH": container.search_path}
    argv = command_inside(container, job.argv)
    return Invocation([container.program, *flags, image, *argv], handed | outside)


def command_inside(container: ContainerSpec, argv: list[str]) -> list[str]:
    """Docker has no flag for the umask before 29.8, so the image's shell sets it."""
    if container.runtime != "docker" or container.umask == RUNTIME_UMASK:
        return argv
    return ["/bin/sh", "-c", f'umask {container.umask:03o} && exec "$@"', "tenure", *argv]


def removal_command(container: ContainerSpec, ranks: int) -> list[str]:
    """The command that removes whatever a runtime still keeps of a run. Apptainer keeps nothing."""
    if container.runtime == "apptainer" or not (container.program and ranks):
        return []
    flags = ["--ignore", "--time=0"] if container.runtime == "podman" else []
    names = map(container.name_of, range(ranks))
    return [container.program, "rm", "--force", "--volumes", *flags, *names]


def is_local_image(image: str) -> bool:
    """Whether it is a file or a folder. It goes by the name alone, and so opens nothing."""
    return "://" not in image and (image.startswith(("/", ".")) or image.endswith(".sif"))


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
            f"{container.image!r} is no image. Name one such as ubuntu:24.04 or ./train.sif.",
        )


def _shared_flags(
    container: ContainerSpec, name: str, folder: str, mounts: list[Mount]
) -> list[str]:
    """The init keeps the command from being process 1, which signals have no effect on."""
    home = Path(identity_variables(os.getuid()).get("HOME", "/tmp"))
    has_home = any(home.is_relative_to(mount.target) for mount in mounts)
    has_shm = any(mount.target == SHARED_MEMORY.target for mount in mounts)
    return [
        *(f"--name={name}", "--init", "--entrypoint=", "--log-driver=none"),
        *("--network=host", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        f"--workdir={folder}",
        *(mount.flag for mount in (mounts if has_shm else [SHARED_MEMORY, *mounts])),
        *(f"--device={path}" for path in container.devices if _is_named(container, path)),
        f"--env={MARK_VARIABLE}={name}",
        f"--env=HOME={home if has_home else '/tmp'}",
    ]


def _is_named(container: ContainerSpec, device: str) -> bool:
    """Podman gets NVIDIA's files by CDI. Under Docker a hook adds them unknown to systemd, whose
    next `daemon-reload` closes them to the container, unless they are also named as devices.
    """
    if container.runtime == "podman":
        return not device.startswith(NVIDIA_FILES)
    return not device.startswith(NVIDIA_FILES_ON_DEMAND) or Path(device).exists()


def _docker_flags(container: ContainerSpec) -> Iterator[str]:
    """Its containers are children of its daemon, so the run's limits must be said again."""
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
    """It shares the host's network, devices and cgroup, so the GPUs keep their numbers."""
    yield from ("exec", "--cleanenv", "--no-eval", f"--pwd={folder}")
    yield from (mount.flag for mount in mounts)
    if container.gpu_uuids:
        yield "--nv" if _nvidia_gpus(container) else "--rocm"


def _nvidia_gpus(container: ContainerSpec) -> list[str]:
    return list(container.gpu_uuids) if container.gpu_vendor == "nvidia" else []


def _gpus_inside(container: ContainerSpec) -> dict[str, str]:
    """A container has only its own GPUs, and numbers them from 0."""
    uuids = container.gpu_uuids
    names = uuids if any(each.startswith("MIG-") for each in uuids) else range(len(uuids))
    listed = ",".join(map(str, names))
    if _nvidia_gpus(container):
        return {"CUDA_VISIBLE_DEVICES": listed}
    none = {"NVIDIA_VISIBLE_DEVICES": "void"}  # CUDA's images ask for all.
    return none | ({"ROCR_VISIBLE_DEVICES": listed} if uuids else {})


def _steers_apptainer(variable: str) -> bool:
    """Such as its cache's folder and a registry's password, or a proxy to pull through."""
    return variable.startswith("APPTAINER_") or variable.upper().endswith("_PROXY")


def _uri(image: str) -> str:
    return image if "://" in image else f"docker://{image}"


# MERGED: The call by which a process that enters a run gets into the run's container.


def exec_invocation(
    container: ContainerSpec, folder: str, guest: Invocation, own_container: bool
) -> Invocation:
    """A runtime's `exec` passes on no signal, so a task takes its `own_container` of the image."""
    call = run_invocation(container, os.getpid(), folder, guest)  # No rank has that number.
    if container.runtime == "apptainer":
        return call
    streams = ["--interactive", "--tty"] if os.isatty(0) else ["--interactive"]
    verb = call.argv.index("run")
    if own_container:
        flags = ["run", "--rm", *streams, *call.argv[verb + 1 :]]
    else:
        handed = (name for name in for_inside(guest.environment) if "VISIBLE_DEVICES" not in name)
        variables = (f"--env={name}" for name in handed)
        flags = ["exec", *streams, f"--workdir={folder}", *variables, container.name_of(0)]
        flags += command_inside(container, guest.argv)
    return Invocation([*call.argv[:verb], *flags], call.environment)


# MERGED: Finds a container's processes from the host. They need not descend from the runtime's command.

INITS = {"docker-init", "podman-init", "catatonit", "tini", "init"}


def main_of(name: str, of_the_run: Iterable[int]) -> Process | None:
    """The job's command, once it runs. Anyone can read the name, so that alone proves nothing."""
    pids = set(process_tree.with_variable(MARK_VARIABLE, name)).intersection(of_the_run)
    inside = filter(None, map(process_tree.inspect, pids))
    commands = {process.pid: process for process in inside if process.name not in INITS}
    tops = (process for process in commands.values() if process.parent not in commands)
    return min(tops, key=lambda process: (process.start, process.pid), default=None)


# MERGED: Asks a runtime whose command has failed whether the job, or the runtime itself, is at fault.
# MERGED:
# MERGED: The exit code cannot tell. Docker and Podman give 125 for a dead daemon and for an unknown image
# MERGED: alike, and a job may exit with any code.

QUESTION_SECONDS = 30.0
RUNTIME_CODES = (125, 126, 127)  # what Docker and Podman give for a container that did not start
STOPPED_CODES = (0, 75, 137, 143)  # what a container gives that was stopped
DOCKER_PID_FILE = Path("/run/docker.pid")

_Ask = Callable[..., str | None]


def diagnose(
    container: ContainerSpec,
    rank: int,
    code: int,
    account: str | None,
    is_called_off: Callable[[], bool],
) -> StartFailure | None:
    """None if the failure is that of the job's own command."""
    ask = partial(_ask, container, is_called_off)
    if container.runtime == "apptainer":  # It has no daemon, and keeps no record of a container.
        return _runtime_fault(ask, "version", account)
    name = container.name_of(rank)
    started = ask(account, "container", "inspect", "--format={{.State.StartedAt}}", name)
    if started and not started.startswith("0001-"):  # That year stands for never.
        return None
    if fault := _runtime_fault(ask, "info", account):
        return fault
    if code not in RUNTIME_CODES:
        return None
    if ask(account, "image", "inspect", container.image) is None:
        # Its name may be wrong, or this host may have a full disk or no route to the registry.
        return StartFailure(StartBlame.EITHER, "the host's runtime cannot fetch its image")
    # NVIDIA's toolkit may be missing here, or the job's mounts may not fit its image.
    return StartFailure(StartBlame.EITHER, "the host's runtime has its image, and cannot start it")


def was_stopped_with_daemon(
    container: ContainerSpec, code: int | None, account: str | None
) -> bool:
    """Ask as soon as it has exited. Docker's daemon stops answering, and then stops containers."""
    if container.runtime != "docker" or code not in STOPPED_CODES:
        return False
    asked_at = time.time()
    if _ask(container, lambda: False, account, "version") is None:
        return True
    with suppress(OSError):  # systemd holds the question until a new daemon can answer it.
        return DOCKER_PID_FILE.stat().st_mtime > asked_at
    return False


def _runtime_fault(ask: _Ask, question: str, account: str | None) -> StartFailure | None:
    if ask(account, question) is not None:
        return None
    if account is not None and ask(None, question) is not None:
        return StartFailure(StartBlame.EITHER, "its owner's account cannot use the host's runtime")
    return StartFailure(StartBlame.HOST, "the host's container runtime does not work")


def _ask(
    container: ContainerSpec, is_called_off: Callable[[], bool], account: str | None, *words: str
) -> str | None:
    argv, path = [container.program, *words], {"PATH": container.search_path}
    script = scripts.Script(container.runtime, argv, path, QUESTION_SECONDS, account)
    return scripts.query(script, is_called_off)
