"""The kinds of value that a job option can take, and how each is checked and converted.

A conversion raises `BadInput` without the option's name. Its caller adds the name as the user
wrote it: a flag, a key, a keyword, a field or a column.
"""

import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from numbers import Real
from pathlib import Path
from typing import Any, SupportsIndex, TypeVar

from tenure.schemas import notation, units
from tenure.schemas.errors import BadInput
from tenure.schemas.limits import MAX_LABELS, MAX_TEXT_LENGTH
from tenure.schemas.times import parse_time_ahead, wall_clock

T = TypeVar("T")

LARGEST = 2**31 - 1  # of a count or a priority
MAX_PATH_LENGTH = 4096
LATEST_TIME = 1e11  # This is the year 5138, so a Unix time in milliseconds is refused.


def convert_named(name: str, convert: Callable[[Any], T], value: object) -> T:
    """Convert a value, and start any error with its name."""
    try:
        return convert(value)
    except BadInput as error:
        raise BadInput(f"`{name}`: {error}") from None


class ValueKind:
    """Converts an option's value to and from its JSON form, which is what the API takes.

    Each conversion changes nothing unless a subclass overrides it.
    """

    json_type: Any = str
    metavar = "TEXT"  # what `--help` shows after the flag
    empty: object = None  # the default of an option that is not stored

    def from_text(self, text: str) -> Any:
        """Read a flag's argument, a value in a job file, or a cell of a trace."""
        return text

    def to_text(self, value: Any) -> str:
        """Write a value so that `from_text` reads it back."""
        return str(value)

    def from_python(self, value: Any) -> Any:
        """Take what a caller of the client passes. That may be the JSON form already."""
        return value

    def to_stored(self, value: Any) -> Any:
        """Check a value, and give it in the core's units."""
        return value

    def from_stored(self, stored: Any) -> Any:
        return stored


class Switch(ValueKind):
    """True or false. Its flag takes no argument."""

    json_type, metavar, empty = bool, "", False

    def from_text(self, text: str) -> bool:
        if text.lower() not in ("true", "false"):
            raise BadInput(f"{text[:64]!r} is not true or false. Write one of them.")
        return text.lower() == "true"


class Number(ValueKind):
    metavar = "N"

    def __init__(self, least: int = 0, most: int = LARGEST) -> None:
        self.least, self.most = least, most

    def to_stored(self, value: float) -> float:
        if not self.least <= value <= self.most:
            raise BadInput(f"{value} is out of range. Use {self.least:,} to {self.most:,}.")
        return value


class WholeNumber(Number):
    json_type = int

    def from_text(self, text: str) -> int:
        return self.from_python(int(text) if re.fullmatch("-?[0-9]{1,18}", text) else text[:64])

    def from_python(self, value: Any) -> int:
        if not _is_integer(value):
            raise BadInput(f"{value!r} is not a whole number. Use one such as 2.")
        return operator.index(value)


class Amount(Number):
    """A number of CPUs or GPUs that may have a fraction. It is stored in thousandths."""

    json_type = float

    def from_text(self, text: str) -> float:
        with suppress(ValueError):
            if text.isascii() and "_" not in text and 0 <= (number := float(text)) <= LARGEST:
                return number if number % 1 else int(number)
        raise _not_an_amount(text[:64])

    def from_python(self, value: Any) -> float:
        """NaN is refused here, since JSON would turn it into null, and so into the default."""
        if _is_integer(value) and (whole := operator.index(value)) >= 0:
            return whole
        if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
        raise _not_an_amount(value)

    def to_stored(self, value: float) -> float:
        return units.parts_of(super().to_stored(value))

    def from_stored(self, stored: int) -> float:
        return units.amount_of(stored)


class GpuPart(Amount):
    metavar = "F"

    def __init__(self) -> None:
        super().__init__(most=1)

    def to_stored(self, value: float) -> float:
        if not 0 < value <= 1:
            raise BadInput(f"{value:g} is not a part of a GPU. Use a number from 0.001 to 1.")
        return units.parts_of(value)


class GpuTotal(Amount):
    """A whole number, or a fraction below 1. That is stored as one GPU, and a `gpu_part`."""

    def to_stored(self, value: float) -> int:
        if Number.to_stored(self, value) > 1 and value % 1:  # `Amount` would give thousandths.
            raise BadInput(
                f"{value:g} is not whole, and a fraction must be below 1. For a part of each of "
                "several GPUs, give their number and `gpu_part`, as in --gpus 3 --gpu-part 0.5."
            )
        return math.ceil(value)

    def from_stored(self, stored: int) -> int:
        return stored


