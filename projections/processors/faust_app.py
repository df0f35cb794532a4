"""The processor on Kafka: Faust agents hand the journal and the samples to their processors.

Each step counts once because its rows and its position are one SQL transaction. Faust only
delivers, and keeps no position of its own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from tenure.projections.processors import usage as usage_processor
from tenure.projections.processors.faust_driver import JournalApp
from tenure.projections.processors.journal import (
    LINGER_SECONDS,
    STEPS_PER_TRANSACTION,
    Processor,
    linger_for,
)
from tenure.projections.retrying import retrying
from tenure.projections.sql.database import Database
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.parts import Joiner
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

CHECK_EVERY_SECONDS = 1.0

_Handler = Callable[[Sequence[Record]], Awaitable[None]]


class FaustProcessor:
    def __init__(
        self, settings: KafkaSettings, log: Log, database: Database, snapshots: Path | None = None
    ) -> None:
        self._settings = settings
        self._log = log
        self._database = database
        self._snapshots = snapshots

    async def run(self) -> None:
        await retrying(self._run_app)

    async def _run_app(self) -> None:
        processor = Processor(self._log, self._database, self._snapshots)
        await processor.handle([])
        usage = usage_processor.UsageProcessor(self._log, self._database)
        await usage.start()
        app = JournalApp(
            self._settings,
            {Topic.JOURNAL: lambda: processor.next_offset, Topic.USAGE: lambda: usage.next_offset},
        )
        failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

        async def deliver(batches: Any, topic: Topic, handle: _Handler) -> None:
            joiner = Joiner(topic)
            try:
                async for events in batches:
                    if records := joiner.join(event.message for event in events):
                        await handle(records)
            except Exception as error:  # Faust would start the agent again, past these records.
                if not failure.done():
                    failure.set_result(error)

        async def handle_steps(records: Sequence[Record]) -> None:
            await processor.handle(records)
            await asyncio.sleep(linger_for(records) - LINGER_SECONDS)  # Faust waits for the rest.

        @app.agent(app.topic(self._settings.name(Topic.JOURNAL), acks=False))
        async def keep_projections(journal: Any) -> None:  # Faust's StreamT lacks `noack_take`.
            batches = journal.noack_take(STEPS_PER_TRANSACTION, LINGER_SECONDS)
            await deliver(batches, Topic.JOURNAL, handle_steps)

        @app.agent(app.topic(self._settings.name(Topic.USAGE), acks=False))
        async def keep_roll_ups(samples: Any) -> None:
            most, linger = usage_processor.RECORDS_PER_TRANSACTION, usage_processor.LINGER_SECONDS
            await deliver(samples.noack_take(most, linger), Topic.USAGE, usage.handle)

        try:
            async with with_timeout(self._settings, "process the journal", 4):
                await app.start()
            while not failure.done():
                await app.check()
                await asyncio.wait([failure], timeout=CHECK_EVERY_SECONDS)
            raise failure.result()
        finally:
            await app.stop()
