"""The journal's processor, which writes each step to the projections in SQL exactly once.

It folds the journal into its own replica, and writes the changed rows and the new position in one
transaction. Only that position says what SQL lacks. So records may be repeated or skipped, several
processors may run, and the database may be replaced by an older backup.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from tenure.projections.processors.usage import UsageProcessor
from tenure.projections.replica import Replica
from tenure.projections.sql.changes import Changes, clear_projections
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import (
    Position,
    check_not_ahead,
    check_origin,
    diverged,
    position_in,
    read_position,
)
from tenure.schemas.errors import first_error
from tenure.schemas.system.retry import retry
from tenure.streams.journal import BrokenJournal, is_barrier, read_origin, read_step
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

LOCK = "projections"
STEPS_PER_TRANSACTION = 500
DECISIONS_PER_TRANSACTION = 5000  # The step that crosses this limit is still written whole.
# A short wait before each write lets steps gather, and lets a job's launch use the CPU first.
LINGER_SECONDS = 0.05
# A transaction costs as much as dozens of steps, so it waits longer while many are arriving.
LINGER_SECONDS_PER_STEP = 0.02
LONGEST_LINGER_SECONDS = 0.25

logger = logging.getLogger(__name__)


class _Behind(Exception):
    """SQL lacks steps that the replica has already passed, so the processor must start again."""


class Processor:
    def __init__(self, log: Log, database: Database, snapshots: Path | None = None) -> None:
        self._log = log
        self._database = database
        self._snapshots = snapshots
        self._started = False
        self._busy = asyncio.Lock()
        self._start_from(Replica(log.id))

    @property
    def next_offset(self) -> int:
        """The offset in the journal of the first record that has not been handled."""
        return self._replica.offset + 1

    async def run(self) -> None:
        """Follow the journal, and run a `UsageProcessor` beside it. On Kafka, Faust does this."""
        await self.handle([])  # This comes first, since it refuses another cluster's database.
        usage = UsageProcessor(self._log, self._database)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(retry(self._follow, logger=logger))
                tasks.create_task(usage.run())
        except ExceptionGroup as group:
            first = first_error(group)
            raise first from first.__cause__

    async def handle(self, records: Sequence[Record]) -> None:
        """Return once SQL holds these records and all before them, retrying through any outage.

        The first call also catches up with the whole journal.
        """
        async with self._busy:
            await retry(lambda: self.handle_once(records), logger=logger)

    async def replica(self, *, catch_up: bool) -> Replica:
        """The replica as of the last step in SQL. Read it before the next `await`.

        With `catch_up`, the rest of the journal is first written to SQL.
        """
        async with self._busy:
            await retry(lambda: self.handle_once([], catch_up), logger=logger)
            return self._replica

    async def handle_once(self, records: Sequence[Record], catch_up: bool = False) -> None:
        """Like `handle`, but raises `Unavailable` in an outage. It is safe to call again."""
        while True:
            try:
                if not self._started:
                    await self._start()
                elif catch_up:
                    await self._catch_up()
                return await self._fold_with_gaps(records)
            except _Behind:
                self._started = False

    async def _follow(self) -> None:
        async with aclosing(self._log.follow({Topic.JOURNAL: self.next_offset})) as batches:
            async for records in batches:
                await asyncio.sleep(linger_for(records))
                await self.handle(records)

    async def _start(self) -> None:
        position = await read_position(self._database)
        replica = await Replica.restore(self._log, self._snapshots, up_to=position.step)
        usable = replica.head.step < position.step or replica.head.hash == position.hash
        self._start_from(replica if usable else Replica(self._log.id))
        await self._catch_up()
        head = self._replica.head
        check_origin(self._database, position, head.origin)
        check_not_ahead(self._database, position, head.step)
        self._started = True

    def _start_from(self, replica: Replica) -> None:
        self._replica = replica
        self._changes = Changes(replica.cluster)
        self._begin_batch()

    def _begin_batch(self) -> None:
        self._changes.clear()
        self._hashes = {self._replica.head.step: self._replica.head.hash}
        self._decisions = 0

    async def _fold_with_gaps(self, records: Sequence[Record]) -> None:
        try:
            await self._fold(records)
        except BrokenJournal:  # Either the caller skipped records, or the log has the same fault.
            await self._catch_up()
            await self._fold(records)

    async def _catch_up(self) -> None:
        async with aclosing(self._log.read(Topic.JOURNAL, self.next_offset)) as batches:
            async for records in batches:
                await self._fold(records)

    async def _fold(self, records: Sequence[Record]) -> None:
        for record in records:
            if record.offset > self._replica.offset and not is_barrier(record):
                step = read_step(record, self._replica.head)
                self._changes.fold(step)
                self._replica.pass_over(step, record)
                self._hashes[step.number] = self._replica.head.hash
                self._decisions += sum(1 for _ in step.decisions())
            steps = len(self._changes.steps)
            if steps >= STEPS_PER_TRANSACTION or self._decisions >= DECISIONS_PER_TRANSACTION:
                await self._write()
        if self._changes.steps:
            await self._write()

    async def _write(self) -> None:
        head, time = self._replica.head, self._changes.steps[-1].time
        async with self._database.write(LOCK) as transaction:
            old = await position_in(transaction)
            check_origin(self._database, old, head.origin)
            if old.step < min(self._hashes):
                raise _Behind
            if old.hash != self._hashes.get(old.step, old.hash):
                fault = f"and the journal differ at step {old.step}"
                raise diverged(self._database, fault)
            if old.step < head.step:
                cleared_at = old.cleared_at if head.step < old.cleared_at else 0
                new = Position(head.step, time, head.hash, head.origin, cleared_at)
                await self._changes.write(transaction, old, new)
        self._begin_batch()
        await self._replica.keep_snapshot()  # A processor may be alone on its machine.


def linger_for(records: Sequence[Record]) -> float:
    if len(records) >= STEPS_PER_TRANSACTION:
        return 0
    return min(max(LINGER_SECONDS, len(records) * LINGER_SECONDS_PER_STEP), LONGEST_LINGER_SECONDS)


async def rebuild(log: Log, database: Database) -> int:
    """Write the projections again from the journal, and return the step that they reach.

    The store is not touched. Services may go on running.
    """
    origin, steps = await read_origin(log), 0
    async with aclosing(log.read(Topic.JOURNAL)) as batches:
        async for records in batches:
            steps += sum(not is_barrier(record) for record in records)
    async with database.write(LOCK) as transaction:
        check_origin(database, await position_in(transaction), origin)
        await clear_projections(transaction, origin, steps)
    await Processor(log, database).handle_once([])
    return (await read_position(database)).step
