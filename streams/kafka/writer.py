"""The leader's writer: a transaction for each commit, under an id that fences earlier leaders."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import IllegalOperation, ProducerFenced
from aiokafka.producer import sender

from tenure.schemas.avro.codec import DECISIONS
from tenure.schemas.decision_json import as_json
from tenure.streams.kafka import clients
from tenure.streams.kafka.broker import any_broker
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.parts import SPLIT_TOPICS, Outgoing, split
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import LeadershipLost, Message
from tenure.streams.topics import DECISIONS_JSON, Topic

TRANSACTIONAL_ID = "tenure.leader"
RETRY_MS = 10
LONGEST_PAUSE_SECONDS = 0.02

# A transaction must wait for the markers of the one before, which take about 2 ms. aiokafka has
# no option for how long it then sleeps, and its 20 ms would allow only 45 steps a second.
sender.BACKOFF_OVERRIDE = 0.002


async def send_records(
    settings: KafkaSettings, producer: AIOKafkaProducer, records: Iterable[Outgoing]
) -> list[int]:
    """Send records in order, and give their offsets once Kafka has taken every one."""
    receipts = [
        await producer.send(settings.name(topic), value, key or None, 0, headers=list(headers))
        for topic, value, key, headers in records
    ]
    return [(await receipt).offset for receipt in receipts]


def json_copies(messages: Sequence[Message]) -> Iterator[Outgoing]:
    for message in messages:
        if message.topic is Topic.DECISIONS:
            copy = as_json(DECISIONS.decode(message.value))
            yield Outgoing(DECISIONS_JSON, msgspec.json.encode(copy))


async def _record_limits(settings: KafkaSettings) -> dict[str, int]:
    """The largest record that each of the leader's own topics takes."""
    names = {settings.name(topic): topic for topic in SPLIT_TOPICS}
    async with with_timeout(settings, "read the topics' settings"), any_broker(settings) as broker:
        configs = await broker.configs(list(names))
    return {
        names[name]: min(
            int(config.get("max.message.bytes", clients.BATCH_BYTES)), clients.MAX_RECORD_BYTES
        )
        for name, config in configs.items()
    }


@asynccontextmanager
async def fenced_writer(settings: KafkaSettings) -> AsyncIterator["TransactionWriter"]:
    limits = await _record_limits(settings)
    producer = clients.producer(
        settings,
        transactional_id=settings.name(TRANSACTIONAL_ID),
        # Readers wait behind a dead leader's transaction until this, or until the next leader.
        transaction_timeout_ms=round(min(settings.timeout_seconds, 60) * 1000),
        retry_backoff_ms=RETRY_MS,
    )
    writer = TransactionWriter(settings, producer, limits)
    try:
        async with with_timeout(settings, "fence earlier leaders", 2):
            await producer.start()
        yield writer
    finally:
        await writer.close()


class TransactionWriter:
    def __init__(
        self, settings: KafkaSettings, producer: AIOKafkaProducer, limits: Mapping[str, int]
    ) -> None:
        self._settings = settings
        self._limits = limits
        self._producer = producer
        self._last: asyncio.Task[list[int]] | None = None
        self._is_unusable = False

    async def commit(self, messages: Sequence[Message]) -> list[int]:
        if self._is_unusable:
            raise LeadershipLost("this leader's last commit failed, or its term is over")
        self._is_unusable, began = True, time.monotonic()
        records: list[Outgoing] = []
        first_parts = []  # the index of each message's first part
        for whole in (*(Outgoing(*message) for message in messages), *json_copies(messages)):
            first_parts.append(len(records))
            limit = self._limits.get(whole.topic)
            records.extend(split(whole, limit) if limit else [whole])
        self._last = asyncio.create_task(self._transact(records))
        # Shielded, so that a leader which is told to stop leaves no transaction open.
        offsets = await asyncio.shield(self._last)
        # The next transaction must wait for this one's markers, which take about half as long as
        # the commit did. Waiting here lets more events arrive for the next step.
        await asyncio.sleep(min((time.monotonic() - began) / 2, LONGEST_PAUSE_SECONDS))
        self._is_unusable = False
        return [offsets[first] for first in first_parts[: len(messages)]]

    async def close(self) -> None:
        try:
            if self._last is not None:
                self._last.add_done_callback(lambda last: last.cancelled() or last.exception())
                await asyncio.wait([self._last], timeout=clients.STOP_WAIT_SECONDS)
        finally:
            self._is_unusable = True
            if self._last is not None:
                self._last.cancel()
            await clients.discard(self._producer, wait_seconds=0)

    async def _transact(self, records: Sequence[Outgoing]) -> list[int]:
        async with with_timeout(self._settings, "commit a step"):
            try:
                await self._producer.begin_transaction()
                # Each send is awaited, since a commit succeeds even if one of them was rejected.
                offsets = await send_records(self._settings, self._producer, records)
                await self._producer.commit_transaction()
            except (IllegalOperation, AssertionError) as error:  # from a producer that has failed
                raise ProducerFenced from error
        return offsets
