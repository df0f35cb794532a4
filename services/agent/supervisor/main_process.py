"""Starts a process of a run: under its limits, as its account, in its folder and environment.

`fork` works for every run, and can say why a start failed. `Spawn` uses vfork, which costs a
quarter as much, but runs no Python in the child, and so suits only the plainest runs.
"""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, NoReturn

from tenure.services.agent.supervisor import accounts, output_tee, process_tree
from tenure.services.agent.supervisor.containers import Invocation, exec_invocation, run_invocation
from tenure.services.agent.supervisor.linux import leave_signals_to_main_thread, set_all_signals
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.scripts import CANCEL_CHECK_SECONDS, IsCancelled
from tenure.services.agent.supervisor.start_errors import (
    CANNOT_RUN,
    NOT_FOUND,
    CannotStart,
    StartBlame,
    blame_for,
    cause_of,
    using_job_path,
)

# Older Pythons, such as Debian 12's, hold the GIL during a vfork. A program on a hung disk would
# then freeze its supervisor, so on those `subprocess` must fork.
if sys.version_info < (3, 11, 6):
    vars(subprocess)["_USE_VFORK"] = False

_EXEC_REMEDIES = {
    errno.EACCES: "See that it is a file, and make it executable with chmod +x.",
    errno.ENOEXEC: "If it is a script, start it with a line such as #!/bin/sh.",
    errno.ENOENT: "Its #! line names a missing interpreter, or ends in a Windows line break.",
    errno.E2BIG: "Shorten the command or the environment.",
}


class ChildPipes(NamedTuple):
    output: int
    errors: int
    failures: int  # A child that cannot start the job's command writes "BLAME DETAIL" here.


def fork(request: RunRequest, rank: int, pipes: ChildPipes) -> int:
    """Start one rank, and return its pid."""
    # The child has the supervisor's handlers at first, and those would swallow a stop signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, {request.stop_signal})
    try:
        return os.fork() or _become_rank(request, rank, pipes)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _become_rank(request: RunRequest, rank: int, pipes: ChildPipes) -> NoReturn:
    code = CANNOT_RUN
    try:
        os.setsid()  # Otherwise the job's own `kill 0` would reach its supervisor.
        os.dup2(pipes.output, 1)
        os.dup2(pipes.errors, 2)
        set_all_signals(signal.SIG_DFL)  # An ignored signal would stay ignored after the exec.
        join_run(request)
        _change_folder(request.folder)
        output_tee.check_files(request)
        command = Invocation(request.argv, _environment(request) | request.ranks[rank])
        if request.container:
            command = run_invocation(request.container, rank, request.folder, command)
        _execute(command, StartBlame.HOST if request.container else StartBlame.JOB)
    except CannotStart as error:
        code = error.code
        _print_error(request, error)
        os.write(pipes.failures, f"{error.blame} {error.detail}\n".encode())
    finally:
        os._exit(code)


def join_run(request: RunRequest) -> None:
    """Give this process the run's limits, account and umask."""
    request.limits.enter()
    accounts.switch_account(request.account)
    request.set_umask()


def exec_in_run(request: RunRequest, variables: dict[str, str | None], is_task: bool) -> NoReturn:
    """Become a command of `tenure exec`, after `join_run`. A variable of None is unset."""
    try:
        set_all_signals(signal.SIG_DFL)
        _change_folder(request.folder)
        merged = (_environment(request) | variables).items()
        command = Invocation(request.argv, {name: v for name, v in merged if v is not None})
        if request.container:
            own_container = is_task or not request.ranks
            command = exec_invocation(request.container, request.folder, command, own_container)
        _execute(command, StartBlame.JOB)
    except CannotStart as error:
        _print_error(request, error)
        os._exit(error.code)


def _print_error(request: RunRequest, error: CannotStart) -> None:
    os.write(2, f"tenure: on {request.host}, {error}\n".encode(errors="backslashreplace"))


def _environment(request: RunRequest) -> dict[str, str]:
    """Call it as the job's account."""
    inherited = request.environment
    if inherited is None or request.clean_env:
        inherited = accounts.plain_environment(os.getuid()) | (inherited or {})
    elif request.account and inherited.get("USER", request.account) != request.account:
        # It was submitted from another account, whose HOME and USER would be wrong here.
        inherited = inherited | accounts.identity_variables(os.getuid())
    return inherited | {"PWD": request.folder} | request.variables


