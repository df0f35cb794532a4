"""Makes aiokafka's clients with safe settings, and stops them even while Kafka is down."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.settings import KafkaSettings

MAX_RECORD_BYTES = 8 * 1024 * 1024
BATCH_BYTES = 512 * 1024  # A broker's limit on a record, 1 MiB by default, applies to a batch too.
STOP_WAIT_SECONDS = 1.0
SESSION_MS = 6000  # the least that brokers allow by default
HEARTBEAT_MS = 300
NEVER_MS = 2**31 - 1


def _is_not_kafka_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], KafkaError))


# aiokafka logs every retry, ten a second, and leaves copies of an error in futures that nobody
# awaits. A fault is reported once, by whoever catches it.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
logging.getLogger("asyncio").addFilter(_is_not_kafka_error)


def connection_options(settings: KafkaSettings) -> dict[str, Any]:
    """The options for every client. A request times out early enough to try a second broker."""
    return {
        "client_id": f"tenure-{socket.gethostname()}-{os.getpid()}",
        "request_timeout_ms": round(settings.timeout_seconds * 1000 / 2),
        **settings.security,
    }


def producer(settings: KafkaSettings, **options: Any) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        bootstrap_servers=settings.bootstrap,
        acks="all",
        enable_idempotence=True,
        max_batch_size=BATCH_BYTES,
        max_request_size=MAX_RECORD_BYTES,
        **connection_options(settings) | options,
    )


def consumer(settings: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    # Even "earliest" would silently skip records that were deleted.
    safe = {"isolation_level": "read_committed", "auto_offset_reset": "none"}
    return AIOKafkaConsumer(
        bootstrap_servers=settings.bootstrap,
        enable_auto_commit=False,
        **connection_options(settings) | safe | options,
    )


def group_member(settings: KafkaSettings, group: str, **options: Any) -> AIOKafkaConsumer:
    """A consumer that its group drops as soon as brokers allow, but only if heartbeats stop."""
    return consumer(
        settings,
        group_id=settings.name(group),
        session_timeout_ms=SESSION_MS,
        heartbeat_interval_ms=HEARTBEAT_MS,
        request_timeout_ms=2 * SESSION_MS,  # A join waits for dead members to time out.
        max_poll_interval_ms=NEVER_MS,
        auto_offset_reset="latest",  # A member that reads seeks first.
        **options,
    )


def partition(settings: KafkaSettings, topic: str) -> TopicPartition:
    return TopicPartition(settings.name(topic), 0)


async def discard(client: Any, wait_seconds: float = STOP_WAIT_SECONDS) -> None:
    """Stop a producer or consumer, and drop whatever it has not yet sent.

    `stop` waits for the brokers, and cancelling it leaves the client's own tasks running. Those
    would write an abandoned record whenever Kafka came back, so they are cancelled too.
    """
    stopping = asyncio.create_task(client.stop())
    try:
        await asyncio.wait([stopping], timeout=wait_seconds)
    finally:
        await asyncio.shield(_force_stop(client, stopping))


async def _force_stop(client: Any, stopping: "asyncio.Task[None]") -> None:
    if stopping.done() and not stopping.cancelled() and stopping.exception() is None:
        return
    parts = list(vars(client).values())
    while tasks := [t for t in asyncio.all_tasks() if t is stopping or _runs_in(t, parts)]:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        await asyncio.sleep(0)
    network = client.client if isinstance(client, AIOKafkaProducer) else client._client
    await asyncio.wait([asyncio.create_task(network.close())], timeout=STOP_WAIT_SECONDS)


def _runs_in(task: "asyncio.Task[Any]", parts: list[Any]) -> bool:
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is None or not frame.f_globals["__name__"].startswith("aiokafka."):
        return False
    owner = frame.f_locals.get("self")
    return owner is not None and any(owner is part for part in parts)


class SharedClient:
    """A client for many callers. It starts on first use, and is replaced after any failure."""

    def __init__(self, settings: KafkaSettings, make: Callable[..., Any], **options: Any) -> None:
        self._settings = settings
        self._make = partial(make, settings, **options)
        self._client: Any = None
        self._starting = asyncio.Lock()

    @asynccontextmanager
    async def use(self, action: str) -> AsyncIterator[Any]:
        client = None
        try:
            async with with_timeout(self._settings, action):
                client = await self._started()
                yield client
        except Exception:
            # A producer is unusable once a batch was rejected or may have been lost.
            if client is not None and client is self._client:
                await self.close(wait_seconds=0)
            raise

    async def close(self, wait_seconds: float = STOP_WAIT_SECONDS) -> None:
        client, self._client = self._client, None
        if client is not None:
            await discard(client, wait_seconds)

    async def _started(self) -> Any:
        async with self._starting:
            if self._client is None:
                client = self._make()
                try:
                    await client.start()
                except BaseException:
                    await discard(client, wait_seconds=0)
                    raise
                self._client = client
            return self._client
