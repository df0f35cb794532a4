"""What every back end promises."""

import asyncio
import dataclasses
import random
from contextlib import AsyncExitStack, aclosing

import pytest

from tenure.schemas.avro.codec import DECISIONS
from tenure.schemas.causes import Text
from tenure.schemas.decisions import Drain, Published
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.log import LeadershipLost, Message, Record
from tenure.streams.topics import Topic
from tests.support.storage.records import read_all, take, values_in

DECISION = DECISIONS.encode(Published(1, 0, 0, Drain("h-1", Text("a fan is loud"))))


@pytest.fixture(params=["embedded", "kafka"])
def opener(request, tmp_path):
    if request.param == "embedded":
        return lambda name: EmbeddedLog.open(tmp_path / name)
    kafka = request.getfixturevalue("kafka")
    return lambda name: KafkaLog.open(dataclasses.replace(kafka, prefix=kafka.prefix + name))


@pytest.fixture
async def open_log(opener):
    async with AsyncExitStack() as stack:

        async def open_one(name="one."):
            log = await opener(name)
            stack.push_async_callback(log.close)
            return log

        yield open_one


@pytest.fixture
async def log(open_log):
    return await open_log()


async def test_a_new_log_is_empty(log):
    for topic in Topic:
        assert await log.end(topic) == 0
        assert await read_all(log, topic) == []
    assert await log.append(Topic.JOBS, []) == []


async def test_records_come_back_in_order_at_their_offsets(log):
    values = [b"a", b"", b"\x00\xff", *[b"%d" % number for number in range(1500)]]
    offsets = await log.append(Topic.JOBS, values)

    assert offsets == sorted(set(offsets))
    stored = [Record(Topic.JOBS, *pair) for pair in zip(offsets, values, strict=True)]
    assert await read_all(log, Topic.JOBS) == stored
    assert await read_all(log, Topic.JOBS, offsets[700]) == stored[700:]
    assert await read_all(log, Topic.JOBS, offsets[-1] + 1000) == []
    assert await read_all(log, Topic.HOSTS) == []


async def test_concurrent_appends_each_get_their_own_offsets(log):
    calls = [[b"%d.%d" % (call, part) for part in range(3)] for call in range(200)]
    answers = await asyncio.gather(*[log.append(Topic.JOBS, values) for values in calls])

    stored = {record.offset: record.value for record in await read_all(log, Topic.JOBS)}
    assert len(stored) == 600
    assert [[stored[offset] for offset in sorted(offsets)] for offsets in answers] == calls


async def test_a_follower_gets_what_was_there_and_what_comes(log, open_log):
    await log.append(Topic.JOBS, [b"skipped"])
    start = {Topic.JOBS: await log.end(Topic.JOBS), Topic.HOSTS: 0}
    await log.append(Topic.JOBS, [b"before"])
    async with aclosing(log.follow(start)) as batches:
        assert [record.value for record in await anext(batches)] == [b"before"]
        waiting = asyncio.ensure_future(take(batches, 2))
        await log.append(Topic.ADMIN, [b"unfollowed"])
        await log.append(Topic.HOSTS, [b"from here"])
        await (await open_log()).append(Topic.JOBS, [b"from afar"])
        assert {(record.topic, record.value) for record in await waiting} == {
            (Topic.HOSTS, b"from here"),
            (Topic.JOBS, b"from afar"),
        }


async def test_a_follower_of_a_long_backlog_misses_and_repeats_nothing(log):
    values = [b"%d" % number for number in range(1700)]
    for topic in (Topic.JOBS, Topic.HOSTS):
        await log.append(topic, values)
    records = await take(log.follow({Topic.JOBS: 0, Topic.HOSTS: 0}), 2 * len(values))
    for topic in (Topic.JOBS, Topic.HOSTS):
        assert [record.value for record in records if record.topic is topic] == values


async def test_a_follower_that_falls_behind_two_writers_misses_and_repeats_nothing(log, open_log):
    other, values = await open_log(), [b"%d" % number for number in range(1400)]
    async with aclosing(log.follow({Topic.JOBS: 0})) as batches:
        await log.append(Topic.JOBS, values[:1])
        records = await anext(batches)
        for writer, part in ((log, values[1:700]), (other, values[700:710]), (log, values[710:])):
            await writer.append(Topic.JOBS, part)
        records += await take(batches, len(values) - 1)
    assert [record.value for record in records] == values


async def test_a_fenced_commit_fails_alone(log):
    async with log.lead() as first:
        pass
    async with log.lead():
        late, offsets = await asyncio.gather(
            first.commit([Message(Topic.JOURNAL, b"late")]),
            log.append(Topic.JOBS, [b"kept"]),
            return_exceptions=True,
        )
    assert isinstance(late, LeadershipLost) and offsets == [0]
    assert await values_in(log, Topic.JOURNAL) == []


async def test_a_cancelled_follower_leaves_no_task(log):
    await log.append(Topic.JOBS, [b"one"])
    before = asyncio.all_tasks()
    batches = log.follow({Topic.JOBS: 0})
    await anext(batches)
    waiting = asyncio.ensure_future(anext(batches))
    await asyncio.sleep(0)
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    assert asyncio.all_tasks() <= before


async def test_a_read_sees_each_commit_that_came_before_it(log):
    async with log.lead() as writer:
        for number in range(15):
            step = Message(Topic.JOURNAL, b"%d" % number, b"key")
            offsets = await writer.commit([step, Message(Topic.DECISIONS, DECISION)])
            assert await read_all(log, Topic.JOURNAL, offsets[0]) == [
                Record(Topic.JOURNAL, offsets[0], step.value, b"key")
            ]
            assert await values_in(log, Topic.DECISIONS, offsets[1]) == [DECISION]
            assert await read_all(log, Topic.JOURNAL, offsets[0] + 1) == []


async def test_a_step_may_take_several_megabytes(log):
    large = random.Random(1).randbytes(4_000_000)
    async with log.lead() as writer:
        await writer.commit([Message(Topic.JOURNAL, large)])
    assert await values_in(log, Topic.JOURNAL) == [large]


async def test_one_leads_at_a_time_and_the_next_fences_it(log):
    async def lead_next():
        async with log.lead() as writer:
            await writer.commit([Message(Topic.JOURNAL, b"second")])

    async with log.lead() as first:
        waiting = asyncio.create_task(lead_next())
        for _ in range(20):
            await first.commit([Message(Topic.JOURNAL, b"first")])
        assert not waiting.done()
    await waiting

    with pytest.raises(LeadershipLost):
        await first.commit([Message(Topic.JOURNAL, b"late")])
    assert await values_in(log, Topic.JOURNAL) == [b"first"] * 20 + [b"second"]


async def test_an_error_in_the_leaders_block_passes_through_and_lets_another_lead(log):
    with pytest.raises(TimeoutError, match="its own"):
        async with log.lead():
            raise TimeoutError("its own")
    async with log.lead() as writer:
        await writer.commit([Message(Topic.JOURNAL, b"again")])


async def test_the_id_and_the_records_belong_to_one_log(log, open_log):
    await log.append(Topic.JOBS, [b"kept"])
    again, other = await open_log(), await open_log("other.")
    assert again.id == log.id != other.id
    assert await values_in(again, Topic.JOBS) == [b"kept"]
    assert await values_in(other, Topic.JOBS) == []


async def test_services_that_start_together_open_the_same_log(open_log):
    logs = await asyncio.gather(*[open_log() for _ in range(4)])
    assert len({log.id for log in logs}) == 1
