"""What a check says."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.wording import first_few

NAMES_LISTED = 5


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"  # It works, and may not be what was meant.
    FAULT = "fault"


class DoctorFinding(Frozen, frozen=True):
    """Unless it is `ok`, the message ends with the remedy."""

    check: str
    level: Severity
    message: str


Findings = Iterator[DoctorFinding]


def ok(check: str, message: str) -> DoctorFinding:
    return DoctorFinding(check, Severity.OK, message)


def warning(check: str, message: str) -> DoctorFinding:
    return DoctorFinding(check, Severity.WARNING, message)


def fault(check: str, message: str) -> DoctorFinding:
    return DoctorFinding(check, Severity.FAULT, message)


def or_else(found: Iterable[DoctorFinding], well: DoctorFinding) -> list[DoctorFinding]:
    return list(found) or [well]


def some_names(names: list[str]) -> str:
    return first_few(names, NAMES_LISTED)
