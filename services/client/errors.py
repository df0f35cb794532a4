"""The errors that a caller of the client may want to tell apart."""

from tenure.schemas.errors import TenureError, Unavailable


class NoCluster(Unavailable):
    """Nothing says where the cluster is."""


class Unconfirmed(Unavailable):
    """A job may or may not have been accepted. Submitting it again with `key` makes no second."""

    def __init__(self, cause: str, key: str) -> None:
        super().__init__(cause, key)
        self.cause, self.key = cause, key

    def __str__(self) -> str:
        return f"{self.cause} To retry with no risk of two jobs, pass key={self.key!r}."


class Denied(TenureError):
    """The token is not known, or may not do this."""


class WaitTimeout(TenureError, TimeoutError):
    """A job had not ended when the wait did. The job goes on."""
