"""Starts a run's main process: as the right account, in its folder and its environment."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, NoReturn

from tenure.services.agent.supervisor import accounts, output_tee, process_tree
from tenure.services.agent.supervisor.containers import Invocation, exec_invocation, run_invocation
from tenure.services.agent.supervisor.linux import leave_signals_to_main_thread, set_all_signals
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.scripts import LOOK_SECONDS
from tenure.services.agent.supervisor.start_errors import (
    CANNOT_RUN,
    NOT_FOUND,
    CannotStart,
    StartBlame,
    blame_for,
    cause_of,
)


class Streams(NamedTuple):
    """Pipes that a process writes. If it cannot become the job it says why on `details`."""

    output: int
    errors: int
    details: int


def start(request: RunRequest, rank: int, streams: Streams) -> int:
    """Fork one of the host's processes, and give its pid."""
    # A stop signal that comes before the exec must wait, or the supervisor's handler would eat it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {request.stop_signal})
    try:
        return os.fork() or _become_job(request, rank, streams)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


def environment_of(request: RunRequest) -> dict[str, str]:
    """Call it as the job's account."""
    given = request.environment
    if given is None:
        given = accounts.plain_environment(os.getuid())
    elif request.account and given.get("USER", request.account) != request.account:
        given = given | accounts.identity_variables(
            os.getuid()
        )  # It was submitted under another name.
    return given | {"PWD": request.folder} | request.variables


def join_run(request: RunRequest) -> None:
    """Take on what every process of the run has."""
    request.limits.enter()
    accounts.switch_account(request.account)
    request.take_umask()


def become_guest(request: RunRequest, variables: dict[str, str | None], is_task: bool) -> NoReturn:
    """For a process that enters the run, and has joined it. None unsets a variable."""
    try:
        set_all_signals(signal.SIG_DFL)
        _enter(request.folder)
        merged = environment_of(request) | variables
        call = Invocation(
            request.argv, {name: text for name, text in merged.items() if text is not None}
        )
        if request.container:
            call = exec_invocation(
                request.container, request.folder, call, is_task or not request.ranks
            )
        _execute(*call)
    except CannotStart as fault:
        os.write(2, f"tenure: on {request.host}, {fault}\n".encode(errors="backslashreplace"))
        os._exit(fault.code)


def _become_job(request: RunRequest, rank: int, streams: Streams) -> NoReturn:
    code = CANNOT_RUN
    try:
        _detach(streams)
        join_run(request)
        _enter(request.folder)
        output_tee.check_files(request)
        call = Invocation(request.argv, environment_of(request) | request.ranks[rank])
        if request.container:
            call = run_invocation(request.container, rank, request.folder, call)
        _execute(*call, StartBlame.HOST if request.container else StartBlame.JOB)
    except CannotStart as fault:
        code = fault.code
        os.write(2, f"tenure: on {request.host}, {fault}\n".encode(errors="backslashreplace"))
        os.write(streams.details, f"{fault.blame} {fault.detail}\n".encode())
    finally:
        os._exit(code)


def _detach(streams: Streams) -> None:
    os.setsid()  # so that the job's own `kill 0` cannot reach its supervisor
    os.dup2(streams.output, 1)
    os.dup2(streams.errors, 2)
    set_all_signals(signal.SIG_DFL)  # An ignored signal would stay ignored over the exec.


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except (OSError, ValueError) as error:
        raise CannotStart(
            "its folder is missing or closed to it",
            f"the folder {folder!r} cannot be entered: {cause_of(error)}. "
            "Submit from a folder that exists on every host, such as one on a shared disk.",
            blame=blame_for(error, StartBlame.EITHER),
        ) from error


