"""The wall clock, and how people write a moment or a period.

A time with no zone is local, and so are days, weeks and months. Weeks start on Monday. The core and
the folds never import this module.
"""

import re
import time
from datetime import date, datetime, timedelta

from tenure.schemas.errors import BadInput
from tenure.schemas.units import SECOND, Millis, parse_duration, seconds

NANOSECONDS_PER_MILLI = 1_000_000
FIRST_UNIX_TIME = 1_000_000_000  # A smaller number counts seconds from now.
_LONG_UNIT = re.compile(r"(?:day|hour|hr|minute|min|second|sec)s?")
_FUTURE_FORMS = (
    "Write 2026-03-01T14:30 (local), 14:30 (today), a duration from now such as 2h, or now."
)
PERIOD_FORMS = (
    "today, yesterday, this-week, last-month, 2026-03-01, 2026-03, 2026-Q1, or 7d up to now"
)
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_ALIASES = {"today": "this-day", "yesterday": "last-day"}


def wall_clock() -> Millis:
    return time.time_ns() // NANOSECONDS_PER_MILLI


def parse_time_ahead(text: str, now: Millis) -> Millis:
    """Read a time that is not in the past. A duration counts forward from `now`."""
    try:
        moment = _moment(text.strip().lower(), now, direction=1)
    except (BadInput, ValueError, OverflowError) as error:
        raise BadInput(f"{text!r} is not a time. {_FUTURE_FORMS}") from error
    if moment < now:
        local = datetime.fromtimestamp(seconds(now)).astimezone().isoformat(timespec="seconds")
        raise BadInput(f"{text!r} is in the past: it is now {local}. {_FUTURE_FORMS}")
    return moment


def parse_time_past(text: str, now: Millis) -> Millis:
    """Read a time, where a duration counts back from `now`."""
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


def _calendar_time(words: str, now: Millis) -> Millis:
    """An ISO time, or a time of today. Raises ValueError or OverflowError for anything else."""
    if today := re.fullmatch(r"([0-9]{1,2})(:.*)", words):  # 14:30:05 or 9:00
        words = f"{datetime.fromtimestamp(seconds(now)).date()} {today[1]:0>2}{today[2]}"
    return round(datetime.fromisoformat(words.upper()).timestamp() * SECOND)


def parse_period(text: str, now: Millis) -> tuple[Millis, Millis]:
    """The period's start and end. The end may be in the future."""
    words = re.sub(r"[ _]+", "-", text.strip().lower())
    try:
        today = datetime.fromtimestamp(seconds(now)).date()
        if days := _relative_period(_ALIASES.get(words, words), today) or _calendar_period(words):
            return _midnight(days[0]), _midnight(days[1])
        if not words.isdigit():  # A bare number is more likely a mistake than seconds.
            return max(0, now - parse_duration(text.strip().removeprefix("last "))), now
    except (BadInput, ValueError, OverflowError):
        pass
    raise BadInput(f"{text[:80]!r} is not a period. Write {PERIOD_FORMS}.")


def _relative_period(words: str, today: date) -> tuple[date, date] | None:
    if not (found := re.fullmatch(r"(this|last)-(day|week|month|quarter|year)", words)):
        return None
    back, unit = found[1] == "last", found[2]
    if length := _MONTHS_IN.get(unit):
        return _months(today.year, ((today.month - 1) // length - back) * length, length)
    days = timedelta(7 if unit == "week" else 1)
    start = today - timedelta(today.weekday() % days.days) - back * days
    return start, start + days


def _calendar_period(words: str) -> tuple[date, date] | None:
    if found := re.fullmatch(r"(2[0-9]{3})(?:-q([1-4])|-(0?[1-9]|1[0-2]))?", words):
        length = 3 if found[2] else 1 if found[3] else 12
        return _months(int(found[1]), (int(found[2] or found[3] or 1) - 1) * length, length)
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", words):
        return (day := date.fromisoformat(words)), day + timedelta(1)
    return None


def _months(year: int, first: int, count: int) -> tuple[date, date]:
    """`count` months, starting `first` months after January of `year`."""
    start, end = (date(year + each // 12, each % 12 + 1, 1) for each in (first, first + count))
    return start, end


def _midnight(day: date) -> Millis:
    return max(0, round(datetime(day.year, day.month, day.day).timestamp() * SECOND))
