"""Time as whole milliseconds, and how people write durations and counts."""

import re

from tenure.schemas.errors import BadInput

Millis = int

SECOND: Millis = 1000
MINUTE: Millis = 60 * SECOND
HOUR: Millis = 60 * MINUTE
DAY: Millis = 24 * HOUR
NEVER: Millis = 1 << 62
LONGEST_DURATION: Millis = 100 * 365 * DAY

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"


def parse_duration(value: str | float) -> Millis:
    """Read a number of seconds, or text such as `90s`, `15m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(rf"{_NUMBER}(?:e[-+]?[0-9]+)?", text):
        exact = float(text) * SECOND
    elif re.fullmatch(rf"(?:{_NUMBER} ?[dhms] ?)+", text):
        parts = re.findall(rf"({_NUMBER}) ?([dhms])", text)
        exact = sum(float(number) * _UNITS[unit] for number, unit in parts)
    else:
        raise BadInput(f"{value!r} is not a duration. Write seconds, or 90s, 15m, 8h, 7d, 1h30m.")
    if exact > LONGEST_DURATION:
        raise BadInput(f"{value!r} is too long. A duration is at most 100 years.")
    # Zero has a meaning of its own, so nothing else may round to it.
    return max(1, round(exact)) if exact else 0


def format_duration(duration: Millis) -> str:
    """The two largest units, in a form that `parse_duration` reads: `1h30m`, `2.5s`."""
    if duration < MINUTE:
        return f"{duration / SECOND:g}s"
    parts: list[tuple[int, str]] = []
    for unit, size in _UNITS.items():
        count, duration = divmod(duration, size)
        if count or parts:
            parts.append((count, unit))
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def seconds(time: Millis) -> float:
    return time / SECOND


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
