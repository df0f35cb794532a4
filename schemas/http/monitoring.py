"""How the services say that they are well, and what `tenure doctor` is told of a cluster."""

from enum import StrEnum

from tenure.schemas.config.changes import Person
from tenure.schemas.frozen import Frozen, Tagged
from tenure.schemas.units import Millis

PULSE_SECONDS = 3.0
STEP_BOUNDS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)


class Pulse(Tagged, frozen=True):
    """The leader is alive. This is not history, and never enters the journal.

    `waited` is how long its oldest event has gone unanswered. `steps` counts those that it has
    committed by the time that each took: up to each of `STEP_BOUNDS_SECONDS`, and then longer.
    """

    step: int
    waited: Millis
    steps: tuple[int, ...]
    step_seconds: float
    version: str


class Service(StrEnum):
    API = "api"
    DECISION = "decision"
    PROCESSOR = "processor"
    DATABASE = "database"


class ServiceHealth(Frozen, frozen=True):
    """An API's step, clock and version, and the seconds by which each service lags.

    `faults` has a sentence for each that lags too far. `leader_version` is null until it is heard.
    """

    step: int
    time: float
    version: str
    leader_version: str | None
    lag: dict[Service, float]
    faults: dict[Service, str]


class SetUp(Frozen, frozen=True):
    """What a cluster expects of its hosts. `users` have had jobs of late."""

    checks: tuple[str, ...]
    repairs: tuple[str, ...]
    min_free_disk_mib: int
    people: tuple[Person, ...]
    users: tuple[str, ...]


# MERGED: What the API says of a class of job that falls behind.


class Starved(Frozen, frozen=True):
    """Of its `jobs` in the window, the part `balance` was not left waiting."""

    by: str  # "width" or "budget"
    name: str
    jobs: int
    overdue: int
    balance: float | None
    longest_wait: float
    sentence: str
