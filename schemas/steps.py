"""A step: one record of the journal."""

from collections.abc import Iterator

from tenure.schemas.decisions import Decision, Published, without_secrets
from tenure.schemas.events import Event
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis


class Intake(Frozen, frozen=True):
    """An event, where it was read, and the decisions that it led to."""

    topic: str
    offset: int
    event: Event
    answer: tuple[Decision, ...]


class Step(Frozen, frozen=True):
    """A batch of events with its time, and the decisions of the cycle that followed them.

    `number` counts from 1 with no gaps. `previous` is the SHA-256 of the step before, as stored.
    `log` is the id of the log that the intakes' offsets belong to.
    """

    number: int
    previous: str
    epoch: int
    time: Millis
    policy_version: int
    log: str
    intakes: tuple[Intake, ...]
    cycle: tuple[Decision, ...]

    def decisions(self) -> Iterator[Decision]:
        """Every decision, in the order in which it was made."""
        for intake in self.intakes:
            yield from intake.answer
        yield from self.cycle

    def published(self) -> Iterator[Published]:
        for index, decision in enumerate(self.decisions()):
            yield Published(self.number, index, self.time, without_secrets(decision))
