"""Why the configuration, a budget or the list of people changes."""

from tenure.schemas.causes.base import DecisionCause, Requested, Text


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


ConfigCause = (
    Requested | ManagersNote | ClosedAndEmpty | ChangeDue | ChangeMade | ChangeExpired
) | (ChangeImpossible | Text)
