"""Why the configuration, a budget or the list of people changes."""

from tenure.schemas.causes.base import DecisionCause, Requested, Text


class ManagersNote(DecisionCause, frozen=True):
    """The reason that a manager gave for a change to a budget. The decision names the manager."""

    note: str

    def __str__(self) -> str:
        return self.note


class ClosedAndEmpty(DecisionCause, frozen=True):
    def __str__(self) -> str:
        return "it is closed, and has no jobs"


class ChangeDue(DecisionCause, frozen=True):
    def __str__(self) -> str:
        return "its planned start has come"


class ChangeMade(DecisionCause, frozen=True):
    def __str__(self) -> str:
        return "made as planned"


class ChangeExpired(DecisionCause, frozen=True):
    def __str__(self) -> str:
        return "its planned end has come"


class ChangeImpossible(DecisionCause, frozen=True):
    """The tree has changed since the change was planned. `refusal` is what a request would get."""

    refusal: Text

    def __str__(self) -> str:
        return f"it can no longer be made: {self.refusal}"


ConfigCause = (
    Requested | ManagersNote | ClosedAndEmpty | ChangeDue | ChangeMade | ChangeExpired
) | (ChangeImpossible | Text)
