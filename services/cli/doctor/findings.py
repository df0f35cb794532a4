"""What a check says."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import first_few

NAMES_LISTED = 5


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # It works, and may not be what was meant.
    FAULT = "fault"


class Finding(Frozen, frozen=True):
    """Unless it is `ok`, the message ends with the remedy."""

    check: str
    level: Level
    message: str


Findings = Iterator[Finding]


def ok(check: str, message: str) -> Finding:
    return Finding(check, Level.OK, message)


def warning(check: str, message: str) -> Finding:
    return Finding(check, Level.WARNING, message)


def fault(check: str, message: str) -> Finding:
    return Finding(check, Level.FAULT, message)


def or_else(found: Iterable[Finding], well: Finding) -> list[Finding]:
    return list(found) or [well]


def some(names: list[str]) -> str:
    return first_few(names, NAMES_LISTED)
