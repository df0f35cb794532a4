"""What Tenure makes of topics that others have made, written to or damaged."""

import dataclasses
import json
import random

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete

from tenure.schemas.avro.codec import DECISIONS
from tenure.schemas.causes import Text
from tenure.schemas.decision_json import from_json
from tenure.schemas.decisions import Drain, Published
from tenure.schemas.errors import BadInput, TenureError
from tenure.services.decision.service import DecisionService
from tenure.streams.kafka import provision
from tenure.streams.kafka import settings as kafka_settings
from tenure.streams.kafka.broker import TopicLayout, any_broker
from tenure.streams.kafka.clients import partition
from tenure.streams.kafka.provision import TOPICS, config_for, find_faults
from tenure.streams.kafka.writer import fenced_writer
from tenure.streams.log import LeadershipLost, LogUnavailable, Message
from tenure.streams.topics import DECISIONS_JSON, Topic
from tests.support.storage.records import read_all, take, values_in
from tests.support.waiting import until

PUBLISHED = Published(3, 0, 1500, Drain("h-1", Text("a fan is loud")))
DECISION = Message(Topic.DECISIONS, DECISIONS.encode(PUBLISHED))


@pytest.fixture
async def admin(kafka):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    await admin.start()
    yield admin
    await admin.close()


@pytest.fixture
async def log(kafka, open_kafka):
    return await open_kafka(kafka)


async def exists(kafka, *names):
    async with any_broker(kafka) as broker:
        return bool(await broker.layouts(names))


async def delete(admin, kafka, topics):
    names = [kafka.name(topic) for topic in topics]
    await admin.delete_topics(names)

    async def gone():
        return not await exists(kafka, *names)

    await until(gone, "the topics to be deleted")


@pytest.mark.parametrize(
    ("partitions", "change", "complaint"),
    [
        (2, {}, "has 2 partitions"),
        (1, {"retention.ms": "604800000"}, "set retention.ms=-1"),
        (1, {"retention.bytes": "1000000"}, "set retention.bytes=-1"),
        (1, {"cleanup.policy": "compact,delete"}, "set cleanup.policy=delete"),
        (1, {"unclean.leader.election.enable": "true"}, "election.enable=false"),
        (1, {"flush.messages": "1000", "min.insync.replicas": "2"}, "not yet on disk"),
        (1, {"max.message.bytes": "1048588"}, "cannot hold a large step"),
    ],
)
async def test_a_topic_that_could_lose_history_is_refused(
    kafka, admin, open_kafka, partitions, change, complaint
):
    name, config = kafka.name(Topic.JOURNAL), config_for(Topic.JOURNAL, 1) | change
    await admin.create_topics([NewTopic(name, partitions, 1, topic_configs=config)])
    with pytest.raises(TenureError, match=f"{name} .*{complaint}"):
        await open_kafka(kafka)


def test_three_replicas_need_no_sync_only_while_two_must_have_each_record():
    config = config_for(Topic.JOBS, 3) | {"flush.messages": str(2**63 - 1)}
    assert not list(find_faults(Topic.JOBS, TopicLayout("id", 1, 3), config))
    assert list(
        find_faults(Topic.JOBS, TopicLayout("id", 1, 3), config | {"min.insync.replicas": "1"})
    )


@pytest.mark.parametrize(
    ("replicas", "caching", "is_safe"), [(1, "false", True), (1, "true", False), (3, "true", True)]
)
def test_a_topic_is_judged_by_the_settings_that_redpanda_lists(replicas, caching, is_safe):
    config = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
    config |= {"max.message.bytes": "1048576", "write.caching": caching}
    assert any(find_faults(Topic.JOBS, TopicLayout("id", 1, replicas), config)) != is_safe


