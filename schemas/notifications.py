"""What a person can be notified of, and the form of a mail address."""

import re
from enum import StrEnum

from tenure.schemas.errors import BadInput

MAX_ADDRESS_LENGTH = 254
# It has no comma, space or bracket, so it is one address wherever it is written.
MAILBOX = r"[A-Za-z0-9_][A-Za-z0-9_.+'=-]*"
DOMAIN = r"[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?"


class NotifyOn(StrEnum):
    STARTED = "started"  # its first run
    PREEMPTED = "preempted"  # or queued again because its host was lost
    TIME_LIMIT = "time-limit"  # A run was stopped at it.
    HELD = "held"  # not by a person
    QUIET = "quiet"  # It may hang.
    FAILED = "failed"  # for good, or was cancelled without a person asking
    ENDED = "ended"  # in any way
    NONE = "none"


DEFAULT_EVENTS = (NotifyOn.FAILED, NotifyOn.HELD)


def parse_event(text: str) -> str:
    """Events are stored as text, since an Avro enum cannot have a hyphen."""
    if text not in tuple(NotifyOn):
        raise BadInput(f"{text[:64]!r} is not an event. Use some of {', '.join(NotifyOn)}.")
    return str(text)


def parse_address(text: str) -> str:
    """A mail address, or a name to which the cluster's `mail_domain` is added. It may be empty."""
    if len(text) > MAX_ADDRESS_LENGTH or not re.fullmatch(f"({MAILBOX}(@{DOMAIN})?)?", text):
        raise BadInput(f"{text[:64]!r} is not one mail address. Write it like name@example.org.")
    return text
