"""Durations, sizes and fractions of a device as integers, and how people write them."""

import math
import re
from functools import lru_cache

from tenure.schemas.errors import BadInput

Millis = int
Parts = int  # thousandths of a GPU or a CPU
MiB = int

WHOLE: Parts = 1000
MIB = 1024**2  # in bytes
LARGEST_SIZE: MiB = 1 << 40

SECOND: Millis = 1000
MINUTE: Millis = 60 * SECOND
HOUR: Millis = 60 * MINUTE
DAY: Millis = 24 * HOUR
NEVER: Millis = 1 << 62
LONGEST_DURATION: Millis = 100 * 365 * DAY

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_SIZES = {"T": 1 << 20, "G": 1 << 10, "M": 1, "K": 1 / 1024}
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
    # Zero is special (a minimum runtime of 0 is unallocated), so nothing may round down to it.
    return max(1, round(exact)) if exact else 0


@lru_cache(maxsize=256)  # The same few durations are formatted over and over.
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


def format_wait(wait: Millis) -> str:
    """Rounded up to whole seconds. A wait that is over is 0s."""
    return format_duration(-(-max(0, wait) // SECOND) * SECOND)


def format_seconds(seconds: float) -> str:
    return format_duration(round(seconds * SECOND))


def seconds(time: Millis) -> float:
    return time / SECOND


def seconds_or_none(time: Millis | None) -> float | None:
    return None if time is None else seconds(time)


def parse_size(value: str) -> MiB:
    """Read text such as `512M`, `10G` or `1.5TiB`. The units are powers of 1024."""
    found = re.fullmatch(rf"({_NUMBER}) ?([KMGT])(?:I?B)?", str(value).strip().upper())
    if not found:
        raise BadInput(f"{value!r} is not a size. Write it with a unit, as in 512M, 10G or 1.5T.")
    exact = float(found[1]) * _SIZES[found[2]]
    if exact > LARGEST_SIZE:
        raise BadInput(f"{value!r} is more memory than any host has. Ask for less.")
    return math.ceil(exact)


def format_size(size: MiB) -> str:
    unit = next((unit for unit in "TG" if size >= _SIZES[unit]), "M")
    return f"{size / _SIZES[unit]:.4g}{unit}"


def exact_size(size: MiB) -> str:
    """Unlike `format_size` it never rounds, so `parse_size` reads it back equal."""
    return f"{size}M" if size % 1024 else f"{size // 1024}G"


def parts_of(amount: float) -> Parts:
    """Thousandths of `amount`. Zero asks for the default, so nothing else rounds down to it."""
    return max(1, round(amount * WHOLE)) if amount > 0 else 0


def amount_of(parts: Parts) -> float:
    """Undo `parts_of`. A whole amount is an int, so that it prints with no decimal point."""
    return parts / WHOLE if parts % WHOLE else parts // WHOLE


def format_price(price: float) -> str:
    """With two decimals, or with more if the price has them."""
    whole, _, decimals = f"{price:,.8f}".partition(".")
    return f"{whole}.{decimals.rstrip('0'):0<2}"
