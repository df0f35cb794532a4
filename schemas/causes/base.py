"""The base class of causes, and the causes that any kind of decision may have."""

from enum import StrEnum
from typing import ClassVar, TypeVar

from msgspec.structs import asdict

from tenure.schemas.frozen import Tagged
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import format_duration

C = TypeVar("C", bound="DecisionCause")


class DecisionCause(Tagged, frozen=True):
    """A subclass gives its `words` as a format string of its fields, or else defines `__str__`."""

    words: ClassVar[str]

    def __str__(self) -> str:
        fields = asdict(self)
        if "duration" in fields:
            fields["duration"] = format_duration(fields["duration"])
        return self.words.format_map(fields)

    def find(self, kind: type[C]) -> C | None:
        """The cause of this kind that it is or includes, if there is one."""
        return self if isinstance(self, kind) else None


class Text(DecisionCause, frozen=True):
    """A cause that is known only in words, such as one of release 0.1.0. An audit ignores it."""

    words = "{text}"
    text: str


class RequestKind(StrEnum):
    """What a person asked for."""

    CANCELLED = "cancelled"
    RELEASED = "released"
    REQUEUED = "requeued"
    CHANGED = "changed"
    ENLARGED = "enlarged"
    EXTENDED = "extended"
    DRAINED = "drained"
    UNDRAINED = "undrained"
    REMOVED = "removed"
    MAINTENANCE_PLANNED = "maintenance_planned"
    MAINTENANCE_PUT_OFF = "maintenance_put_off"
    MAINTENANCE_CALLED_OFF = "maintenance_called_off"
    CONFIGURED = "configured"
    SET = "set"
    SEEDED = "seeded"
    CALLED_OFF = "called_off"


class Requested(DecisionCause, frozen=True):
    """A person asked for it. `note` is the reason that they gave."""

    kind: RequestKind
    by: str
    note: str = ""

    def __str__(self) -> str:
        return with_detail(f"{self.kind.replace('_', ' ')} by {self.by}", self.note)


def with_detail(words: str, detail: str) -> str:
    return f"{words}: {detail}" if detail else words


def clipped(detail: str) -> str:
    """Bounds text from an agent, a provider or a webhook, which many decisions may repeat."""
    return detail[: 2 * MAX_TEXT_LENGTH].replace("\0", "")
