"""The entries of the chronicle. Amounts of demand are thousandths of a GPU."""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis, Parts


class Owner(NamedTuple):
    pool: str
    budget: str
    user: str


class Shift(msgspec.Struct, gc=False):
    """How a step changed an owner's `Demand`, and its runs that ended in the step.

    The protection that they `declared` and `used` is in GPU-milliseconds.
    """

    asked: Parts = 0
    held: Parts = 0
    asked_free: Parts = 0
    held_free: Parts = 0
    runs: int = 0
    preemptions: int = 0
    declared: int = 0
    used: int = 0


class Gpus(NamedTuple):
    owned: int = 0
    healthy: int = 0


class Wait(Frozen, frozen=True):
    """A job has asked for its first run `since` then. `waited` is null until it has got one."""

    owner: Owner
    gpus: float
    min_runtime: Millis
    since: Millis
    waited: Millis | None


class RepairEnd(StrEnum):
    WITHOUT_PERSON = "without_person"
    WITH_PERSON = "with_person"
    BROKEN = "broken"


class Page(NamedTuple):
    """What one step changed. The first of each day has an `opening`: all demand before it."""

    step: int
    time: Millis
    opening: dict[Owner, Shift]
    shifts: dict[Owner, Shift]
    supply: dict[str, Gpus]  # by pool
    shares: dict[tuple[str, str], float]  # by pool and budget
    waits: dict[int, Wait]  # by job
    repairs: list[tuple[str, RepairEnd]]  # with the pool
