"""How people name a moment of the journal's past."""

import time
from datetime import datetime

from tenure.schemas.errors import BadInput
from tenure.schemas.times import parse_time_past
from tenure.schemas.units import SECOND, Millis, seconds


def parse_time(text: str, now: Millis | None = None) -> Millis:
    """A time that is not after `now`. One with no zone is local."""
    now = round(time.time() * SECOND) if now is None else now
    if (moment := parse_time_past(text, now)) > now:
        raise BadInput(f"{text!r} is still to come: it is now {iso_time(now)}. Give a past time.")
    return moment


def iso_time(moment: Millis) -> str:
    """Local and exact, in a form that `parse_time` reads."""
    return datetime.fromtimestamp(seconds(moment)).astimezone().isoformat(timespec="milliseconds")
