"""Why a job's process did not start, and whose fault that is.

It is said twice: in full in the run's output, which is private, and as a detail that quotes
nothing, which everyone may read.
"""

import errno
from enum import StrEnum
from typing import NamedTuple

NOT_FOUND = 127  # as in a shell
CANNOT_RUN = 126

# A dead mount or disk, or a kernel that has run out of something. No job's own mistake gives these.
_HOST_ERRORS = {
    *(errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.EHOSTDOWN, errno.EHOSTUNREACH),
    *(errno.ENOMEM, errno.ENFILE),
}


class StartBlame(StrEnum):
    JOB = "job"  # It would fail on any host.
    HOST = "host"
    EITHER = "either"  # This host lacks something. Only a try on another shows whether all do.


class StartFailure(NamedTuple):
    blame: StartBlame
    detail: str


class CannotStart(Exception):
    def __init__(
        self, detail: str, message: str, code: int = CANNOT_RUN, blame: StartBlame = StartBlame.JOB
    ) -> None:
        super().__init__(message)
        self.detail = detail
        self.code = code
        self.blame = blame


def blame_for(error: Exception, otherwise: StartBlame) -> StartBlame:
    """For an error with a path that the job named."""
    if not isinstance(error, OSError):
        return StartBlame.JOB
    return StartBlame.HOST if error.errno in _HOST_ERRORS else otherwise


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
