"""The log in memory, with elections that can pick a second leader, fencing, and lost replies."""

import asyncio
from bisect import bisect_left
from contextlib import asynccontextmanager
from operator import attrgetter

from tenure.streams.log import LeadershipLost, LogUnavailable, Record
from tenure.streams.topics import Topic
from tests.faults import network

SESSION_SECONDS = 2.0  # A leader that is not heard from for this long is replaced.
_OFFSET = attrgetter("offset")


class Broker:
    def __init__(self, world):
        self.world = world
        self.topics = {topic: [] for topic in Topic}
        self.ends = dict.fromkeys(Topic, 0)
        self.on_commit = []
        self.epoch = 0
        self.leader = None  # the writer that was elected last, until its session expires
        self._readers = {topic: [] for topic in Topic}
        self._vacant = asyncio.Event()

    def store(self, topic, value, key=b""):
        offset = self.ends[topic]
        self.topics[topic].append(Record(topic, offset, value, key))
        self.ends[topic] += 1 + self.world.chance(0.2)  # Kafka's offsets have gaps.
        for reader in self._readers[topic]:
            if not reader.done():
                reader.set_result(None)
        self._readers[topic].clear()
        return offset

    def since(self, topic, offset):
        records = self.topics[topic]
        return records[bisect_left(records, offset, key=_OFFSET) :]

    def next_record(self, topics):
        reader = self.world.loop.create_future()
        for topic in topics:
            self._readers[topic].append(reader)
        return reader

    def fence(self):
        self.epoch += 1
        return self.epoch

    def is_fenced(self, epoch):
        return epoch != self.epoch

    def commit(self, epoch, messages):
        if self.is_fenced(epoch):
            self.world.note("commit fenced")
            return None
        offsets = [self.store(*message) for message in messages]
        for listener in self.on_commit:
            listener(self.topics[Topic.JOURNAL][-1])
        return offsets

    async def elect(self, writer):
        while self.leader is not None:
            self._vacant.clear()
            await self._vacant.wait()
        self.leader = writer
        self._check_session(writer)

    def expire_session(self, writer):
        """The writer is not told. It finds out only if its next commit is fenced."""
        if self.leader is writer:
            self.leader = None
            self._vacant.set()

    def _check_session(self, writer):
        if writer.incarnation.paused or self.world.now < writer.node.cut_until:
            self.expire_session(writer)
        elif self.leader is writer:
            self.world.loop.after(SESSION_SECONDS, self._check_session, writer)


class SimulatedWriter:
    def __init__(self, broker, node):
        self.node = node
        self.incarnation = node.incarnation
        self.epoch = None
        self._broker = broker

    async def commit(self, messages):
        try:
            offsets = await network.call(
                self.node,
                lambda: self._broker.commit(self.epoch, messages),
                LogUnavailable,
                repeats=False,
            )
        except LogUnavailable:
            self.node.world.note("commit in doubt", self.node.name)
            raise
        if offsets is None:
            raise LeadershipLost("another leader has fenced this one")
        return offsets


class SimulatedLog:
    """One node's connection to the broker."""

    id = "simulated"

    def __init__(self, broker, node):
        self._broker = broker
        self._node = node

    async def append(self, topic, values):
        return await self._call(lambda: [self._broker.store(topic, value) for value in values])

    async def end(self, topic):
        return await self._call(lambda: self._broker.ends[topic])

    async def read(self, topic, start=0):
        if records := await self._call(lambda: self._broker.since(topic, start)):
            yield records

    async def follow(self, start):
        broker, world, offsets = self._broker, self._node.world, dict(start)
        while True:
            records = [each for topic in offsets for each in broker.since(topic, offsets[topic])]
            if not records:
                await broker.next_record(offsets)
                continue
            if world.chance(world.noise):  # A batch may end anywhere, in mid-step too.
                del records[world.rng.randint(1, len(records)) :]
            await network.delivery_delay(self._node)
            if world.chance(world.noise / 8):
                world.note("reader dropped", self._node.name)
                raise LogUnavailable("the connection was lost")
            offsets.update((record.topic, record.offset + 1) for record in records)
            yield records

    @asynccontextmanager
    async def lead(self):
        writer = SimulatedWriter(self._broker, self._node)
        await self._broker.elect(writer)
        try:
            writer.epoch = await self._call(self._broker.fence)
            self._node.world.note("leader elected", self._node.name)
            yield writer
        finally:
            self._broker.expire_session(writer)

    def _call(self, effect):
        return network.call(self._node, effect, LogUnavailable)