@pytest.fixture
def refusing(monkeypatch):
    """Makes the broker refuse any new topic that has one of these settings, whatever its value."""

    def refuse(*names):
        def spoiled(*layout, topic_configs):
            invalid = {name: "refused" for name in names if name in topic_configs}
            return NewTopic(*layout, topic_configs=topic_configs | invalid)

        monkeypatch.setattr(provision, "NewTopic", spoiled)

    return refuse


async def test_topics_are_made_without_the_settings_that_a_managed_broker_refuses(
    kafka, open_kafka, refusing
):
    refusing("unclean.leader.election.enable", "segment.ms")
    log = await open_kafka(kafka)
    await log.append(Topic.USAGE, [b"alive"])
    assert await values_in(log, Topic.USAGE) == [b"alive"]


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("retention.ms", "will not make .*retention.ms"), ("flush.messages", "not yet on disk")],
)
async def test_no_safety_is_given_up_to_a_broker_that_refuses_it(
    kafka, open_kafka, refusing, setting, complaint
):
    refusing(setting)
    with pytest.raises(TenureError, match=complaint):
        await open_kafka(dataclasses.replace(kafka, replicas=1))


async def test_off_loopback_a_broker_with_no_tls_must_be_allowed_explicitly(
    kafka, open_kafka, monkeypatch
):
    monkeypatch.setattr(provision, "is_loopback", lambda host: False)
    with pytest.raises(TenureError, match=r"sends its clients to .*TENURE_KAFKA_TLS=0"):
        await open_kafka(dataclasses.replace(kafka))
    monkeypatch.setattr(kafka_settings, "is_loopback", lambda host: False)
    with pytest.raises(LogUnavailable, match=r"no TLS.*TENURE_KAFKA_TLS=0"):
        await open_kafka(dataclasses.replace(kafka))
    await open_kafka(dataclasses.replace(kafka, tls=False))


async def test_a_step_and_a_decision_that_are_larger_than_their_topics_take_are_read_whole(
    kafka, admin, open_kafka
):
    for topic in (Topic.DECISIONS, DECISIONS_JSON):
        config = config_for(topic, 1) | {"max.message.bytes": "1048588"}  # Kafka's default
        await admin.create_topics([NewTopic(kafka.name(topic), 1, 1, topic_configs=config)])
    log = await open_kafka(kafka)
    step = Message(Topic.JOURNAL, random.randbytes(20_000_000), b"its hash")
    large = DECISIONS.encode(Published(3, 0, 1500, Drain("h-1", Text("loud " * 600_000))))
    async with fenced_writer(kafka) as writer:
        offset, *_ = await writer.commit([step, Message(Topic.DECISIONS, large), DECISION])
        await writer.commit([Message(Topic.JOURNAL, b"next")])

    first, second = await take(log.follow({Topic.JOURNAL: offset}), 2)
    assert (first.offset, first.key) == (offset, step.key) and first.value == step.value
    assert await take(log.follow({Topic.JOURNAL: offset + 1}), 1) == [second]
    assert await values_in(log, Topic.DECISIONS) == [large, DECISION.value]


async def test_more_replicas_than_brokers_is_explained(kafka, open_kafka):
    with pytest.raises(TenureError, match="Start more brokers"):
        await open_kafka(dataclasses.replace(kafka, replicas=9))


async def test_topics_that_were_made_again_are_another_log(kafka, admin, log, open_kafka):
    await log.append(Topic.JOBS, [b"old"])
    await delete(admin, kafka, TOPICS)
    assert (await open_kafka(kafka)).id != log.id


async def test_a_deleted_journal_is_not_made_again_beside_old_events(kafka, admin, log, open_kafka):
    await log.append(Topic.JOBS, [b"a job that has run"])
    await delete(admin, kafka, [Topic.JOURNAL])
    with pytest.raises(TenureError, match=r"tenure\.journal is gone .*tenure\.jobs still has"):
        await open_kafka(kafka)


