"""The leader's writer: a transaction for each commit, under an id that fences earlier leaders."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import IllegalOperation, ProducerFenced
from aiokafka.producer import sender

from tenure.schemas.codec import DECISIONS
from tenure.schemas.decision_json import as_json
from tenure.streams.kafka import clients
from tenure.streams.kafka.faults import answered
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import Deposed, Message
from tenure.streams.topics import DECISIONS_JSON, Topic

TRANSACTIONAL_ID = "tenure.leader"
RETRY_MS = 10
LONGEST_REST_SECONDS = 0.02

# A transaction must wait for the markers of the one before, which take about 2 ms. aiokafka has
# no option for how long it then sleeps, and its 20 ms would allow only 45 steps a second.
sender.BACKOFF_OVERRIDE = 0.002

Outgoing = tuple[str, bytes, bytes]  # topic, value, key


async def store(
    settings: KafkaSettings, producer: AIOKafkaProducer, records: Iterable[Outgoing]
) -> list[int]:
    """Send records in order, and give their offsets once Kafka has taken every one."""
    receipts = [
        await producer.send(settings.name(topic), value, key or None, partition=0)
        for topic, value, key in records
    ]
    return [(await receipt).offset for receipt in receipts]


def json_copies(messages: Sequence[Message]) -> Iterator[Outgoing]:
    for message in messages:
        if message.topic is Topic.DECISIONS:
            yield DECISIONS_JSON, msgspec.json.encode(as_json(DECISIONS.decode(message.value))), b""


@asynccontextmanager
async def fenced_writer(settings: KafkaSettings) -> AsyncIterator["TransactionWriter"]:
    producer = clients.producer(
        settings,
        transactional_id=settings.name(TRANSACTIONAL_ID),
        # Readers wait behind a dead leader's transaction until this, or until the next leader.
        transaction_timeout_ms=round(min(settings.timeout_seconds, 60) * 1000),
        retry_backoff_ms=RETRY_MS,
    )
    writer = TransactionWriter(settings, producer)
    try:
        async with answered(settings, "fence earlier leaders", 2):
            await producer.start()
        yield writer
    finally:
        await writer.close()


class TransactionWriter:
    def __init__(self, settings: KafkaSettings, producer: AIOKafkaProducer) -> None:
        self._settings = settings
        self._producer = producer
        self._last: asyncio.Task[list[int]] | None = None
        self._spent = False

    async def commit(self, messages: Sequence[Message]) -> list[int]:
        if self._spent:
            raise Deposed("this leader's last commit failed, or its term is over")
        self._spent, began = True, time.monotonic()
        self._last = asyncio.create_task(self._transact([*messages, *json_copies(messages)]))
        # Shielded, so that a leader which is told to stop leaves no transaction open.
        offsets = await asyncio.shield(self._last)
        # The markers take about half as long again. Events gather meanwhile, for a fuller step.
        await asyncio.sleep(min((time.monotonic() - began) / 2, LONGEST_REST_SECONDS))
        self._spent = False
        return offsets[: len(messages)]

    async def close(self) -> None:
        try:
            if self._last is not None:
                self._last.add_done_callback(lambda last: last.cancelled() or last.exception())
                await asyncio.wait([self._last], timeout=clients.GOODBYE_SECONDS)
        finally:
            self._spent = True
            if self._last is not None:
                self._last.cancel()
            await clients.discard(self._producer, goodbye_seconds=0)

    async def _transact(self, records: Sequence[Outgoing]) -> list[int]:
        async with answered(self._settings, "commit a step"):
            try:
                await self._producer.begin_transaction()
                # A commit succeeds even if a send was rejected, and shows half of the step.
                offsets = await store(self._settings, self._producer, records)
                await self._producer.commit_transaction()
            except (IllegalOperation, AssertionError) as error:  # from a producer that has failed
                raise ProducerFenced from error
        return offsets
