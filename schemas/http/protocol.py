"""What all requests share: limits, the step header and errors.

The pages in which the journal and its decisions are read are here too.
"""

import re
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen

MAX_WAIT_SECONDS = 30  # of one long poll
MAX_BODY_BYTES = 16 * 1024 * 1024

# A response names the last step that it reflects. A client sends that back, so that no API answers
# it from an earlier step.
STEP_HEADER = "tenure-step"


def step_in(header: str | None) -> int | None:
    return int(header) if header and re.fullmatch("[0-9]{1,18}", header) else None


class Problem(Frozen, frozen=True):
    """The body of every error: the cause and the remedy."""

    error: str


class NotFound(BadInput):
    """There is no such job, host or token."""


class Conflict(BadInput):
    """The call clashes with the current state, as when a key is used for another request."""


class DecisionPage(Frozen, frozen=True):
    """Decisions after a cursor, as `tenure decisions --json` prints them. Empty at the end."""

    decisions: tuple[dict[str, Any], ...]
    cursor: str


class JournalRecord(Frozen, frozen=True):
    """A step as it is stored. `key` is the hash of `value`. JSON holds both in base64."""

    offset: int
    key: bytes
    value: bytes


class JournalPage(Frozen, frozen=True):
    """Steps in order, and the `start` of the next page. An empty page is the end."""

    records: tuple[JournalRecord, ...]
    next: int
