"""What the API reports of the health of the services and the queue, as `tenure doctor` reads it."""

from enum import StrEnum

from tenure.schemas.config.changes import Person
from tenure.schemas.frozen import Frozen


class Service(StrEnum):
    API = "api"
    DECISION = "decision"
    PROCESSOR = "processor"
    DATABASE = "database"


class ServiceHealth(Frozen, frozen=True):
    """An API's step, clock and version, and the seconds by which each service lags.

    `faults` has a message for each service that lags too far. `leader_version` is null until the
    leader's first heartbeat arrives.
    """

    step: int
    time: float
    version: str
    leader_version: str | None
    lag: dict[Service, float]
    faults: dict[Service, str]


class SetUp(Frozen, frozen=True):
    """What a cluster expects of its hosts. `users` are those with recent jobs."""

    checks: tuple[str, ...]
    repairs: tuple[str, ...]
    min_free_disk_mib: int
    people: tuple[Person, ...]
    users: tuple[str, ...]
    idle_checks: tuple[str, ...] = ()
    pair_checks: tuple[str, ...] = ()


class Starved(Frozen, frozen=True):
    """A class of job that is falling behind the others.

    It had `jobs` in the window. `balance` is the fraction of those that did not wait too long.
    """

    by: str  # "width" or "budget"
    name: str
    jobs: int
    overdue: int
    balance: float | None
    longest_wait: float
    sentence: str
