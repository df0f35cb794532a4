"""A Faust app that reads the journal and `tenure.usage`, and writes nothing to Kafka.

Left to itself Faust reads aborted records, resumes from offsets of its own, which a restored
database is behind, and cannot stop while Kafka is down. This driver changes those three things.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

import faust
from aiokafka import AIOKafkaConsumer
from faust.app import base
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from tenure.streams.kafka import clients
from tenure.streams.kafka.faults import translating_errors
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.topics import Topic

GROUP = "tenure.processor"

for talkative in ("faust", "mode", __name__):  # `JournalApp.check` reports what matters.
    logging.getLogger(talkative).setLevel(logging.CRITICAL)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    app: "JournalApp"

    def _create_consumer(self, loop: Any) -> AIOKafkaConsumer:
        return clients.group_member(
            self.app.kafka, GROUP, max_poll_records=self.app.conf.stream_buffer_maxsize
        )

    async def on_thread_stop(self) -> None:
        if self._consumer is not None:
            await clients.discard(self._consumer)
        await super().on_thread_stop()

    def on_crash(self, msg: str, *fmt: Any, **kwargs: Any) -> None:
        """Print no traceback."""

    async def seek_to_committed(self) -> Mapping[TP, int]:
        offsets: dict[TP, int] = await self.call_thread(self._starts)
        await self.seek_wait(offsets)
        return offsets

    async def _starts(self) -> dict[TP, int]:
        consumer, starts = self._ensure_consumer(), {}
        for partition in consumer.assignment():
            topic = self.app.topics_by_name[partition.topic]
            start = self.app.next_offsets[topic]()
            if not topic.is_history:  # It may have expired, or its topic may be new.
                first = (await consumer.beginning_offsets([partition]))[partition]
                end = (await consumer.end_offsets([partition]))[partition]
                start = start if first <= start <= end else first
            starts[TP(*partition)] = start
        return starts

    async def check(self) -> None:
        # Faust fetches in a way that never shows it the errors of its group.
        await self.call_thread(self._ensure_consumer()._coordinator.check_errors)


class _Consumer(driver.Consumer):
    _thread: _ConsumerThread

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class JournalApp(faust.App):
    """Of several, one is given each topic. It reads from that topic's next offset each time."""

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False

    def __init__(
        self, kafka: KafkaSettings, next_offsets: Mapping[Topic, Callable[[], int]]
    ) -> None:
        super().__init__(
            kafka.name(GROUP),
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            loop=asyncio.get_running_loop(),
        )
        self.kafka = kafka
        self.next_offsets = next_offsets
        self.topics_by_name = {kafka.name(topic): topic for topic in next_offsets}
        self.transport = _Transport(self.conf.broker_consumer, self)

    async def check(self) -> None:
        """Raise whatever has broken the app."""
        with translating_errors(self.kafka, "process the journal"):
            if self.crash_reason is not None:
                raise self.crash_reason
            await cast(_Consumer, self.consumer)._thread.check()

    def _create_directories(self) -> None:
        """There are no tables to keep."""
