"""Why a job's process did not start, and whether the job or the host is to blame."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple

NOT_FOUND, CANNOT_RUN = 127, 126  # the exit codes that a shell gives

# These mean a dead mount or disk, or an exhausted kernel. A mistake in a job never causes them.
_HOST_ERRORS = {
    *(errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.EHOSTDOWN, errno.EHOSTUNREACH),
    *(errno.ENOMEM, errno.ENFILE),
}


class StartBlame(StrEnum):
    JOB = "job"  # It would fail on any host.
    HOST = "host"
    EITHER = "either"  # This host lacks something, and only a try on another shows if all do.


class StartFailure(NamedTuple):
    blame: StartBlame
    detail: str


class CannotStart(Exception):
    """Everyone can read the `detail`, so it quotes nothing of the job's.

    The `message` has the names and the remedy. It goes to the run's output, which is private.
    """

    def __init__(
        self, detail: str, message: str, code: int = CANNOT_RUN, blame: StartBlame = StartBlame.JOB
    ) -> None:
        super().__init__(message)
        self.detail = detail
        self.code = code
        self.blame = blame


def blame_for(error: Exception, otherwise: StartBlame) -> StartBlame:
    """Who is to blame for an error in opening a path that the job named."""
    if not isinstance(error, OSError):
        return StartBlame.JOB
    return StartBlame.HOST if error.errno in _HOST_ERRORS else otherwise


@contextmanager
def using_job_path(detail: str, problem: str, remedy: str) -> Iterator[None]:
    """Raises `CannotStart` if a path that the job named cannot be used."""
    try:
        yield
    except (OSError, ValueError) as error:
        message = f"{problem}: {cause_of(error)}. {remedy}"
        raise CannotStart(detail, message, blame=blame_for(error, StartBlame.EITHER)) from error


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
