"""A compacted topic as a table: the last value of each key counts, and a null deletes the key."""

import logging
from collections.abc import Mapping

from tenure.streams.kafka import clients
from tenure.streams.kafka.broker import any_broker
from tenure.streams.kafka.clients import SharedClient
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.provision import create_if_missing
from tenure.streams.kafka.settings import KafkaSettings

POLL_MS = 100

logger = logging.getLogger(__name__)


class CompactedTopic:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._partition = clients.partition(settings, topic)
        self._producer = SharedClient(settings, clients.producer)
        self._consumer = SharedClient(settings, clients.consumer, auto_offset_reset="earliest")
        self._keys: set[bytes] = set()
        self._policy = "compact"

    async def ensure_exists(self) -> None:
        """Call this before writing, or a broker might make the topic with its default settings."""
        name = self._partition.topic
        async with (
            with_timeout(self._settings, f"make {name}", 2),
            any_broker(self._settings) as broker,
        ):
            await create_if_missing(self._settings, broker, self._topic)
            policy = (await broker.configs([name]))[name].get("cleanup.policy", "compact")
        if policy != self._policy and "compact" not in policy:
            logger.warning(
                "%s has cleanup.policy=%s, so it keeps every old value. "
                "Set cleanup.policy=compact with `kafka-configs.sh --alter`.",
                *(name, policy),
            )
        self._policy = policy

    async def write(self, values: Mapping[bytes, bytes | None]) -> None:
        name = self._partition.topic
        async with self._producer.use(f"write to {name}") as producer:
            receipts = [await producer.send(name, value, key, 0) for key, value in values.items()]
            for receipt in receipts:
                await receipt

    async def keys(self) -> set[bytes]:
        """The keys that have a value. Each call reads on from where the last one stopped."""
        partition, end = self._partition, None
        while True:
            # Each batch has its own time limit, since the first call reads the whole topic.
            async with self._consumer.use(f"read {partition.topic}") as consumer:
                if not consumer.assignment():
                    consumer.assign([partition])
                if end is None:
                    end = (await consumer.end_offsets([partition]))[partition]
                if await consumer.position(partition) >= end:
                    return set(self._keys)
                records = (await consumer.getmany(timeout_ms=POLL_MS)).get(partition, ())
            for record in records:
                if record.key is not None:
                    (self._keys.discard if record.value is None else self._keys.add)(record.key)

    async def close(self) -> None:
        await self._producer.close()
        await self._consumer.close()
