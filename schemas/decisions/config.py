"""Decisions about the configuration, budgets, people, and use from before the cluster."""

from tenure.schemas import causes as c
from tenure.schemas.config.changes import BudgetChange, Person
from tenure.schemas.config.cluster import Config
from tenure.schemas.decisions.base import Explained
from tenure.schemas.units import Millis
from tenure.schemas.usage import PastUse


class Configure(Explained, frozen=True):
    """The lasting configuration is replaced. `file` is what was applied, if that differs."""

    config: Config
    why: c.Requested | c.Text
    file: Config | None = None


class ChangeBudget(Explained, frozen=True):
    """One budget changes for good. `by` is empty if the scheduler made the change."""

    change: BudgetChange
    by: str
    why: c.ConfigCause


class PlanChange(Explained, frozen=True):
    """A change is to be made at `start` and, with `until`, to hold only that long."""

    number: int
    change: BudgetChange
    start: Millis
    until: Millis | None
    by: str
    why: c.ConfigCause


class BeginChange(Explained, frozen=True):
    """A temporary change comes into force. It overrides the lasting configuration until it ends."""

    number: int
    why: c.ConfigCause


class EndChange(Explained, frozen=True):
    """A planned change has been made, is over, or is called off."""

    number: int
    why: c.ConfigCause


class SetPeople(Explained, frozen=True):
    """These people are new or changed, and those are removed."""

    people: tuple[Person, ...]
    removed: tuple[str, ...]
    why: c.Requested | c.Text


class SeedUsage(Explained, frozen=True):
    """Fair share in a pool counts this use, as if it had been made there."""

    pool: str
    uses: tuple[PastUse, ...]
    why: c.Requested | c.Text


AboutConfig = Configure | ChangeBudget | PlanChange | BeginChange | EndChange | SetPeople
