"""Why the configuration, a budget, the list of people or a token changes."""

from tenure.schemas.causes.base import DecisionCause, Requested, Text, with_detail


class ManagersNote(DecisionCause, frozen=True):
    """The reason that a manager gave for a change to a budget. The decision names the manager."""

    words = "{note}"
    note: str


class ClosedAndEmpty(DecisionCause, frozen=True):
    words = "it is closed, and has no jobs"


class ChangeDue(DecisionCause, frozen=True):
    words = "its planned start has come"


class ChangeMade(DecisionCause, frozen=True):
    words = "made as planned"


class ChangeExpired(DecisionCause, frozen=True):
    words = "its planned end has come"


class ChangeImpossible(DecisionCause, frozen=True):
    """The tree has changed since the change was planned. `refusal` is what a request would get."""

    words = "it can no longer be made: {refusal}"
    refusal: Text


class TokenMade(DecisionCause, frozen=True):
    """`by` is empty if Tenure itself made it, or if release 0.1.0 did not record who."""

    by: str
    note: str = ""

    def __str__(self) -> str:
        return with_detail(f"made by {self.by}" if self.by else "made", self.note)


class TokenRevoked(DecisionCause, frozen=True):
    by: str
    note: str = ""

    def __str__(self) -> str:
        return with_detail(f"revoked by {self.by}" if self.by else "revoked", self.note)


TokenCause = TokenMade | TokenRevoked | Text
ConfigCause = (
    Requested | ManagersNote | ClosedAndEmpty | ChangeDue | ChangeMade | ChangeExpired
) | (ChangeImpossible | Text)
