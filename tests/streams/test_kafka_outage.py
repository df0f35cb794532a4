"""A broker that is frozen, killed and started again, under a log that stays open."""

import asyncio
import dataclasses
import threading

import pytest

from tenure.projections.processors.faust_app import FaustProcessor
from tenure.projections.sql.database import Database
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import LogUnavailable, Message
from tenure.streams.topics import Topic
from tests.support.servers import LocalKafka
from tests.support.storage.records import members, read_all, take, values_in
from tests.support.waiting import until


@pytest.fixture(scope="module")
def broker():
    with LocalKafka() as broker:
        yield broker


async def succeeds(call):
    """The broker may be cold and the machine busy, and these logs wait only a few seconds."""

    async def attempt():
        try:
            return [await call()]
        except LogUnavailable:
            return None

    return (await until(attempt, "Kafka to answer"))[0]


async def all_are_unavailable(*calls):
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, LogUnavailable), outcome
        assert "See that its brokers are up" in str(outcome)


def client_threads():
    """All but the event loop's own workers, which last as long as it does."""
    return {thread for thread in threading.enumerate() if not thread.name.startswith("asyncio")}


async def test_calls_fail_and_a_follower_waits(broker):
    hasty = KafkaSettings(broker.address, timeout_seconds=3)
    before = asyncio.all_tasks()
    log = await succeeds(lambda: KafkaLog.open(hasty))
    patient = await KafkaLog.open(dataclasses.replace(hasty, timeout_seconds=60))
    await patient.append(Topic.JOBS, [b"before"])
    await succeeds(lambda: log.append(Topic.HOSTS, [b"warm"]))
    following = asyncio.create_task(take(log.follow({Topic.JOBS: 0}), 2))

    broker.process().suspend()
    await all_are_unavailable(log.end(Topic.JOBS), KafkaLog.open(hasty))
    broker.kill()
    await all_are_unavailable(
        log.append(Topic.HOSTS, [b"abandoned"]),
        log.append(Topic.JOBS, [b"abandoned"]),
        log.end(Topic.JOBS),
        read_all(log, Topic.JOBS),
        log.lead().__aenter__(),
        KafkaLog.open(hasty),
    )

    await asyncio.to_thread(broker.start)
    await patient.append(Topic.JOBS, [b"after"])
    assert [record.value for record in await following] == [b"before", b"after"]
    await succeeds(lambda: log.append(Topic.HOSTS, [b"again"]))
    assert set(await values_in(patient, Topic.HOSTS)) == {b"warm", b"again"}
    await asyncio.gather(log.close(), patient.close())
    await until(lambda: asyncio.all_tasks() <= before, "the clients' tasks to end")


async def test_everything_can_be_stopped_while_kafka_is_down(broker, tmp_path):
    settings = KafkaSettings(broker.address, "stopping.", timeout_seconds=60)
    before, threads = asyncio.all_tasks(), client_threads()
    log, database = await KafkaLog.open(settings), await Database.open(str(tmp_path / "db"))
    processing = asyncio.create_task(FaustProcessor(settings, log, database).run())
    committing = asyncio.Event()

    async def lead():
        async with log.lead() as writer:
            await until(lambda: members(settings, "tenure.processor"), "Faust to start")
            broker.kill()
            committing.set()
            await writer.commit([Message(Topic.JOURNAL, b"never")])

    leading = asyncio.create_task(lead())
    await committing.wait()
    for task in (leading, processing):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    await asyncio.gather(log.close(), database.close())
    await until(lambda: asyncio.all_tasks() <= before, "the clients' tasks to end", 15)
    # SQLite's driver says that it has closed a moment before its thread ends.
    await until(lambda: client_threads() <= threads, "the clients' threads to end", 15)
