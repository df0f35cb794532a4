"""The protection that a run declared, and the part of it that the run used."""

from typing import NamedTuple

from tenure.schemas.jobs import Member
from tenure.schemas.units import WHOLE, Millis


class Protection(NamedTuple):
    """In GPU-milliseconds."""

    declared: int
    used: int


def protection_of(members: tuple[Member, ...], min_runtime: Millis, lasted: Millis) -> Protection:
    parts = sum(member.parts for member in members)
    return Protection(parts * min_runtime // WHOLE, parts * min(lasted, min_runtime) // WHOLE)
