"""From a submission to what its hosts will run: a `Command`, and an environment to store."""

import re

from tenure.projections.sql.store.environments import Environment
from tenure.schemas.errors import BadInput
from tenure.schemas.http.exec import find_shell_name_fault
from tenure.schemas.http.jobs import Submission
from tenure.schemas.jobs import Command, Container
from tenure.schemas.notation import parse_signal
from tenure.services.api import checks

MAX_ENVIRONMENT_BYTES = 1024 * 1024
MAX_PATH_LENGTH = 4096
RUNTIMES = ("docker", "podman", "apptainer")


def command_of(submission: Submission, environment: Environment | None) -> Command:
    _check_program(submission)
    _check_shell(submission)
    checks.check_text("webhook", submission.webhook, MAX_PATH_LENGTH)
    checks.check_no_nul("slurm", submission.slurm)
    if submission.umask is not None and not 0 <= submission.umask <= 0o777:
        raise BadInput(f"`umask` is {submission.umask}. Use 0 to 511, which is 777 in octal.")
    return Command(
        argv=submission.command,
        folder=submission.folder,
        environment=environment and environment.digest,
        stop_signal=parse_signal(submission.stop_signal),
        warn_before=checks.duration("warn_before", submission.warn_before),
        per_gpu=submission.per_gpu,
        first_host_only=submission.first_host_only,
        output=_pattern("output", submission.output),
        errors=_pattern("errors", submission.errors),
        container=_container(submission),
        webhook=submission.webhook or None,
        shell=submission.shell,
        slurm=submission.slurm,
        umask=submission.umask,
    )


def environment_of(variables: dict[str, str] | None) -> Environment | None:
    if variables is None:
        return None
    checks.check_no_nul("environment", *variables, *variables.values())
    if "" in variables or "=" in "".join(variables):
        raise BadInput("`environment` has a name that is empty or holds '='. Remove it.")
    environment = Environment.of(variables)
    if len(environment.variables) > MAX_ENVIRONMENT_BYTES:
        raise BadInput(
            f"`environment` takes {len(environment.variables):,} bytes, and the limit is "
            f"{MAX_ENVIRONMENT_BYTES:,}. Unset its largest variables."
        )
    return environment


def _check_program(submission: Submission) -> None:
    if not submission.command or not submission.command[0]:
        raise BadInput("`command` is empty. Name a program to run.")
    checks.check_no_nul("command", *submission.command)
    checks.check_no_nul("folder", submission.folder)
    if not submission.folder.startswith("/"):
        raise BadInput("`folder` is not an absolute path. Start it with /.")
    if submission.warn_before is not None and submission.time_limit is None:
        raise BadInput("`warn_before` counts back from the time limit. Give a `time_limit` too.")
    if submission.per_gpu and not (submission.gpus or submission.gpu_part or submission.gpu_memory):
        raise BadInput(
            "`per_gpu` starts a process for each GPU, and it asks for none. Give `gpus`."
        )


def _check_shell(submission: Submission) -> None:
    if submission.shell is None:
        return
    if fault := find_shell_name_fault(submission.shell):
        raise BadInput(fault)
    for field in ("image", "array", "per_gpu"):
        if getattr(submission, field):
            raise BadInput(f"a shell is one bash on its host, so it takes no `{field}`. Remove it.")


def _pattern(field: str, pattern: str) -> str:
    checks.check_text(field, pattern, MAX_PATH_LENGTH)
    for found in re.finditer("%[0-9]{0,2}(.?)", pattern) if pattern else ():
        if not found[1] or found[1] not in "jAarNnxu%":
            raise BadInput(
                f"`{field}` holds {found[0]!r}, which stands for nothing. Use %j job, %A array, "
                "%a index, %r run, %N host, %n host rank, %x name, %u user, or %% for itself."
            )
    return pattern


def _container(submission: Submission) -> Container | None:
    image, runtime, mounts = submission.image, submission.runtime, submission.mounts
    if not image:
        if runtime or mounts:
            raise BadInput("`runtime` and `mounts` are for a container. Name its `image` too.")
        return None
    checks.check_text("image", image, MAX_PATH_LENGTH)
    if image.startswith("-") or not image.isprintable():
        raise BadInput(f"`image` is {image[:64]!r}. Give a name such as ubuntu:24.04, or a path.")
    if runtime and runtime not in RUNTIMES:
        raise BadInput(f"there is no runtime {runtime[:64]!r}. Use {', '.join(RUNTIMES)}.")
    for mount in mounts:
        if not re.fullmatch("/[^:\0]*(:/[^:\0]*(:r[ow])?)?", mount):
            raise BadInput(
                f"{mount[:64]!r} is not a mount. Write /FROM, /FROM:/TO or /FROM:/TO:ro."
            )
    return Container(image, runtime, mounts)
