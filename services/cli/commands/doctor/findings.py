"""The result of one of the doctor's checks."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from tenure.schemas.frozen import Frozen


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"  # It works, but may not be what was intended.
    FAULT = "fault"


class DoctorFinding(Frozen, frozen=True):
    """The message of a warning or a fault ends with what to do."""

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


def or_else(problems: Iterable[DoctorFinding], if_none: DoctorFinding) -> list[DoctorFinding]:
    return list(problems) or [if_none]
