"""The log on Kafka. While Kafka is down calls fail within seconds, and followers wait."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Self

from tenure.schemas.system.retry import backoff
from tenure.streams.kafka import clients
from tenure.streams.kafka.clients import SharedClient
from tenure.streams.kafka.election import elected
from tenure.streams.kafka.parts import Outgoing
from tenure.streams.kafka.provision import provision
from tenure.streams.kafka.reader import reading
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.kafka.writer import fenced_writer, send_records
from tenure.streams.log import LogUnavailable, Record, Writer
from tenure.streams.topics import Topic

LONGEST_PAUSE_SECONDS = 0.5
READ_POLL_MS = 5  # A read may end at a transaction's marker, which does not wake the consumer.
OPEN_TRANSACTION_SECONDS = 90

logger = logging.getLogger(__name__)


class KafkaLog:
    id: str

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        # A producer for each topic, so that a broker's death fails only the topics that it led.
        self._producers = {topic: SharedClient(settings, clients.producer) for topic in Topic}
        # A large configuration compresses well, and then fits Kafka's default limit on a record.
        compressing = SharedClient(settings, clients.producer, compression_type="zstd")
        self._producers[Topic.ADMIN] = compressing
        # The committed end offset lags until a commit's markers are written, so the other is read.
        self._ends = SharedClient(settings, clients.consumer, isolation_level="read_uncommitted")

    @classmethod
    async def open(cls, settings: KafkaSettings, *, create: bool = True) -> Self:
        log = cls(settings)
        try:
            log.id = await provision(settings, log.end, create)
        except BaseException:
            await log.close()
            raise
        return log

    async def append(self, topic: Topic, values: Sequence[bytes]) -> list[int]:
        """Calls that are made while a request is in flight share the next one."""
        records = [Outgoing(topic, value) for value in values]
        async with self._producers[topic].use(f"write to {self._settings.name(topic)}") as producer:
            return await send_records(self._settings, producer, records)

    async def follow(self, start: Mapping[Topic, int]) -> AsyncGenerator[list[Record], None]:
        positions, pauses = dict(start), None
        while True:
            try:
                async with reading(self._settings, positions) as reader:
                    while True:
                        records = await reader.poll()
                        positions, pauses = reader.positions, None
                        if records:
                            yield records
            except LogUnavailable as error:
                if pauses is None:
                    logger.warning("waiting for Kafka: %s", error)
                    pauses = backoff(longest=LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(next(pauses))

    async def read(self, topic: Topic, start: int = 0) -> AsyncGenerator[list[Record], None]:
        end = await self.end(topic)
        if start >= end:
            return
        async with reading(self._settings, {topic: start}) as reader:
            last_progress = time.monotonic()
            while (position := reader.positions[topic]) < end:
                if records := await reader.poll(READ_POLL_MS):
                    yield records
                if reader.positions[topic] > position:
                    last_progress = time.monotonic()
                elif time.monotonic() - last_progress > OPEN_TRANSACTION_SECONDS:
                    raise LogUnavailable(
                        f"an open transaction holds up {self._settings.name(topic)} at offset "
                        f"{position}. Find it with `kafka-transactions.sh find-hanging`."
                    )

    async def end(self, topic: Topic) -> int:
        partition = clients.partition(self._settings, topic)
        async with self._ends.use(f"read {partition.topic}") as consumer:
            return int((await consumer.end_offsets([partition]))[partition])

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[Writer]:
        async with elected(self._settings), fenced_writer(self._settings) as writer:
            yield writer

    async def close(self) -> None:
        await asyncio.gather(*[each.close() for each in (self._ends, *self._producers.values())])
