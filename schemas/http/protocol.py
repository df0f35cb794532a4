"""What all requests to the HTTP API share: limits, the step header, and the body of an error."""

import re

from tenure.schemas.frozen import Frozen

MAX_WAIT_SECONDS = 30  # of one long poll


MAX_BODY_BYTES = 16 * 1024 * 1024


# Each response gives the step that it is as of. Sent back, it keeps any API from answering as of
# an earlier one.
STEP_HEADER = "tenure-step"


def step_in(header: str | None) -> int | None:
    return int(header) if header and re.fullmatch("[0-9]{1,18}", header) else None


class Problem(Frozen, frozen=True):
    """The body of every error: the cause and the remedy."""

    error: str
