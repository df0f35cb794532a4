"""The container that a step's tasks on one host run in, or that a script runs in.

Under Podman and Docker they all enter one container, and so share its processes and memory as MPI
and NCCL expect. Its own command only reads a pipe of ours, so it ends when this process does.
Apptainer shares those with the host, so there each task is a command of its own.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tenure.schemas.errors import BadInput, Unavailable
from tenure.services.agent.runs.slurm_steps import CONTAINER_VARIABLE
from tenure.services.agent.supervisor import containers, process_tree
from tenure.services.agent.supervisor.containers import MARK_VARIABLE, ContainerSpec, Invocation
from tenure.services.agent.supervisor.start_errors import CannotStart
from tenure.services.slurm.container_options import ContainerOptions

HOLD = "/bin/sh", "-c", "echo ready; read line"
LABEL = "tenure-step"
END_SECONDS = 30
# Apptainer gives each task a user namespace, so MPI must not open a neighbour's files or memory.
_SEPARATE_TASKS = {
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_TLS": "^cma",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
}
# An image that Enroot made keeps its variables in this file, which Apptainer does not read.
_ENROOT_START = """[ -r /etc/environment ] && while IFS= read -r line; do
case $line in [A-Za-z_]*=*) export "$line";; esac; done < /etc/environment; exec "$@"
"""


class Container:
    def __init__(
        self, options: ContainerOptions, variables: dict[str, str], errors: int = 2
    ) -> None:
        """Fetches the image and starts the container. Raises a `TenureError` if it cannot."""
        self._options, self._folder = options, os.getcwd()  # noqa: PTH109
        self._spec = _spec_for(options)
        self._entry_point: list[str] = []
        self._holder: subprocess.Popen[bytes] | None = None
        run = self._wrap(os.getpid(), Invocation(list(HOLD), variables))  # This checks the mounts.
        if self._spec.runtime != "apptainer":
            self._start(run, errors)

    def invocation(self, task: int, command: Invocation, has_terminal: bool = False) -> Invocation:
        """What to start, so that the command runs inside."""
        options, mark = self._options, self._mark(task)
        names = (name for name in options.kept_names if name in command.environment)
        kept = {name: command.environment[name] for name in names}
        argv, environment = self._wrap(task, command)
        if self._spec.runtime == "apptainer":
            kept |= {MARK_VARIABLE: mark}
            kept |= {name: command.environment.get(name, v) for name, v in _SEPARATE_TASKS.items()}
            environment |= {f"APPTAINERENV_{name}": value for name, value in kept.items()}
            return Invocation(self._for_apptainer(argv, command.argv), environment)
        # The runtime's own command must not get such variables as LD_PRELOAD or another PATH.
        passed = [word for word in argv[: -len(command.argv)] if _is_variable_by_name(word)]
        passed += [f"--env={name}={v}" for name, v in kept.items() if environment.get(name) != v]
        flags = ["--interactive", *["--tty"] * has_terminal, f"--env={MARK_VARIABLE}={mark}"]
        flags += [f"--workdir={options.folder}"] if options.folder else []
        inside = [*self._entry_point, *containers.command_inside(self._spec, command.argv)]
        start = [*argv[: argv.index("run")], "exec", *flags, *passed]
        return Invocation([*start, self._spec.name_of(os.getpid()), *inside], environment)

    def find(self, task: int) -> process_tree.Process | None:
        """The task's own process. A runtime's `exec` passes on no signal, so we must send it."""
        mark = self._mark(task)
        return containers.find_command(mark, process_tree.with_variable(MARK_VARIABLE, mark))

    def processes(self, tasks: Iterable[int]) -> list[int]:
        marks = map(self._mark, tasks)
        return [pid for mark in marks for pid in process_tree.with_variable(MARK_VARIABLE, mark)]

    def close(self) -> None:
        if self._holder:
            with suppress(subprocess.TimeoutExpired):
                self._holder.communicate(timeout=END_SECONDS)

    def _mark(self, task: int) -> str:
        return f"{self._spec.name_of(os.getpid())}-{task}"

    def _wrap(self, number: int, command: Invocation) -> Invocation:
        spec = self._spec._replace(visible_gpus=_visible_gpus(command.environment))
        try:
            return containers.run_invocation(spec, number, self._folder, command)
        except CannotStart as error:
            raise BadInput(str(error)) from error

    def _start(self, run: Invocation, errors: int) -> None:
        options, at = self._options, run.argv.index("run") + 1
        if options.is_root and self._spec.runtime == "docker":
            raise BadInput("--container-remap-root needs Podman or Apptainer, and there is Docker.")
        dropped = ("--workdir=", *("--userns=", "--cap-drop=") * options.is_root)
        flags = ["--rm", "--interactive", f"--label={LABEL}"]
        flags += ["--read-only"] * (options.is_writable is False)
        flags += [word for word in run.argv[at:] if not word.startswith(dropped)]
        if self._spec.runtime == "podman":  # It cannot remove a container that was killed with it.
            filters = f"--filter=label={LABEL}", "--filter=until=10m"
            self._ask(run, "container", "prune", "--force", *filters)
        self._holder = subprocess.Popen(
            [*run.argv[:at], *flags],
            env=run.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
        if not (self._holder.stdout and self._holder.stdout.readline()):
            raise Unavailable(
                f"{self._spec.runtime} cannot start {options.image}. See its message."
            )
        if options.runs_entry_point:
            field = "--format={{json .Config.Entrypoint}}"
            found = self._ask(run, "image", "inspect", field, options.image)
            self._entry_point = json.loads(found or "[]") or []

    def _ask(self, run: Invocation, *words: str) -> bytes:
        command = [self._spec.program, *words]
        return subprocess.run(command, input=b"", env=run.environment, capture_output=True).stdout

    def _for_apptainer(self, argv: list[str], command: list[str]) -> list[str]:
        options = self._options
        program, _, *flags, image = argv[: -len(command)]
        if options.folder:
            flags = [f"--pwd={options.folder}" if f.startswith("--pwd=") else f for f in flags]
        flags += ["--no-home"] * (options.mounts_home is False)
        flags += ["--fakeroot"] * options.is_root + ["--writable-tmpfs"] * bool(options.is_writable)
        if image.endswith((".sqsh", ".squashfs")):
            return [program, "exec", *flags, image, "/bin/sh", "-c", _ENROOT_START, "sh", *command]
        return [program, "run" if options.runs_entry_point else "exec", *flags, image, *command]


def _spec_for(options: ContainerOptions) -> ContainerSpec:
    """The agent says which runtime the host has, and what the run holds there."""
    if CONTAINER_VARIABLE not in os.environ:
        raise Unavailable("the host's agent is too old for --container-image. Have it upgraded.")
    spec = ContainerSpec(*json.loads(os.environ[CONTAINER_VARIABLE]))
    if containers.is_apptainer_image(options.image):
        program = shutil.which("apptainer", path=spec.search_path) or ""
        spec = spec._replace(runtime="apptainer", program=program)
    if not spec.program:
        raise Unavailable(
            f"{options.image} needs {spec.runtime or ' or '.join(containers.RUNTIMES)}. "
            "Ask an administrator to install it on the agent's PATH."
        )
    home = [str(Path.home())] if options.mounts_home else []
    mounts = {mount.split(":")[:2][-1]: mount for mount in (*home, *options.mounts)}
    return spec._replace(image=options.image, mounts=list(mounts.values()))


def _visible_gpus(variables: dict[str, str]) -> Sequence[int] | None:
    """The places, among the run's GPUs, of those that a task's variables name."""
    for name in ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        if of_run := os.environ.get(name):
            own = variables.get(name, of_run).split(",")
            return [place for place, gpu in enumerate(of_run.split(",")) if gpu in own]
    return None


def _is_variable_by_name(word: str) -> bool:
    return word.startswith("--env=") and word.count("=") == 1
