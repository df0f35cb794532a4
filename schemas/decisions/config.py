"""Decisions about who is due what: the configuration, budgets, people and past use."""

from tenure.schemas.config.changes import BudgetChange, Person
from tenure.schemas.config.cluster import Config
from tenure.schemas.frozen import Tagged
from tenure.schemas.units import Millis
from tenure.schemas.usage import PastUse


class Configure(Tagged, frozen=True):
    """The lasting configuration is replaced. `file` is what was applied, if that differs."""

    config: Config
    reason: str
    file: Config | None = None


class ChangeBudget(Tagged, frozen=True):
    """One budget changes for good. `reason` is its author's, and the scheduler has no `by`."""

    change: BudgetChange
    by: str
    reason: str


class PlanChange(Tagged, frozen=True):
    """A change is to be made at `start` and, with `until`, to hold only that long."""

    number: int
    change: BudgetChange
    start: Millis
    until: Millis | None
    by: str
    reason: str


class BeginChange(Tagged, frozen=True):
    """A planned change lies over the lasting configuration, until it ends."""

    number: int
    reason: str


class EndChange(Tagged, frozen=True):
    """A planned change has been made, is over, or is called off."""

    number: int
    reason: str


class SetPeople(Tagged, frozen=True):
    """These people are new or changed, and those are removed."""

    people: tuple[Person, ...]
    removed: tuple[str, ...]
    reason: str


class SeedUsage(Tagged, frozen=True):
    """Fair share in a pool counts this use, as if it had been made there."""

    pool: str
    uses: tuple[PastUse, ...]
    reason: str


AboutConfig = Configure | ChangeBudget | PlanChange | BeginChange | EndChange | SetPeople
