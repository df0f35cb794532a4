"""How people name a moment of the journal's past."""

import re
import time
from datetime import datetime

from tenure.schemas.errors import BadInput
from tenure.schemas.times import calendar_time
from tenure.schemas.units import SECOND, Millis, parse_duration, seconds

_LONG_UNIT = re.compile(r"(?:day|hour|hr|minute|min|second|sec)s?")
_FORMS = 'Write 2026-03-01T14:30 (local), 2026-03-01T14:30Z, a Unix time, "2h ago" or now.'


def parse_time(text: str, now: Millis | None = None) -> Millis:
    """A time that is not after `now`. One with no zone is local."""
    now = round(time.time() * SECOND) if now is None else now
    try:
        moment = _time_in(text.strip().lower(), now)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"{text!r} is not a time. {_FORMS}") from error
    if moment > now:
        raise BadInput(f"{text!r} is still to come: it is now {iso_time(now)}. {_FORMS}")
    return moment


def iso_time(moment: Millis) -> str:
    """Local and exact, in a form that `parse_time` reads."""
    return datetime.fromtimestamp(seconds(moment)).astimezone().isoformat(timespec="milliseconds")


def _time_in(words: str, now: Millis) -> Millis:
    if words == "now":
        return now
    if words.endswith("ago"):
        duration = _LONG_UNIT.sub(lambda unit: unit[0][0], words.removesuffix("ago"))
        return now - parse_duration(duration)
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", words):
        return round(float(words) * SECOND)
    return calendar_time(words, now)
