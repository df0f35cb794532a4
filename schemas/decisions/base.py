"""What every decision has, and the decision that an event changes nothing."""

from enum import StrEnum

from tenure.schemas.frozen import Tagged


class Explained(Tagged, frozen=True):
    """A decision with a typed cause, which each subclass declares as its field `why`."""

    @property
    def reason(self) -> str:
        """The cause in words. They are written beside it for other programs, and never read."""
        return str(self.why)  # type: ignore[attr-defined]


class Refusal(StrEnum):
    """Why an event changed nothing."""

    INVALID = "invalid"
    UNKNOWN = "unknown"  # There is no such job or host.
    REPEATED = "repeated"  # What it asks for is already so.
    CONFLICT = "conflict"
    UNREADABLE = "unreadable"
    FAULT = "fault"  # The scheduler has a bug.


class Refuse(Tagged, frozen=True):
    """An event changes nothing. `refusal` is the cause, and `reason` tells the sender what to do.

    For a repeated submission, `job` is the job that the first one made.
    """

    refusal: Refusal
    reason: str
    job: int | None = None
    user: str | None = None
    key: str | None = None
