"""Reads committed records from given offsets, and notices when a broker stops answering."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import OffsetOutOfRangeError

from tenure.schemas.errors import BadInput
from tenure.streams.kafka import clients
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.parts import Joiner
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import Record
from tenure.streams.topics import Topic

BATCH_RECORDS = 500
# A broker holds an empty fetch this long. That delays any topic which is not in the fetch, so a
# reader of several topics waits less.
FETCH_WAIT_MS = 500
SHARED_FETCH_WAIT_MS = 100


@asynccontextmanager
async def reading(
    settings: KafkaSettings, start: Mapping[Topic, int]
) -> AsyncIterator["TopicReader"]:
    wait_ms = FETCH_WAIT_MS if len(start) == 1 else SHARED_FETCH_WAIT_MS
    consumer = clients.consumer(settings, fetch_max_wait_ms=wait_ms)
    try:
        reader = TopicReader(settings, consumer, start)
        await reader.start()
        yield reader
    finally:
        await clients.discard(consumer)


class TopicReader:
    def __init__(
        self, settings: KafkaSettings, consumer: AIOKafkaConsumer, start: Mapping[Topic, int]
    ) -> None:
        self.positions = dict(start)  # These also move past aborted records and markers.
        self._settings = settings
        self._consumer = consumer
        self._topics = {clients.partition(settings, topic): topic for topic in start}
        self._joiners = {topic: Joiner(topic) for topic in start}
        self._action = f"read {' and '.join(map(settings.name, start))}"

    async def start(self) -> None:
        async with with_timeout(self._settings, self._action):
            await self._consumer.start()
        self._consumer.assign(list(self._topics))
        for partition, topic in self._topics.items():
            self._consumer.seek(partition, self.positions[topic])

    async def poll(self, poll_ms: int = FETCH_WAIT_MS) -> list[Record]:
        """The next records, or none once every topic's broker has said that it has none."""
        async with with_timeout(self._settings, self._action):
            before = await self._progress()
            while True:
                records = await self._fetched(poll_ms)
                after = await self._progress()
                if records or all(after[topic] != before[topic] for topic in after):
                    self.positions = {
                        topic: self._joiners[topic].resume_from(position)
                        for topic, (position, _) in after.items()
                    }
                    return records

    async def _progress(self) -> dict[Topic, tuple[int, Any]]:
        consumer = self._consumer
        return {
            topic: (await consumer.position(partition), consumer.last_poll_timestamp(partition))
            for partition, topic in self._topics.items()
        }

    async def _fetched(self, wait_ms: int) -> list[Record]:
        try:
            found = await self._consumer.getmany(timeout_ms=wait_ms, max_records=BATCH_RECORDS)
        except OffsetOutOfRangeError as error:
            ((partition, offset),) = error.args[0].items()
            if self._topics[partition].is_history:
                raise BadInput(
                    f"{partition.topic} has no offset {offset}. If Tenure stored that offset, "
                    "records were deleted or the topic was made again: restore the journal under "
                    "a new TENURE_KAFKA_PREFIX with `tenure audit import`."
                ) from error
            await self._consumer.seek_to_beginning(partition)
            return []
        return [
            record
            for at, batch in found.items()
            for record in self._joiners[self._topics[at]].join(batch)
        ]