def _change_folder(folder: str) -> None:
    with using_job_path(
        "its folder is missing or closed to it",
        f"the folder {folder!r} cannot be entered",
        "Submit from a folder that exists on every host, or with --snapshot.",
    ):
        os.chdir(folder)


def _execute(command: Invocation, blame: StartBlame) -> NoReturn:
    """`blame` is whoever chose the program: the job, or the host for a container's runtime."""
    program = command.argv[0] if command.argv else ""
    path = command.environment.get("PATH", accounts.PLAIN_PATH)
    found = program if "/" in program else shutil.which(program, path=path)
    if not found or not os.path.exists(found):  # noqa: PTH110 (pathlib would drop a last "/")
        _check_mounts([program] if "/" in program else path.split(os.pathsep))
        raise CannotStart(
            "its program was not found",
            f"the program {program!r} was not found. "
            "Check its spelling, give its full path, or install it on that host.",
            NOT_FOUND,
            blame,
        )
    try:
        os.execve(found, *command)
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", 0)
        remedy = _EXEC_REMEDIES.get(number, "Check the command and the environment.")
        raise CannotStart(
            "its program cannot be run",
            f"the program {program!r} cannot be run: {cause_of(error)}. {remedy}",
            blame=StartBlame.JOB if number == errno.E2BIG else blame_for(error, blame),
        ) from error


def _check_mounts(paths: list[str]) -> None:
    """A program that seems to be missing may be on a dead mount, which is the host's fault."""
    for path in paths:
        try:
            os.stat(path)  # noqa: PTH116
        except (OSError, ValueError) as error:
            if blame_for(error, StartBlame.JOB) is StartBlame.HOST:
                raise CannotStart(
                    "the host cannot read the disk of its program",
                    f"{path!r} cannot be read: {cause_of(error)}. Tell an administrator.",
                    blame=StartBlame.HOST,
                ) from error


def can_spawn(request: RunRequest) -> bool:
    has_path = request.environment is None or request.clean_env or "PATH" in request.environment
    is_confined = request.account or request.limits.cgroup or request.container
    has_files = request.output or request.errors
    return bool(request.argv) and has_path and not (is_confined or has_files)


class Spawn:
    """Starts one rank from a thread, which can take on the run's cores, and can block safely."""

    def __init__(self, request: RunRequest, rank: int, pipes: ChildPipes) -> None:
        self._result: SimpleQueue[int | None] = SimpleQueue()
        self._closed = threading.Event()
        threading.Thread(target=self._run, args=(request, rank, pipes)).start()

    def pid(self, is_cancelled: IsCancelled) -> int | None:
        """Wait for the program to load, which may hang on a shared disk. None if it failed."""
        while True:
            with suppress(Empty):
                return self._result.get(timeout=CANCEL_CHECK_SECONDS)
            if is_cancelled():
                process_tree.send_signal(_children_before_exec(), signal.SIGKILL)

    def close(self) -> None:
        self._closed.set()

    def _run(self, request: RunRequest, rank: int, pipes: ChildPipes) -> None:
        pid = None
        try:
            with suppress(OSError, ValueError):
                request.limits.enter()
                child = subprocess.Popen(
                    request.argv,
                    stdout=pipes.output,
                    stderr=pipes.errors,
                    cwd=request.folder,
                    env=_environment(request) | request.ranks[rank],
                    start_new_session=True,
                    umask=-1 if request.umask is None else request.umask,
                )
                child.returncode = 0  # The supervisor reaps it, so `subprocess` must not.
                pid = child.pid
        finally:
            leave_signals_to_main_thread()
            self._result.put(pid)
        self._closed.wait()  # A program that sets PR_SET_PDEATHSIG dies when this thread ends.


def _children_before_exec() -> list[int]:
    """A child has its parent's name until its exec."""
    own = process_tree.inspect(os.getpid())
    children = process_tree.children_of(os.getpid())
    return [child.pid for child in children if own and child.name == own.name]
