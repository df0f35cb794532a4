"""Why a job's process did not start.

It is said twice: in full in the run's output, which is private, and as a detail that quotes
nothing, which everyone may read.
"""

NOT_FOUND = 127  # as in a shell
CANNOT_RUN = 126


class CannotStart(Exception):
    def __init__(self, detail: str, message: str, code: int = CANNOT_RUN) -> None:
        super().__init__(message)
        self.detail = detail
        self.code = code


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
