"""Elects a leader: the member of a consumer group that is given the journal's one partition.

This only says who should try. A frozen leader wakes believing that it leads, and it is the
writer's fence that stops it.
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
LOOK_EVERY_MS = 100

_CLAIM = struct.Struct(">?q")  # whether the member has the seat, and the last term that it saw


class LeaderAssignor:
    """The group's assignor. It leaves the seat where it is, so a new follower deposes nobody."""

    name = "tenure-seat"

    def __init__(self, topic: str) -> None:
        self.seated = False
        self._topic = topic
        self._term = 0

    def metadata(self, topics: Any) -> ConsumerProtocolMemberMetadata:
        claim = _CLAIM.pack(self.seated, self._term)
        return ConsumerProtocolMemberMetadata(0, [self._topic], claim)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        claims = {member: _CLAIM.unpack(each.user_data) for member, each in members.items()}
        winner = max(claims, key=claims.__getitem__)  # A woken leader's term is an old one.
        term = 1 + max(term for _, term in claims.values())
        return {
            member: ConsumerProtocolMemberAssignment(
                0,
                [(self._topic, [0])] if member == winner else [],
                _CLAIM.pack(member == winner, term),
            )
            for member in members
        }

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self.seated, self._term = _CLAIM.unpack(assignment.user_data)


@asynccontextmanager
async def elected(settings: KafkaSettings) -> AsyncIterator[None]:
    """Enter once this process has the seat. When it loses the seat, the block raises Deposed."""
    ballot = LeaderAssignor(settings.name(Topic.JOURNAL))
    consumer = clients.group_member(settings, GROUP, partition_assignment_strategy=[ballot])
    try:
        async with with_timeout(settings, "stand for election"):
            await consumer.start()
        consumer.subscribe([settings.name(Topic.JOURNAL)])
        await _attend(settings, consumer, ballot, until_seated=True)
        async with _interrupted_by(_attend(settings, consumer, ballot, until_seated=False)):
            yield
    finally:
        await clients.discard(consumer)


async def _attend(
    settings: KafkaSettings, consumer: AIOKafkaConsumer, ballot: LeaderAssignor, until_seated: bool
) -> None:
    with translating_errors(settings, "stand for election"):
        while ballot.seated != until_seated:
            consumer.pause(*consumer.assignment())
            await consumer.getmany(timeout_ms=LOOK_EVERY_MS)  # It raises the group's errors.


@asynccontextmanager
async def _interrupted_by(loss: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """A time-out with no deadline is asyncio's way to interrupt a block from another task."""
    watcher = asyncio.create_task(loss)
    inside = True
    try:
        async with asyncio.timeout(None) as term:
            watcher.add_done_callback(lambda _: term.reschedule(0) if inside else None)
            yield
    except TimeoutError:
        if not term.expired():
            raise
        watcher.result()
        raise LeadershipLost("another decision service has been elected") from None
    finally:
        inside = False
        watcher.cancel()
