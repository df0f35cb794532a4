"""The simulation's event heap: what the world will do next, and when."""

from enum import IntEnum
from heapq import heappop, heappush
from typing import NamedTuple

from tenure.schemas.events import HostEvent
from tenure.schemas.units import Millis
from tenure.services.simulator.faults import HostFault, TierFault
from tenure.services.simulator.schedule import HostOutage, JobRecord
from tenure.services.simulator.trace import TraceJob


class EventKind(IntEnum):
    """In the order in which the core hears of them within one instant."""

    RECLAIM = 0  # The provider picks the hosts to give notice for.
    EXIT = 1
    PROVISION = 2  # what a provider or one of its hosts has to say
    FAULT = 3
    RETURN = 4  # of a repaired host
    RESUMPTION = 5  # of a job that was held for an operator
    SUBMISSION = 6
    WITHDRAWAL = 7


Subject = TraceJob | JobRecord | HostFault | HostOutage | TierFault | HostEvent


class PendingEvent(NamedTuple):
    time: Millis
    kind: EventKind
    serial: int  # settles ties, so that jobs are never compared
    subject: Subject
    run: int  # how many runs the job had had when this was planned
    rank: int  # which member of the run exits


class EventQueue:
    def __init__(self) -> None:
        self._heap: list[PendingEvent] = []
        self._serial = 0
        self._later: list[
            PendingEvent
        ] = []  # submissions, the last first. They would slow the heap.

    def add(
        self, time: Millis, kind: EventKind, subject: Subject, run: int = 0, rank: int = 0
    ) -> None:
        self._serial += 1
        heappush(self._heap, PendingEvent(time, kind, self._serial, subject, run, rank))

    def add_submissions(self, rows: list[TraceJob]) -> None:
        entries = (
            PendingEvent(row.submit, EventKind.SUBMISSION, n, row, 0, 0)
            for n, row in enumerate(rows)
        )
        self._later = sorted(entries, reverse=True)

    def put_back(self, entries: list[PendingEvent]) -> None:
        for entry in entries:
            heappush(self._heap, entry)

    def first(self) -> PendingEvent | None:
        heap, later = self._heap, self._later
        while heap or later:
            if later and (not heap or later[-1] < heap[0]):
                heappush(heap, later.pop())
            if _still_holds(heap[0]):
                return heap[0]
            heappop(heap)
        return None

    def take(self, now: Millis, last_kind: EventKind, most: int) -> list[PendingEvent]:
        """Remove what is due now, up to and including this kind."""
        taken: list[PendingEvent] = []
        while (entry := self.first()) and entry.time == now and entry.kind <= last_kind:
            if taken and entry.kind is EventKind.RETURN and taken[-1].kind is EventKind.FAULT:
                break  # Such a fault may put the return off.
            taken.append(heappop(self._heap))
            if len(taken) == most:
                break
        return taken


def _still_holds(entry: PendingEvent) -> bool:
    """A start overtakes a withdrawal, a preemption an exit, and another fault a return."""
    subject = entry.subject
    if not isinstance(subject, JobRecord):
        return not isinstance(subject, HostOutage) or subject.back == entry.time
    if len(subject.runs) != entry.run:
        return False
    return entry.kind is not EventKind.EXIT or subject.runs[-1].end == entry.time
