"""Keeps jobs out of the queue while they wait for other jobs.

A *gate* holds back one job with dependencies, or all the tasks of one array. It is *due* when the
policy should let some of its jobs in, or cancel them.
"""

from collections.abc import Mapping

import msgspec

from tenure.projections.state.jobs import Job
from tenure.schemas.jobs import After, Awaited, JobState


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

    @property
    def is_due(self) -> bool:
        """Whether some of its jobs are to be let in, or cancelled."""
        if self.live == self.active:
            return False
        has_room = not self.limit or self.active < self.limit
        return self.unmet is not None or (has_room and not self.awaits)


class Gates:
    def __init__(self, jobs: Mapping[int, Job]) -> None:
        self.by_id: dict[int, Gate] = {}
        self.due: set[int] = set()
        self._jobs = jobs
        self._awaiting: dict[int, set[int]] = {}  # gates, by the id that they wait for

    def add(self, gate: Gate) -> None:
        self.by_id[gate.id] = gate
        self._settle(gate)

    def let_in(self, job: Job) -> None:
        gate = self.of(job)
        gate.passed, gate.active = job.id - gate.id + 1, gate.active + 1
        self._update_due(gate)

    def of(self, job: Job) -> Gate:
        assert job.gate is not None
        return self.by_id[job.gate]

    def array(self, after: After) -> Gate | None:
        gate = self.by_id.get(after.job)
        return gate if gate and gate.is_array and not after.task else None

    def note_end(self, job: Job) -> None:
        ended = {job.id}
        if job.gate is not None:
            gate, failed_before = self.of(job), self.of(job).failed
            gate.live, gate.active = gate.live - 1, gate.active - (not job.gated)
            if gate.failed is None and job.state is not JobState.SUCCEEDED:
                gate.failed = job.id
            if not gate.live or gate.failed != failed_before:
                ended.add(gate.id)
            if gate.live:
                self._update_due(gate)
            else:
                self._settle(gate)
        for id in sorted(id for each in ended for id in self._awaiting.get(each, ())):
            self._settle(self.by_id[id])

    def forget(self, job: Job) -> None:
        if job.gate is not None:
            self.of(job).kept -= 1
            if not self.of(job).kept:
                del self.by_id[job.gate]

    def _settle(self, gate: Gate) -> None:
        """Drops the dependencies that are met, and notes any that can never be."""
        for id in {after.job for after in gate.awaits} & self._awaiting.keys():
            self._awaiting[id].discard(gate.id)
            if not self._awaiting[id]:
                del self._awaiting[id]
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
        elif job := self._jobs.get(after.job):
            is_over = job.ended is not None
            has_failed = is_over and job.state is not JobState.SUCCEEDED
        else:
            return True  # It ended long ago, and admission allows that only if any end will do.
        if after.awaited is Awaited.OK and has_failed:
            return False
        return (has_failed or after.awaited is not Awaited.NOT_OK) if is_over else None

    def _update_due(self, gate: Gate) -> None:
        if gate.is_due:
            self.due.add(gate.id)
        else:
            self.due.discard(gate.id)
