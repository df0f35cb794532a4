"""Keeps jobs out of the queue while they wait for other jobs, or for a time.

A *gate* holds back one such job, or all the tasks of one array. It is *due* when the
policy should let some of its jobs in, or cancel them.
"""

from bisect import bisect_right, insort
from collections.abc import Mapping

import msgspec

from tenure.projections.state.jobs import Job
from tenure.schemas.jobs import After, Awaited, JobRequest, JobState
from tenure.schemas.units import NEVER, Millis


class Gate(msgspec.Struct, gc=False):
    id: int  # of the first of its jobs
    size: int
    is_array: bool
    limit: int
    awaits: tuple[After, ...]
    live: int
    kept: int  # how many of its jobs the cluster still remembers
    passed: int = 0  # Jobs go through in the order of their ids.
    active: int = 0  # let in, and not ended
    failed: int | None = None  # the first that ended and did not succeed
    unmet: After | None = None  # a dependency that can never be met
    begin: Millis = 0  # Until its first job is let in, none is before this time.
    unstarted: int = 0  # live jobs that have had no run
    failures: int = 0
    max_failures: int = 0

    @classmethod
    def of(cls, id: int, request: JobRequest) -> "Gate":
        array, size = request.array, request.size
        gate = cls(id, size, bool(array), array.limit if array else 0, request.after, size, size)
        gate.begin, gate.unstarted = request.begin or 0, size
        gate.max_failures = request.max_failures
        return gate

    @property
    def has_failed_too_often(self) -> bool:
        return 0 < self.max_failures <= self.failures

    @property
    def due_at(self) -> Millis:
        """When some of its jobs are to be let in or cancelled, unless something else changes."""
        if self.has_failed_too_often:
            return 0 if self.unstarted else NEVER
        if self.live == self.active:
            return NEVER
        if self.unmet is not None:
            return 0
        has_room = not self.limit or self.active < self.limit
        return self.begin if has_room and not self.awaits else NEVER


class Gates:
    def __init__(self, jobs: Mapping[int, Job]) -> None:
        self.by_id: dict[int, Gate] = {}
        self.due: list[tuple[Millis, int]] = []  # each `due_at` with its gate's id, sorted
        self._due_at: dict[int, Millis] = {}
        self._jobs = jobs
        self._awaiting: dict[int, set[int]] = {}  # gates, by the id that they wait for

    def add(self, gate: Gate) -> None:
        self.by_id[gate.id] = gate
        self._settle(gate)

    def let_in(self, job: Job) -> None:
        gate = self.of(job)
        gate.passed, gate.active = job.id - gate.id + 1, gate.active + 1
        gate.begin = 0
        self._update_due(gate)

    def recall(self, job: Job) -> None:
        """Undoes `let_in`. Call `change` afterwards."""
        gate = self.of(job)
        gate.passed, gate.active = min(gate.passed, job.id - gate.id), gate.active - 1

    def change(self, id: int, awaits: tuple[After, ...], begin: Millis, limit: int) -> None:
        gate = self.by_id[id]
        self._stop_awaiting(gate)
        gate.awaits, gate.begin, gate.limit, gate.unmet = awaits, begin, limit, None
        self._settle(gate)

    def due_by(self, now: Millis) -> list[Gate]:
        ids = (id for _, id in self.due[: bisect_right(self.due, (now, NEVER))])
        return [self.by_id[id] for id in sorted(ids)]

    def of(self, job: Job) -> Gate:
        assert job.gate is not None
        return self.by_id[job.gate]

    def array(self, after: After) -> Gate | None:
        gate = self.by_id.get(after.job)
        return gate if gate and gate.is_array and not after.task else None

    def note_start(self, job: Job) -> None:
        started = {job.id}
        if job.gate is not None:
            self.of(job).unstarted -= 1
            self._update_due(self.of(job))
            started |= set() if self.of(job).unstarted else {job.gate}
        self._settle_those_awaiting(started)

    def note_end(self, job: Job) -> None:
        ended = {job.id}
        if job.gate is not None:
            gate, failed_before = self.of(job), self.of(job).failed
            gate.live, gate.active = gate.live - 1, gate.active - (not job.gated)
            gate.unstarted -= not job.runs
            gate.failures += job.state is JobState.FAILED
            if gate.failed is None and job.state is not JobState.SUCCEEDED:
                gate.failed = job.id
            if not gate.live or gate.failed != failed_before or not (job.runs or gate.unstarted):
                ended.add(gate.id)
            if gate.live:
                self._update_due(gate)
            else:
                self._settle(gate)
        self._settle_those_awaiting(ended)

    def forget(self, job: Job) -> None:
        if job.gate is not None:
            self.of(job).kept -= 1
            if not self.of(job).kept:
                del self.by_id[job.gate]

    def _settle_those_awaiting(self, ids: set[int]) -> None:
        for id in sorted(id for each in ids for id in self._awaiting.get(each, ())):
            self._settle(self.by_id[id])

    def _stop_awaiting(self, gate: Gate) -> None:
        for id in {after.job for after in gate.awaits} & self._awaiting.keys():
            self._awaiting[id].discard(gate.id)
            if not self._awaiting[id]:
                del self._awaiting[id]

    def _settle(self, gate: Gate) -> None:
        """Drops the dependencies that are met, and notes any that can never be."""
        self._stop_awaiting(gate)
        results = [(after, self.is_met(after)) for after in gate.awaits if gate.live]
        gate.unmet = gate.unmet or next((after for after, met in results if met is False), None)
        gate.awaits = tuple(after for after, met in results if met is None)
        for after in gate.awaits:
            self._awaiting.setdefault(after.job, set()).add(gate.id)
        self._update_due(gate)

    def is_met(self, after: After) -> bool | None:
        """None if that is not yet known."""
        if array := self.array(after):
            is_over, has_failed = not array.live, array.failed is not None
            has_started = not array.unstarted
        elif job := self._jobs.get(after.job):
            is_over, has_started = job.ended is not None, job.runs > 0
            has_failed = is_over and job.state is not JobState.SUCCEEDED
        else:
            return True  # It ended long ago, and admission allows that only if any end will do.
        if after.awaited is Awaited.START and has_started:
            return True
        if after.awaited is Awaited.OK and has_failed:
            return False
        return (has_failed or after.awaited is not Awaited.NOT_OK) if is_over else None

    def _update_due(self, gate: Gate) -> None:
        if (before := self._due_at.pop(gate.id, None)) is not None:
            del self.due[bisect_right(self.due, (before, gate.id)) - 1]
        if (time := gate.due_at) != NEVER:
            self._due_at[gate.id] = time
            insort(self.due, (time, gate.id))
