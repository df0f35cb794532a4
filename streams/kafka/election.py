"""Elects a leader: the member of a consumer group that is assigned the journal's one partition.

The election only says who should try. A leader that was frozen wakes up believing that it still
leads, and is stopped by the writer's fence.
"""

import asyncio
import struct
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from tenure.streams.kafka import clients
from tenure.streams.kafka.faults import translating_errors, with_timeout
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import LeadershipLost
from tenure.streams.topics import Topic

GROUP = "tenure.leader"
POLL_MS = 100

_STATUS = struct.Struct(">?q")  # whether a member is the leader, and the last term that it saw


class LeaderAssignor:
    """Keeps the partition with the current leader, so that a new standby does not replace it."""

    name = "tenure-seat"  # All members of the group must agree on this, across releases too.

    def __init__(self, topic: str) -> None:
        self.is_leader = False
        self._topic = topic
        self._term = 0

    def metadata(self, topics: Any) -> ConsumerProtocolMemberMetadata:
        status = _STATUS.pack(self.is_leader, self._term)
        return ConsumerProtocolMemberMetadata(0, [self._topic], status)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        statuses = {member: _STATUS.unpack(each.user_data) for member, each in members.items()}
        winner = max(statuses, key=statuses.__getitem__)  # A stale leader has an older term.
        term = 1 + max(term for _, term in statuses.values())
        return {
            member: ConsumerProtocolMemberAssignment(
                0,
                [(self._topic, [0])] if member == winner else [],
                _STATUS.pack(member == winner, term),
            )
            for member in members
        }

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self.is_leader, self._term = _STATUS.unpack(assignment.user_data)


@asynccontextmanager
async def elected(settings: KafkaSettings) -> AsyncIterator[None]:
    """Enter once this process is elected. If it is replaced, the block raises `LeadershipLost`."""
    assignor = LeaderAssignor(settings.name(Topic.JOURNAL))
    consumer = clients.group_member(settings, GROUP, partition_assignment_strategy=[assignor])
    try:
        async with with_timeout(settings, "join the election"):
            await consumer.start()
        consumer.subscribe([settings.name(Topic.JOURNAL)])
        await _poll_group(settings, consumer, assignor, until_leader=True)
        async with _interrupted_by(_poll_group(settings, consumer, assignor, until_leader=False)):
            yield
    finally:
        await clients.discard(consumer)


async def _poll_group(
    settings: KafkaSettings,
    consumer: AIOKafkaConsumer,
    assignor: LeaderAssignor,
    until_leader: bool,
) -> None:
    with translating_errors(settings, "join the election"):
        while assignor.is_leader != until_leader:
            consumer.pause(*consumer.assignment())
            await consumer.getmany(timeout_ms=POLL_MS)  # It raises the group's errors.


@asynccontextmanager
async def _interrupted_by(until_lost: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """A timeout with no deadline is asyncio's way to interrupt a block from another task."""
    watcher = asyncio.create_task(until_lost)
    inside = True
    try:
        async with asyncio.timeout(None) as timeout:
            watcher.add_done_callback(lambda _: timeout.reschedule(0) if inside else None)
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
        watcher.result()
        raise LeadershipLost("another decision service has been elected") from None
    finally:
        inside = False
        watcher.cancel()
