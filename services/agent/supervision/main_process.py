"""Starts a run's main process: as the right account, in its folder and its environment.

What goes wrong is said twice: in full in the run's output, which is private, and as a detail
that quotes nothing, which everyone may read.
"""

import errno
import os
import pwd
import shutil
import signal
from typing import NoReturn

from tenure.services.agent.supervision.run_folder import Request

NOT_FOUND = 127  # as in a shell
CANNOT_RUN = 126
PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"
# A job that submits another would otherwise hand these down.
NOT_INHERITED = {"TENURE_ARRAY_INDEX"}

_SETTABLE_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


class CannotStart(Exception):
    def __init__(self, detail: str, message: str, code: int = CANNOT_RUN) -> None:
        super().__init__(message)
        self.detail = detail
        self.code = code


def start(request: Request, output: int, details: int) -> int:
    """Fork the process, and give its pid. If it cannot become the job it says why on `details`."""
    # A stop signal that comes before the exec must wait, or the supervisor's handler would eat it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        return os.fork() or _become_job(request, output, details)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _become_job(request: Request, output: int, details: int) -> NoReturn:
    code = CANNOT_RUN
    try:
        _detach(output)
        if request.account is not None:
            _become(request.account)
        _enter(request.folder)
        _execute(request.argv, _environment(request))
    except CannotStart as fault:
        code = fault.code
        host = request.variables["TENURE_HOST"]
        os.write(2, f"tenure: on {host}, {fault}\n".encode(errors="backslashreplace"))
        os.write(details, fault.detail.encode())
    finally:
        os._exit(code)


def _detach(output: int) -> None:
    os.setsid()  # so that the job's own `kill 0` cannot reach its supervisor
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.set_wakeup_fd(-1)
    for number in _SETTABLE_SIGNALS:  # An ignored signal would stay ignored over the exec.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _become(user: str) -> None:
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise CannotStart(
            "its owner has no account on the host",
            f"there is no account {user!r}, and jobs there run as their owners. "
            "Ask an administrator to create it.",
        ) from None
    if account.pw_uid == 0:
        raise CannotStart(
            "no job may run as root",
            f"the account {user!r} is root, and no job may run as root. "
            "Submit with the token of an ordinary user.",
        )
    try:
        os.fchown(1, account.pw_uid, account.pw_gid)  # or it could not open /dev/stdout
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    except OSError as error:
        raise CannotStart(
            "the agent cannot switch to its owner's account",
            f"the agent cannot become {user!r}: {error.strerror}. "
            "Ask an administrator to let it change its user and groups.",
        ) from error


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except (OSError, ValueError) as error:
        raise CannotStart(
            "its folder is missing or closed to it",
            f"the folder {folder!r} cannot be entered: {_cause(error)}. "
            "Submit from a folder that exists on every host, such as one on a shared disk.",
        ) from error


def _environment(request: Request) -> dict[str, str]:
    base = _plain_environment() if request.environment is None else request.environment
    kept = {name: value for name, value in base.items() if name not in NOT_INHERITED}
    return kept | {"PWD": request.folder} | request.variables


def _plain_environment() -> dict[str, str]:
    plain = {"PATH": PLAIN_PATH, "LANG": "C.UTF-8"}
    try:
        account = pwd.getpwuid(os.getuid())
    except KeyError:  # as in a container
        return plain
    return plain | {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


def _execute(argv: list[str], environment: dict[str, str]) -> NoReturn:
    program = argv[0] if argv else ""
    path = environment.get("PATH", PLAIN_PATH)
    found = program if "/" in program else shutil.which(program, path=path)
    if not found or not os.path.exists(found):  # noqa: PTH110 (pathlib would drop a last "/")
        raise CannotStart(
            "its program was not found",
            f"the program {program!r} was not found. "
            "Check its spelling, give its full path, or install it on that host.",
            NOT_FOUND,
        )
    try:
        os.execve(found, argv, environment)
    except (OSError, ValueError) as error:
        raise CannotStart(
            "its program cannot be run",
            f"the program {program!r} cannot be run: {_cause(error)}. {_remedy(error)}",
        ) from error


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _remedy(error: Exception) -> str:
    return {
        errno.EACCES: "See that it is a file, and make it executable with chmod +x.",
        errno.ENOEXEC: "If it is a script, start it with a line such as #!/bin/sh.",
        errno.ENOENT: "Its #! line names a missing interpreter, or ends in a Windows line break.",
        errno.E2BIG: "Shorten the command or the environment.",
    }.get(getattr(error, "errno", 0), "Check the command and the environment.")
