"""The simulation's future events, in the order in which they happen."""

from enum import IntEnum
from heapq import heappop, heappush
from typing import NamedTuple

from tenure.schemas.events import HostEvent
from tenure.schemas.units import Millis
from tenure.services.simulator.faults import HostFault, TierFault
from tenure.services.simulator.schedule import HostOutage, ScheduledJob
from tenure.services.simulator.trace import TraceJob


class EventKind(IntEnum):
    """Within one instant, the core gets events in this order."""

    RECLAIM = 0  # The provider picks the hosts to give notice for.
    EXIT = 1
    PROVISION = 2  # a provider's reply or notice, or a new host's join
    FAULT = 3
    RETURN = 4  # of a repaired host
    RESUMPTION = 5  # of a job that was held for an operator
    SUBMISSION = 6
    WITHDRAWAL = 7


Subject = TraceJob | ScheduledJob | HostFault | HostOutage | TierFault | HostEvent


class PendingEvent(NamedTuple):
    time: Millis
    kind: EventKind
    serial: int  # This breaks ties, so that subjects are never compared.
    subject: Subject
    run: int  # how many runs the job had had when this was planned
    rank: int  # which member of the run exits


class EventQueue:
    def __init__(self) -> None:
        self._heap: list[PendingEvent] = []
        self._serial = 0
        # Submissions wait here, the last first, so that the heap stays small and fast.
        self._submissions: list[PendingEvent] = []

    def add(
        self, time: Millis, kind: EventKind, subject: Subject, run: int = 0, rank: int = 0
    ) -> None:
        self._serial += 1
        heappush(self._heap, PendingEvent(time, kind, self._serial, subject, run, rank))

    def add_submissions(self, rows: list[TraceJob]) -> None:
        events = (
            PendingEvent(row.submit, EventKind.SUBMISSION, n, row, 0, 0)
            for n, row in enumerate(rows)
        )
        self._submissions = sorted(events, reverse=True)

    def put_back(self, events: list[PendingEvent]) -> None:
        for event in events:
            heappush(self._heap, event)

    def first(self) -> PendingEvent | None:
        """The next event that is still current. It stays in the queue."""
        heap, submissions = self._heap, self._submissions
        while heap or submissions:
            if submissions and (not heap or submissions[-1] < heap[0]):
                heappush(heap, submissions.pop())
            if _is_current(heap[0]):
                return heap[0]
            heappop(heap)
        return None

    def take(self, now: Millis, last_kind: EventKind, most: int) -> list[PendingEvent]:
        """Remove up to `most` events that are due now, of kinds up to and including this one."""
        taken: list[PendingEvent] = []
        while (event := self.first()) and event.time == now and event.kind <= last_kind:
            if taken and event.kind is EventKind.RETURN and taken[-1].kind is EventKind.FAULT:
                break  # The fault may delay the return, so it must be handled first.
            taken.append(heappop(self._heap))
            if len(taken) == most:
                break
        return taken


def _is_current(event: PendingEvent) -> bool:
    """A start makes a withdrawal obsolete, a preemption an exit, and a second fault a return."""
    subject = event.subject
    if not isinstance(subject, ScheduledJob):
        return not isinstance(subject, HostOutage) or subject.back == event.time
    if len(subject.runs) != event.run:
        return False
    return event.kind is not EventKind.EXIT or subject.runs[-1].end == event.time
