"""A cluster's state folded from the journal, with the place that it has reached."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Self

from tenure.projections.snapshots import Snapshot, Snapshots
from tenure.projections.state.assignment import Assignments
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.snapshot_state import cluster_from, snapshot_state_of
from tenure.projections.state.transitions import apply_step
from tenure.schemas.steps import Step
from tenure.streams.journal import Head, is_barrier, read_step
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

logger = logging.getLogger(__name__)


class Replica:
    def __init__(self, log_id: str) -> None:
        self.log_id = log_id
        self.cluster = Cluster()
        self.assignments = Assignments()
        self.head = Head()
        self.offset = -1  # of the last step's record
        self.inputs: dict[str, int] = {}  # by topic, the first offset that no step has consumed
        self._snapshots: Snapshots | None = None

    @classmethod
    async def restore(cls, log: Log, snapshots: Path | None, up_to: int | None = None) -> Self:
        """Start from the newest good snapshot in that folder, or empty. Call `catch_up` next."""
        replica = cls(log.id)
        if snapshots is not None:
            replica._snapshots = Snapshots(snapshots)
            if (found := await replica._snapshots.newest(log, up_to)) is not None:
                with _logging_errors(f"use the snapshot of step {found.head.step}"):
                    replica.cluster = cluster_from(found.cluster)
                    config = replica.cluster.config
                    replica.assignments = Assignments(found.assignments, config, found.head.step)
                    replica.head, replica.offset = found.head, found.offset
                    replica.inputs = found.inputs
        return replica

    async def keep_snapshot(self) -> None:
        """Write a snapshot if one is due. The cluster must hold no uncommitted decision."""
        if self._snapshots is not None and self._snapshots.due:
            self._snapshots.journal_bytes = 0  # A failure must not be retried at every step.
            with _logging_errors("make a snapshot"):
                await self._snapshots.write(self.snapshot())

    def snapshot(self) -> Snapshot:
        position = self.head, self.offset, self.inputs
        return Snapshot(
            self.log_id, *position, snapshot_state_of(self.cluster), self.assignments.by_host
        )

    def fold(self, record: Record) -> Step | None:
        """Apply the journal's next record, and return its step, or None for a barrier."""
        if is_barrier(record):
            return None
        step = read_step(record, self.head)
        apply_step(self.cluster, step)
        self.pass_over(step, record)
        return step

    def pass_over(self, step: Step, record: Record) -> None:
        """Advance past a step whose decisions the caller has already applied."""
        self.assignments.apply(step.number, step.decisions())
        self.head, self.offset = self.head.after(record), record.offset
        if step.log == self.log_id:  # An imported step has the offsets of another log.
            self.inputs.update((intake.topic, intake.offset + 1) for intake in step.intakes)
        if self._snapshots is not None:
            self._snapshots.journal_bytes += len(record.value)

    async def catch_up(self, log: Log, on_step: Callable[[Step], None] | None = None) -> None:
        async with aclosing(log.read(Topic.JOURNAL, self.offset + 1)) as batches:
            async for records in batches:
                for record in records:
                    if (step := self.fold(record)) and on_step:
                        on_step(step)

    async def follow(self, log: Log) -> AsyncGenerator[Step, None]:
        """Fold each new step and then yield it, for ever."""
        async with aclosing(log.follow({Topic.JOURNAL: self.offset + 1})) as batches:
            async for records in batches:
                for record in records:
                    if (step := self.fold(record)) is not None:
                        yield step


@contextmanager
def _logging_errors(doing: str) -> Iterator[None]:
    """Snapshots only save time, so even a bug in them must not stop a service."""
    try:
        yield
    except Exception:
        logger.exception("cannot %s. Nothing is lost, but a start takes longer", doing)