class Seconds(ValueKind):
    """A duration. It is stored in milliseconds."""

    json_type, metavar = float, "D"

    def from_text(self, text: str) -> float:
        return self.from_python(text)

    def to_text(self, value: float) -> str:
        rounded = units.format_seconds(value)
        return rounded if self.from_text(rounded) == value else f"{value:.15g}"

    def from_python(self, value: Any) -> float:
        duration = value.total_seconds() if isinstance(value, timedelta) else value
        return units.seconds(units.parse_duration(duration))

    def to_stored(self, value: float) -> units.Millis:
        if not 0 <= value <= units.seconds(units.LONGEST_DURATION):
            raise BadInput(f"{value:g} seconds is out of range. Use 0 seconds to 100 years.")
        return units.parse_duration(abs(value))  # -0.0 is in range, and is no duration's text.

    def from_stored(self, stored: units.Millis) -> float:
        return units.seconds(stored)


class TimeAhead(ValueKind):
    """A moment, as a Unix time. Text is read where it is typed, so in the user's own time zone."""

    json_type, metavar = float, "TIME"

    def from_text(self, text: str) -> float:
        return units.seconds(parse_time_ahead(text, wall_clock()))

    def to_text(self, value: float) -> str:
        return datetime.fromtimestamp(value).astimezone().isoformat(timespec="seconds")

    def from_python(self, value: Any) -> float:
        if isinstance(value, timedelta):
            value = datetime.now(UTC) + value
        if isinstance(value, str):
            return self.from_text(value)
        return value.timestamp() if isinstance(value, datetime) else Amount().from_python(value)

    def to_stored(self, value: float) -> units.Millis:
        if not 0 <= value < LATEST_TIME:
            raise BadInput(f"{value:g} is not a Unix time in seconds.")
        return round(value * units.SECOND)

    def from_stored(self, stored: units.Millis) -> float:
        return units.seconds(stored)


class Choice(ValueKind):
    """One of an enum's values."""

    def __init__(self, choices: type[StrEnum]) -> None:
        self.json_type, self.metavar = choices, "|".join(choices)

    def from_text(self, text: str) -> Any:
        if text not in tuple(self.json_type):
            raise BadInput(f"{text[:64]!r} is not a choice. Use {' or '.join(self.json_type)}.")
        return self.json_type(text)


