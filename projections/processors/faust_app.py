"""The processors on Kafka: a Faust agent for the journal, one for usage, and a timer for budgets.

Faust shares the topics among the processors that are running, and delivers records in batches.
Each step counts once because its rows and its position are one SQL transaction.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenure.projections.processors import budgets, journal, usage
from tenure.projections.processors.faust_driver import ProcessorApp
from tenure.projections.sql.database import Database
from tenure.schemas.system.retry import retry
from tenure.streams.kafka.compacted import CompactedTopic
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.parts import Joiner
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import Log, Record
from tenure.streams.topics import BUDGETS_TOPIC, Topic

CHECK_EVERY_SECONDS = 1.0

_Handler = Callable[[Sequence[Record]], Awaitable[None]]

logger = logging.getLogger(__name__)


class FaustProcessor:
    def __init__(
        self, settings: KafkaSettings, log: Log, database: Database, snapshots: Path | None = None
    ) -> None:
        self._settings = settings
        self._log = log
        self._database = database
        self._snapshots = snapshots

    async def run(self) -> None:
        await retry(self._run_app, logger=logger)

    async def _run_app(self) -> None:
        steps = journal.Processor(self._log, self._database, self._snapshots)
        await steps.handle([])
        samples = usage.UsageProcessor(self._log, self._database)
        await samples.start()
        budgets_topic = CompactedTopic(self._settings, BUDGETS_TOPIC)
        publisher = budgets.BudgetPublisher(steps, budgets_topic)
        app = ProcessorApp(
            self._settings,
            {Topic.JOURNAL: lambda: steps.next_offset, Topic.USAGE: lambda: samples.next_offset},
        )
        failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

        @contextmanager
        def stopping_on_error() -> Iterator[None]:
            """Faust would restart a failed agent, and so skip the records that it failed on."""
            try:
                yield
            except Exception as error:
                if not failure.done():
                    failure.set_result(error)

        async def deliver(batches: Any, topic: Topic, handle: _Handler) -> None:
            joiner = Joiner(topic)
            with stopping_on_error():
                async for events in batches:
                    if records := joiner.join(event.message for event in events):
                        await handle(records)

        async def handle_steps(records: Sequence[Record]) -> None:
            await steps.handle(records)
            # Faust waits the least linger itself, before it delivers the next batch.
            await asyncio.sleep(max(0, journal.linger_for(records) - journal.LINGER_SECONDS))

        @app.agent(app.topic(self._settings.name(Topic.JOURNAL), acks=False))
        async def keep_projections(stream: Any) -> None:  # Faust's StreamT lacks `noack_take`.
            batches = stream.noack_take(journal.STEPS_PER_TRANSACTION, journal.LINGER_SECONDS)
            await deliver(batches, Topic.JOURNAL, handle_steps)

        @app.agent(app.topic(self._settings.name(Topic.USAGE), acks=False))
        async def keep_usage(stream: Any) -> None:
            batches = stream.noack_take(usage.RECORDS_PER_TRANSACTION, usage.LINGER_SECONDS)
            await deliver(batches, Topic.USAGE, samples.handle)

        @app.timer(budgets.POLL_SECONDS)  # type: ignore[untyped-decorator]
        async def publish_budgets() -> None:
            with stopping_on_error():
                if app.is_assigned(Topic.JOURNAL):
                    await publisher.publish()
                else:
                    publisher.stand_by()

        try:
            async with with_timeout(self._settings, "process the journal", 4):
                await app.start()
            while not failure.done():
                await app.check()
                await asyncio.wait([failure], timeout=CHECK_EVERY_SECONDS)
            raise failure.result()
        finally:
            await app.stop()
            await budgets_topic.close()
