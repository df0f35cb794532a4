"""A Faust app whose consumer suits the processors. It keeps no tables, and commits no offsets.

By default Faust resumes from its group's offsets, reads aborted records, and cannot stop while
Kafka is down. The first is changed through its public `Consumer`. The other two need a client of
our own, and the two underscored overrides here are the only way to give it one: its setting for
committed reads, `exactly_once`, would also start transactions that a processor may not make.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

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

for name in ("faust", "mode", __name__):  # `ProcessorApp.check` raises the errors that matter.
    logging.getLogger(name).setLevel(logging.CRITICAL)


class ProcessorApp(faust.App):
    """Kafka gives each topic to one app of the group, which reads on from `next_offsets`."""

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
        self.transport = _Transport(self.conf.broker_consumer, self)

    def is_assigned(self, topic: Topic) -> bool:
        return TP(self.kafka.name(topic), 0) in self.consumer.assignment()

    async def check(self) -> None:
        """Raise the error that has broken the app, if one has."""
        with translating_errors(self.kafka, "process the journal"):
            if self.crash_reason is not None:
                raise self.crash_reason
            assert isinstance(self.consumer, _Consumer)
            await self.consumer.thread.check()

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables here."""


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    app: ProcessorApp
    client: Any = None

    def _create_consumer(self, loop: Any) -> AIOKafkaConsumer:
        batch = self.app.conf.stream_buffer_maxsize
        self.client = clients.group_member(self.app.kafka, GROUP, max_poll_records=batch)
        return self.client

    async def on_thread_stop(self) -> None:
        if self.client is not None:
            await clients.discard(self.client)
        await super().on_thread_stop()

    def on_crash(self, msg: str, *fmt: Any, **kwargs: Any) -> None:
        """Faust would print a traceback here."""

    async def check(self) -> None:
        # Faust bypasses the call in which aiokafka raises its group's errors, and would just hang.
        await self.call_thread(self.client._coordinator.check_errors)


class _Consumer(driver.Consumer):
    app: ProcessorApp

    def _new_consumer_thread(self) -> _ConsumerThread:
        self.thread = _ConsumerThread(self, loop=self.loop, beacon=self.beacon)
        return self.thread

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """What counts as committed is what SQL holds, which a restored database changes."""
        offsets = {}
        for topic in filter(self.app.is_assigned, self.app.next_offsets):
            partition, offset = TP(self.app.kafka.name(topic), 0), self.app.next_offsets[topic]()
            if not topic.is_history:  # The offset may have expired, or the topic may be new.
                first = (await self.earliest_offsets(partition))[partition]
                end = (await self.highwaters(partition))[partition]
                offset = offset if first <= offset <= end else first
            offsets[partition] = offset
        await self.seek_wait(offsets)
        return offsets


class _Transport(driver.Transport):
    Consumer = _Consumer