async def test_nothing_is_decided_on_a_journal_that_someone_made_again(
    kafka, admin, log, open_kafka
):
    await log.append(Topic.JOBS, [b"a job that has run"])
    async with log.lead() as writer:
        await writer.commit([Message(Topic.JOURNAL, b"its step"), DECISION])
    await values_in(log, Topic.JOURNAL)  # The commit's markers are written.
    await delete(admin, kafka, [Topic.JOURNAL])
    name, config = kafka.name(Topic.JOURNAL), config_for(Topic.JOURNAL, 1)
    await admin.create_topics([NewTopic(name, 1, 1, topic_configs=config)])
    await until(lambda: exists(kafka, name), "the topic to be made")

    log = await open_kafka(kafka)
    for _ in range(2):  # The first attempt leaves its barrier.
        with pytest.raises(TenureError, match="deleted and made again"):
            await DecisionService(log).run()
    assert await values_in(log, Topic.DECISIONS) == [DECISION.value]


async def test_deleted_history_is_an_error_and_old_heartbeats_are_not(kafka, admin, log):
    for topic in (Topic.JOBS, Topic.USAGE):
        await log.append(topic, [b"deleted", b"kept"])
        await admin.delete_records({partition(kafka, topic): RecordsToDelete(1)})

    with pytest.raises(BadInput, match=r"tenure\.jobs has no offset 0"):
        await take(log.follow({Topic.JOBS: 0}), 1)
    assert await values_in(log, Topic.USAGE) == [b"kept"]


@pytest.mark.parametrize("compression", [None, "gzip", "snappy", "lz4", "zstd"])
async def test_null_and_compressed_records_of_another_producer_are_read(kafka, log, compression):
    sent = [(None, b"key"), (b"value" * 1000, None), (b"last", b"key")]
    stranger = AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, compression_type=compression)
    async with stranger:
        for value, key in sent:
            await stranger.send_and_wait(kafka.name(Topic.JOBS), value, key, headers=[("a", None)])

    records = await take(log.follow({Topic.JOBS: 0}), 3)
    assert [(r.value, r.key) for r in records] == [(v or b"", k or b"") for v, k in sent]


async def test_appends_go_on_after_one_that_was_too_large(log):
    with pytest.raises(BadInput, match="larger than Kafka takes"):
        await log.append(Topic.JOBS, [bytes(2_000_000)])
    await log.append(Topic.JOBS, [b"small"])
    assert await values_in(log, Topic.JOBS) == [b"small"]


async def test_nothing_shows_of_a_step_with_one_rejected_record(kafka, log):
    async with fenced_writer(kafka) as writer:
        with pytest.raises(BadInput):
            await writer.commit([DECISION, Message(Topic.JOBS, bytes(2_000_000))])
        with pytest.raises(LeadershipLost):
            await writer.commit([DECISION])
    async with fenced_writer(kafka):
        assert await read_all(log, Topic.DECISIONS) == []


async def test_a_leader_that_has_not_heard_of_the_election_cannot_write(kafka, log):
    async with fenced_writer(kafka) as frozen:
        await frozen.commit([Message(Topic.JOURNAL, b"before")])
        async with log.lead() as elected:
            with pytest.raises(LeadershipLost):
                await frozen.commit([Message(Topic.JOURNAL, b"late"), DECISION])
            await elected.commit([Message(Topic.JOURNAL, b"after")])
    assert await values_in(log, Topic.JOURNAL) == [b"before", b"after"]
    assert await read_all(log, Topic.DECISIONS) == []


async def test_each_decision_has_a_json_copy(kafka, log):
    async with log.lead() as writer:
        assert len(await writer.commit([Message(Topic.JOURNAL, b"step"), DECISION])) == 2
    async with AIOKafkaConsumer(
        kafka.name(DECISIONS_JSON),
        bootstrap_servers=kafka.bootstrap,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
    ) as consumer:
        assert from_json(json.loads((await consumer.getone()).value)) == PUBLISHED