class PlainText(ValueKind):
    def __init__(self, most: float = MAX_TEXT_LENGTH) -> None:
        self._most = most

    def from_python(self, value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            raise BadInput(f"{value!r} is not text. Put it in quotes.")
        return os.fspath(value)

    def to_stored(self, value: str) -> Any:
        if "\0" in value:
            raise BadInput("it holds a NUL character. Remove it.")
        if len(value) > self._most:
            raise BadInput(f"it has {len(value):,} characters. Use at most {self._most:,}.")
        return value


class OptionalText(PlainText):
    """Empty text is stored as None."""

    def to_stored(self, value: str) -> str | None:
        return super().to_stored(value) or None


class Matching(PlainText):
    """Text that must match a pattern. `advice` follows "'VALUE' is not" in the error."""

    def __init__(self, pattern: str, advice: str) -> None:
        super().__init__(MAX_PATH_LENGTH)
        self._pattern, self._advice = pattern, advice

    def to_stored(self, value: str) -> Any:
        if not re.fullmatch(self._pattern, super().to_stored(value), re.DOTALL):
            raise BadInput(f"{value[:64]!r} is not {self._advice}")
        return value


class Folder(Matching):
    """The client makes it absolute, since a host has another current folder."""

    def __init__(self) -> None:
        super().__init__("/.*", "an absolute path. Start it with /.")

    def from_python(self, value: Any) -> str:
        try:
            return str(Path(super().from_python(value)).absolute())
        except OSError as error:
            raise BadInput(
                "the current folder no longer exists, so a job cannot run in it. Change to another."
            ) from error


class MountText(Matching):
    """On the command line, its source may be relative to the current folder."""

    def __init__(self) -> None:
        advice = "a mount. Write /FROM, /FROM:/TO or /FROM:/TO:ro."
        super().__init__("/[^:]*(:/[^:]*(:r[ow])?)?", advice)

    def from_text(self, text: str) -> str:
        source, colon, rest = text.partition(":")
        return f"{os.path.abspath(source)}{colon}{rest}" if source else text  # noqa: PTH100


class Notation(PlainText):
    """Text in a notation of its own, which is stored as `parse` reads it."""

    def __init__(
        self,
        parse: Callable[[str], object],
        write: Callable[[Any], str] = str,
        most: float = MAX_TEXT_LENGTH,
    ) -> None:
        super().__init__(most)
        self._parse, self._write = parse, write

    def from_text(self, text: str) -> str:
        self.to_stored(text)  # The API checks it too, but only here can the error name the flag.
        return text

    def to_stored(self, value: str) -> Any:
        return self._parse(super().to_stored(value))

    def from_stored(self, stored: Any) -> str:
        return self._write(stored)


class Size(Notation):
    """Text such as `10G`. It is stored in MiB, where 0 stands for the default."""

    metavar = "SIZE"

    def __init__(self) -> None:
        super().__init__(lambda text: 0 if text in ("", "0") else units.parse_size(text))

    def from_stored(self, stored: units.MiB) -> str:
        rounded = units.format_size(stored)
        is_exact = "e" not in rounded and units.parse_size(rounded) == stored
        return rounded if is_exact else units.exact_size(stored)


class ArrayIndices(Notation):
    """Text such as `0-99%10`. In Python, it may also be the indices themselves."""

    def __init__(self) -> None:
        super().__init__(notation.parse_array, notation.format_array, most=math.inf)

    def from_python(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if not isinstance(value, Iterable):
            raise BadInput(f"{value!r} is not an array. Give its indices, as '0-9' or range(10).")
        return notation.format_indices(map(WholeNumber().from_python, value))


class JobReference(ValueKind):
    """A job's id or name, or `12_3` for a task of an array."""

    json_type = int | str

    def from_text(self, text: str) -> str:
        return self.from_python(text)

    def from_python(self, value: Any) -> str:
        return notation.check_job(value)


class ListOf(ValueKind):
    """Its flag may be repeated. With `commas`, one argument may also hold several items."""

    empty = ()

    def __init__(self, item: ValueKind, *, commas: bool = False, most: float = MAX_LABELS) -> None:
        self.item, self.commas, self._most = item, commas, most
        self.json_type = tuple[item.json_type, ...]  # type: ignore[name-defined]

    def from_text(self, text: str) -> tuple[object, ...]:
        """Empty text gives an empty list, which is how `tenure change` clears one."""
        words = [word.strip() for word in text.split(",")] if self.commas else [text]
        return tuple(map(self.item.from_text, words)) if text else ()

    def from_python(self, value: Any) -> tuple[object, ...]:
        is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        return tuple(map(self.item.from_python, value if is_list else [value]))

    def to_stored(self, value: tuple[object, ...]) -> tuple[object, ...]:
        if len(value) > self._most:
            raise BadInput(f"it has {len(value):,} entries. Use at most {self._most}.")
        return tuple(map(self.item.to_stored, value))

    def from_stored(self, stored: tuple[object, ...]) -> tuple[object, ...]:
        return tuple(map(self.item.from_stored, stored))


class _Assignment(PlainText):
    """No error here repeats the value, which may be a secret."""

    def from_text(self, text: str) -> str:
        return self.from_python(text)

    def from_python(self, value: Any) -> str:
        text = super().from_python(value)
        return self.to_stored(f"{text}={os.environ[text]}" if text in os.environ else text)

    def to_stored(self, value: str) -> str:
        name, equals, _ = value.partition("=")
        if not re.fullmatch(r"[^\s\0]+", name):
            raise BadInput("a variable's name is empty, or holds a space. Write it like SEED=7.")
        if not equals:
            raise BadInput(f"{name[:64]!r} has no value, and is not set here. Write NAME=VALUE.")
        return str(super().to_stored(value))


class Assignments(ListOf):
    """Variables, each as NAME=VALUE. In Python, they may also be a dict."""

    def __init__(self) -> None:
        super().__init__(_Assignment(most=math.inf), most=math.inf)

    def from_python(self, value: Any) -> tuple[object, ...]:
        if isinstance(value, Mapping):
            value = [f"{name}={each}" for name, each in value.items() if each is not None]
        return super().from_python(value)


class Variables(ValueKind):
    """Environment variables by name."""

    json_type = dict[str, str]


def _is_integer(value: object) -> bool:
    """NumPy's integers count too, since a sweep often has them."""
    return isinstance(value, SupportsIndex) and not isinstance(value, bool)


def _not_an_amount(value: object) -> BadInput:
    return BadInput(f"{value!r} is not an amount. Use a number from 0 up, such as 2 or 0.25.")
