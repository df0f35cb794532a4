"""How people write a moment. One with no zone is local."""

import re
from datetime import datetime

from tenure.schemas.errors import BadInput
from tenure.schemas.units import SECOND, Millis, parse_duration, seconds

FIRST_UNIX_TIME = 1_000_000_000  # A smaller number counts seconds from now.
_LONG_UNIT = re.compile(r"(?:day|hour|hr|minute|min|second|sec)s?")
_FORMS = "Write 2026-03-01T14:30 (local), 14:30 (today), a duration from now such as 2h, or now."


def _calendar_time(words: str, now: Millis) -> Millis:
    """An ISO time, or a time of today. Raises ValueError or OverflowError for anything else."""
    if today := re.fullmatch(r"([0-9]{1,2})(:.*)", words):  # as the tables show it, or 9:00
        words = f"{datetime.fromtimestamp(seconds(now)).date()} {today[1]:0>2}{today[2]}"
    return round(datetime.fromisoformat(words.upper()).timestamp() * SECOND)


def parse_time_ahead(text: str, now: Millis) -> Millis:
    """A time that is not before `now`."""
    try:
        time = _moment(text.strip().lower(), now, direction=1)
    except (BadInput, ValueError, OverflowError) as error:
        raise BadInput(f"{text!r} is not a time. {_FORMS}") from error
    if time < now:
        local = datetime.fromtimestamp(seconds(now)).astimezone().isoformat(timespec="seconds")
        raise BadInput(f"{text!r} is past: it is now {local}. {_FORMS}")
    return time


def parse_time_past(text: str, now: Millis) -> Millis:
    """Here a duration counts back from `now`."""
    words = text.strip().lower().removesuffix("ago").rstrip()
    try:
        return max(0, _moment(words, now, direction=-1))
    except (BadInput, ValueError, OverflowError) as error:
        forms = "Write 2026-03-01T14:30 (local), 2026-03-01, 14:30 (today), or 2h for 2 hours ago."
        raise BadInput(f"{text!r} is not a time. {forms}") from error


def _moment(words: str, now: Millis, direction: int) -> Millis:
    if words == "now":
        return now
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", words) and float(words) >= FIRST_UNIX_TIME:
        return round(float(words) * SECOND)
    if ":" in words or "-" in words:
        return _calendar_time(words, now)
    return now + direction * parse_duration(_LONG_UNIT.sub(lambda unit: unit[0][0], words))
