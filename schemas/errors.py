"""The base classes of every error whose message is meant for a person."""


class TenureError(Exception):
    """Says what is wrong and what to do. The command line prints it with no traceback."""


class BadInput(TenureError, ValueError):
    """The caller's flag, file or request is at fault."""


class Unavailable(TenureError):
    """A disk, server or network is at fault, and the same call may work later."""


def first_error(error: Exception) -> Exception:
    """The first error that a task raised, however deeply task groups have wrapped it."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
