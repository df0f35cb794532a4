"""The processor: keeps the SQL projections level with the journal, each step exactly once.

It folds the journal into a replica of its own, and writes what changed together with the
position, in one transaction. That position alone says what SQL lacks. So records may repeat or be
skipped, other processors may run, and the database may go back to an older backup.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from tenure.projections.accounting.entries import EntryRecorder
from tenure.projections.processors.usage import UsageProcessor
from tenure.projections.replica import Replica
from tenure.projections.retrying import retrying
from tenure.projections.runs import OpenRuns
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
from tenure.streams.journal import BrokenJournal, Head, is_barrier, read_step
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

LOCK = "projections"
STEPS_PER_TRANSACTION = 500
DECISIONS_PER_TRANSACTION = 5000  # The step that crosses it is still written whole.
# Before a write at the journal's end: steps gather, and a job's launch has the processor first.
LINGER_SECONDS = 0.05
# A transaction costs as much as dozens of steps, so while they come thick it waits for more.
LINGER_SECONDS_PER_STEP = 0.02
LONGEST_LINGER_SECONDS = 0.25


class _Behind(Exception):
    """SQL lacks steps that the replica has already passed."""


class Processor:
    def __init__(self, log: Log, database: Database, snapshots: Path | None = None) -> None:
        self._log = log
        self._database = database
        self._snapshots = snapshots
        self._started = False
        self._start_from(Replica(log.id))

    @property
    def next_offset(self) -> int:
        """Where in the journal the records that `handle` has not yet had begin."""
        return self._replica.offset + 1

    async def run(self) -> None:
        """Follow the journal, and the samples of usage beside it."""
        await self.handle([])  # first, since it refuses another cluster's database
        usage = UsageProcessor(self._log, self._database)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(retrying(self._follow))
                tasks.create_task(usage.run())
        except ExceptionGroup as group:
            first = first_error(group)
            raise first from first.__cause__

    async def handle(self, records: Sequence[Record]) -> None:
        """Return once SQL holds these records of the journal and all before, however long it takes.

        The first call also takes in the whole journal so far. Make one call at a time.
        """
        await retrying(lambda: self.handle_once(records))

    async def handle_once(self, records: Sequence[Record]) -> None:
        """The same, but raise `Unavailable` if the log or the database is. It may be repeated."""
        while True:
            try:
                if not self._started:
                    await self._start()
                return await self._take(records)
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
        self._runs = OpenRuns(replica.cluster)
        self._chronicle = EntryRecorder(replica.cluster)
        self._begin_batch()

    def _begin_batch(self) -> None:
        self._changes = Changes(self._replica.cluster, self._chronicle)
        self._hashes = {self._replica.head.step: self._replica.head.hash}
        self._decisions = 0

    async def _take(self, records: Sequence[Record]) -> None:
        try:
            await self._fold(records)
        except BrokenJournal:  # The caller skipped records, or the log will show the same fault.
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
                self._changes.fold(step, self._runs)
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
        new = Position(head.step, time, head.hash, head.origin, self._log.id, self._replica.offset)
        async with self._database.write(LOCK) as transaction:
            old = await position_in(transaction)
            check_origin(self._database, old, head.origin)
            if old.step < min(self._hashes):
                raise _Behind
            if old.hash != self._hashes.get(old.step, old.hash):
                fault = f"holds another step {old.step} than the journal does"
                raise diverged(self._database, fault)
            if old.step <= new.step and old != new:
                await self._changes.write(transaction, old, new)
        self._begin_batch()
        await self._replica.keep_snapshot()  # for a processor on a machine of its own


def linger_for(records: Sequence[Record]) -> float:
    if len(records) >= STEPS_PER_TRANSACTION:
        return 0
    return min(max(LINGER_SECONDS, len(records) * LINGER_SECONDS_PER_STEP), LONGEST_LINGER_SECONDS)


async def rebuild(log: Log, database: Database) -> int:
    """Make the projections again from the journal, and give the step that they then hold.

    The store is not touched. Services may go on running.
    """
    origin = await _origin_of(log)
    async with database.write(LOCK) as transaction:
        check_origin(database, await position_in(transaction), origin)
        await clear_projections(transaction, origin)
    await Processor(log, database).handle_once([])
    return (await read_position(database)).step


async def _origin_of(log: Log) -> str:
    async with aclosing(log.read(Topic.JOURNAL)) as batches:
        async for records in batches:
            for record in records:
                if not is_barrier(record):
                    return Head().after(record).origin
    return ""
