"""The simulation's event heap: what the world will do next, and when."""

from enum import IntEnum
from heapq import heappop, heappush
from typing import NamedTuple

from tenure.schemas.units import Millis
from tenure.services.simulator.schedule import JobRecord
from tenure.services.simulator.trace import TraceJob


class Kind(IntEnum):
    """In the order in which the core hears of them within one instant."""

    EXIT = 0
    SUBMISSION = 1
    WITHDRAWAL = 2


class Entry(NamedTuple):
    time: Millis
    kind: Kind
    serial: int  # settles ties, so that jobs are never compared
    job: TraceJob | JobRecord
    run: int  # how many runs the job had had when this was planned
    rank: int  # which member of the run exits


class Agenda:
    def __init__(self) -> None:
        self._heap: list[Entry] = []
        self._serial = 0

    def add(
        self, time: Millis, kind: Kind, job: TraceJob | JobRecord, run: int = 0, rank: int = 0
    ) -> None:
        self._serial += 1
        heappush(self._heap, Entry(time, kind, self._serial, job, run, rank))

    def put_back(self, entries: list[Entry]) -> None:
        for entry in entries:
            heappush(self._heap, entry)

    def first(self) -> Entry | None:
        heap = self._heap
        while heap:
            if _still_holds(heap[0]):
                return heap[0]
            heappop(heap)
        return None

    def take(self, now: Millis, last_kind: Kind, most: int) -> list[Entry]:
        """Remove what is due now, up to and including this kind."""
        taken: list[Entry] = []
        while (entry := self.first()) and entry.time == now and entry.kind <= last_kind:
            taken.append(heappop(self._heap))
            if len(taken) == most:
                break
        return taken


def _still_holds(entry: Entry) -> bool:
    """A start overtakes a withdrawal, and a preemption the exit that was planned."""
    job = entry.job
    if isinstance(job, TraceJob):
        return True
    if len(job.runs) != entry.run:
        return False
    return entry.kind is Kind.WITHDRAWAL or job.runs[-1].end == entry.time