def _execute(
    argv: list[str], environment: dict[str, str], blame: StartBlame = StartBlame.JOB
) -> NoReturn:
    """`blame` goes to whoever chose the program. The host chooses a container's runtime."""
    program = argv[0] if argv else ""
    path = environment.get("PATH", accounts.PLAIN_PATH)
    found = program if "/" in program else shutil.which(program, path=path)
    if not found or not os.path.exists(found):  # noqa: PTH110 (pathlib would drop a last "/")
        _check_reachable([program] if "/" in program else path.split(os.pathsep))
        raise CannotStart(
            "its program was not found",
            f"the program {program!r} was not found. "
            "Check its spelling, give its full path, or install it on that host.",
            NOT_FOUND,
            blame,
        )
    try:
        os.execve(found, argv, environment)
    except (OSError, ValueError) as error:
        is_too_long = getattr(error, "errno", 0) == errno.E2BIG
        raise CannotStart(
            "its program cannot be run",
            f"the program {program!r} cannot be run: {cause_of(error)}. {_remedy(error)}",
            blame=StartBlame.JOB if is_too_long else blame_for(error, blame),
        ) from error


def _check_reachable(places: list[str]) -> None:
    """A program that seems to be missing may be on a mount that has died."""
    for place in places:
        try:
            os.stat(place)  # noqa: PTH116
        except (OSError, ValueError) as error:
            if blame_for(error, StartBlame.JOB) is StartBlame.HOST:
                raise CannotStart(
                    "the host cannot read the disk of its program",
                    f"{place!r} cannot be read: {cause_of(error)}. Tell an administrator.",
                    blame=StartBlame.HOST,
                ) from error


def _remedy(error: Exception) -> str:
    return {
        errno.EACCES: "See that it is a file, and make it executable with chmod +x.",
        errno.ENOEXEC: "If it is a script, start it with a line such as #!/bin/sh.",
        errno.ENOENT: "Its #! line names a missing interpreter, or ends in a Windows line break.",
        errno.E2BIG: "Shorten the command or the environment.",
    }.get(getattr(error, "errno", 0), "Check the command and the environment.")


# MERGED: Starts a run's main process with no copy of its supervisor, at a quarter of the cost of a fork.
# MERGED:
# MERGED: No Python runs in such a process before its program does. So it suits only a run that needs no
# MERGED: other account, cgroup, container or output file, and it cannot say why a start has failed.

# Older Pythons, such as Debian 12's, hold the GIL through a vfork. A program on a disk that hangs
# would then freeze its supervisor, so these make the copy after all.
if sys.version_info < (3, 11, 6):
    vars(subprocess)["_USE_VFORK"] = False


def can_spawn(request: RunRequest) -> bool:
    has_path = request.environment is None or "PATH" in request.environment
    is_set_apart = request.account or request.limits.cgroup or request.container
    names_files = request.output or request.errors
    return bool(request.argv) and has_path and not (is_set_apart or names_files)


class Spawn:
    """A thread of its own takes on the run's cores, and waits out a shared disk that hangs."""

    def __init__(self, request: RunRequest, rank: int, streams: Streams) -> None:
        self._pids: SimpleQueue[int | None] = SimpleQueue()
        self._closed = threading.Event()
        threading.Thread(target=self._run, args=(request, rank, streams)).start()

    def pid(self, is_called_off: Callable[[], bool]) -> int | None:
        """None if the program did not start."""
        while True:
            with suppress(Empty):
                return self._pids.get(timeout=LOOK_SECONDS)
            if is_called_off():
                process_tree.send_signal(_not_yet_loaded(), signal.SIGKILL)

    def close(self) -> None:
        self._closed.set()

    def _run(self, request: RunRequest, rank: int, streams: Streams) -> None:
        pid = None
        try:
            with suppress(OSError, ValueError):
                request.limits.enter()
                pid = _spawn(request, rank, streams)
        finally:
            leave_signals_to_main_thread()
            self._pids.put(pid)
        self._closed.wait()  # A program that asked to die with its parent would die with this.


def _spawn(request: RunRequest, rank: int, streams: Streams) -> int:
    child = subprocess.Popen(
        request.argv,
        stdout=streams.output,
        stderr=streams.errors,
        cwd=request.folder,
        env=environment_of(request) | request.ranks[rank],
        start_new_session=True,
        umask=-1 if request.umask is None else request.umask,
    )
    child.returncode = 0  # The supervisor reaps it, and `subprocess` must not.
    return child.pid


def _not_yet_loaded() -> list[int]:
    """A child has its parent's name until it has a program of its own."""
    processes, own = process_tree.all_processes(), os.getpid()
    names = {each.name for each in processes if each.pid == own}
    return [each.pid for each in processes if each.parent == own and each.name in names]
