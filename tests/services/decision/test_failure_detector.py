"""Which silences become events: a host's own, and never the log's."""

import asyncio
import time
from contextlib import suppress

import pytest

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply
from tenure.schemas.avro.codec import HOST_EVENTS, USAGE_EVENTS
from tenure.schemas.causes import Text
from tenure.schemas.config.cluster import Config, Policy
from tenure.schemas.decisions import AddHost, Configure
from tenure.schemas.events import API_HEARTBEAT, Heartbeat, HostSilent
from tenure.schemas.hosts import HostSpec
from tenure.schemas.limits import MAX_EVENT_BYTES
from tenure.schemas.usage import UsageSampled
from tenure.services.decision import failure_detector
from tenure.services.decision.failure_detector import FailureDetector
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.log import LogUnavailable
from tenure.streams.topics import Topic
from tests.support.storage.records import values_in
from tests.support.waiting import until

LIMIT_SECONDS = 0.4


class SickLog(EmbeddedLog):
    """Has its fault until it is `well`. It counts the probes, each of which follows a silence."""

    well = False
    probes = 0

    async def append(self, topic, values):
        self.probes += topic is Topic.USAGE
        return await super().append(topic, values)


class Unwritable(SickLog):
    async def write(self, messages, fence=None):
        if not self.well and messages[0].topic is Topic.USAGE:
            raise LogUnavailable("its broker is down")
        return await super().write(messages, fence)


class Unreadable(SickLog):
    async def follow(self, start):
        await until(lambda: self.well)
        async for records in super().follow(start):
            yield records


@pytest.fixture
def watch(start):
    async def be_an_api(log):
        while True:
            with suppress(LogUnavailable):
                await EmbeddedLog.append(log, Topic.USAGE, [USAGE_EVENTS.encode(API_HEARTBEAT)])
            await asyncio.sleep(LIMIT_SECONDS / 10)

    def watch_hosts(log, *hosts, with_api=True):
        cluster, policy = Cluster(), Policy(host_lost_after=round(LIMIT_SECONDS * 1000))
        apply(cluster, Configure(Config(policy=policy), Text("")), 0)
        for host in hosts:
            apply(cluster, AddHost(HostSpec(host, 8, 8), Text("")), 0)
        listener = FailureDetector(log, cluster)
        start(listener.listen())
        start(listener.watch())
        if with_api:
            start(be_an_api(log))

    return watch_hosts


async def reports(log):
    return [HOST_EVENTS.decode(value) for value in await values_in(log, Topic.HOSTS)]


async def test_only_the_silent_host_is_reported_and_only_after_a_whole_limit(open_log, watch):
    class Beating(EmbeddedLog):
        """A heartbeat comes before each probe, however busy the machine."""

        async def append(self, topic, values):
            await super().append(Topic.USAGE, [USAGE_EVENTS.encode(Heartbeat("well"))])
            return await super().append(topic, values)

    log, began = await open_log(Beating), time.monotonic()
    watch(log, "well", "silent")
    assert set(await until(lambda: reports(log))) == {HostSilent("silent")}
    assert time.monotonic() - began > LIMIT_SECONDS


@pytest.mark.parametrize("fault", [Unwritable, Unreadable])
async def test_no_host_is_blamed_while_heartbeats_cannot_pass(open_log, watch, fault):
    log = await open_log(fault)
    watch(log, "h-1")
    await until(lambda: log.probes >= 8, "several silences")
    assert await reports(log) == []
    log.well = True
    assert HostSilent("h-1") in await until(lambda: reports(log))


async def test_no_host_is_blamed_while_no_api_takes_heartbeats(open_log, watch):
    log = await open_log(SickLog)
    watch(log, "h-1", with_api=False)
    await until(lambda: log.probes >= 20, "several limits' worth of probes")
    assert await reports(log) == []


async def test_records_that_are_no_heartbeats_get_one_line_with_the_reason(log, watch, caplog):
    watch(log, "h-1")

    async def reported():
        await log.append(Topic.USAGE, [b"garbage", b""])
        return await reports(log)

    await until(reported)
    (line,) = caplog.messages
    assert "tenure.usage offset" in line and "does not start with C3 01" in line


async def test_on_kafka_each_bad_heartbeat_has_its_reason(kafka, stack, start, caplog, monkeypatch):
    monkeypatch.setattr(failure_detector, "WARNING_GAP", 0)
    log = await KafkaLog.open(kafka)
    stack.push_async_callback(log.close)
    start(FailureDetector(log, Cluster()).listen())

    good = USAGE_EVENTS.encode(Heartbeat("h-1"))
    bad = {
        b"garbage": "does not start with C3 01",
        good[:2] + bytes(8) + good[10:]: "that this version knows",
        USAGE_EVENTS.encode(Heartbeat("h" * MAX_EVENT_BYTES)): "over the limit",
        USAGE_EVENTS.encode(UsageSampled("h-1", "a", 0, ())): "`number` is out of range",
    }

    async def listening():  # It hears only what comes after it has begun.
        await log.append(Topic.USAGE, [b""])
        return "is dropped" in caplog.text

    def said_of(offset):
        return "".join(line for line in caplog.messages if f"offset {offset} is dropped" in line)

    await until(listening)
    first, duplicate, *offsets = await log.append(Topic.USAGE, [good, good, *bad])
    await until(lambda: said_of(offsets[-1]), "the last reason")
    for offset, reason in zip(offsets, bad.values(), strict=True):
        assert reason in said_of(offset)
    assert not said_of(first) and not said_of(duplicate)
