"""Keeps a bug in the core from stopping the cluster, by finding the event that sets it off.

A step has parts: the handling of each event, and then the scheduling cycle.

1. If the core raises while it handles an event, that event is refused.
2. If it raises in the cycle, any of the step's events may be the cause, or none. So the next step
   takes no event, and later steps take one each, until the one at fault is found and refused.
3. If the cycle fails with no event too, it is switched off, and tried again every 30 seconds.
   Events are still handled meanwhile, so that people can cancel or change what is wrong.
"""

from collections.abc import Sequence

from tenure.schemas.units import SECOND, Millis
from tenure.services.policy.core import CYCLE
from tenure.streams.log import Record

CYCLE_RETRY = 30 * SECOND

Position = tuple[str, int]  # a topic and an offset


class StepFailed(Exception):
    """The leader's state holds decisions that will never be committed."""


class FaultIsolator:
    def __init__(self) -> None:
        self._refused: set[Position] = set()
        self._suspects: set[Position] = set()  # the events of a step whose cycle failed
        self._cycle_works_alone = True
        self._is_cycle_off = False
        self._retry_at: Millis | None = None

    def next_step(self, waiting: list[Record]) -> tuple[list[Record], set[int]]:
        """The records for the next step, and the parts of it that the core must refuse."""
        if not (self._is_cycle_off or self._cycle_works_alone):
            return [], set()
        records = waiting[:1] if self._suspects else waiting
        faulty = {n for n, each in enumerate(records) if _position(each) in self._refused}
        return records, faulty | {CYCLE} if self._is_cycle_off else faulty

    def note_failure(self, records: Sequence[Record], faulty: set[int], part: int) -> Exception:
        """Learn from a step that failed in this part, and return the error to raise."""
        tried = [each for n, each in enumerate(records) if n not in faulty]
        if part in faulty and not (part == CYCLE and tried):
            return RuntimeError("the scheduler failed while refusing an event. Report this bug.")
        if part != CYCLE or (len(tried) == 1 and _position(tried[0]) in self._suspects):
            topic, offset = culprit = _position(tried[0] if part == CYCLE else records[part])
            self._refused.add(culprit)
            return StepFailed(f"the scheduler failed on offset {offset} of {topic}, and refuses it")
        self._suspects.update(map(_position, tried))
        self._cycle_works_alone = False
        if tried:
            return StepFailed("the scheduler's cycle failed, so events are tried one at a time")
        self._is_cycle_off, self._retry_at = True, None
        return StepFailed("the scheduler's cycle fails by itself, so nothing can be started")

    def after_step(
        self, taken: Sequence[Record], now: Millis, wake_at: Millis | None
    ) -> Millis | None:
        """Learn from a step that worked, and return the time of the next."""
        if self._suspects or self._refused:
            self._suspects.difference_update(map(_position, taken))
            self._refused.difference_update(map(_position, taken))
        if not self._is_cycle_off:
            self._cycle_works_alone = True
            return wake_at
        self._retry_at = self._retry_at or now + CYCLE_RETRY
        self._is_cycle_off = now < self._retry_at
        return self._retry_at


def _position(record: Record) -> Position:
    return record.topic.value, record.offset
