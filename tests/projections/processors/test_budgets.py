"""The topic of budgets on a real broker, as a consumer that knows nothing of Tenure reads it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from msgspec.structs import replace

from tenure.projections.processors import budgets
from tenure.projections.processors.faust_app import FaustProcessor
from tenure.projections.processors.journal import Processor, rebuild
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.config.cluster import Policy
from tenure.schemas.hosts import HostSpec
from tenure.schemas.times import wall_clock
from tenure.schemas.units import HOUR, MINUTE
from tenure.streams.kafka.broker import any_broker
from tenure.streams.kafka.compacted import CompactedTopic
from tenure.streams.kafka.log import KafkaLog
from tests.support.api import stop
from tests.support.storage.records import members
from tests.support.storage.script import CONFIG, Script, exits, submit
from tests.support.waiting import until

TOPIC = "tenure.budgets"
MOVE = e.BudgetChanged(BudgetChange(Verb.MOVE, "a", to="c"), "admin")


@pytest.fixture
async def log(kafka):
    log = await KafkaLog.open(kafka)
    yield log
    await log.close()


@pytest.fixture
async def database(open_database, tmp_path):
    return await open_database(tmp_path / "tenure.db")


@pytest.fixture
def script(log):
    """It began an hour ago."""
    return Script(log, zero=wall_clock() - HOUR)


async def records_in(kafka):
    partition, records = TopicPartition(kafka.name(TOPIC), 0), []
    async with AIOKafkaConsumer(bootstrap_servers=kafka.bootstrap) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        end = (await consumer.end_offsets([partition]))[partition]
        while len(records) < end:
            records.append(await consumer.getone())
    return [(each.key.decode(), each.value and json.loads(each.value)) for each in records]


async def table_in(kafka):
    return {key: value for key, value in dict(await records_in(kafka)).items() if value}


async def table_when(kafka, condition):
    async def matching():
        table = await table_in(kafka)
        return table if table and condition(table) else None

    return await until(matching, "the topic to have these budgets")


async def policy_of(kafka):
    async with any_broker(kafka) as broker:
        configs = await broker.configs([kafka.name(TOPIC)])
    return configs[kafka.name(TOPIC)]["cleanup.policy"]


@asynccontextmanager
async def processing(kafka, log, database):
    task = asyncio.create_task(FaustProcessor(kafka, log, database).run())
    try:
        yield task
    finally:
        await stop(task)


@asynccontextmanager
async def publishing(kafka, log, database):
    """A publisher that the test drives, and its processor."""
    processor, topic = Processor(log, database), CompactedTopic(kafka, TOPIC)
    try:
        yield budgets.BudgetPublisher(processor, topic), processor
    finally:
        await topic.close()


async def test_the_topic_follows_the_journal_and_drops_a_budget_that_is_gone(
    kafka, log, either_database, script
):
    script.at(0, submit(4), e.HostJoined(HostSpec("c", 0, 16, pool="cpus")))
    await script.commit()
    async with processing(kafka, log, either_database):
        table = await table_when(kafka, lambda table: len(table) == 4)
        assert table["default:a"] == {
            "pool": "default",
            "budget": "a",
            "unit": "gpu",
            "share": 0.25,
            "gpus_held": 4,
            "used_gpu_seconds": pytest.approx(
                4 * (table["default:a"]["time"] - script.time(0) / 1e3)
            ),
            "due_gpu_seconds": pytest.approx(table["default:a"]["used_gpu_seconds"] / 2),
            "standing": pytest.approx(2),
            "step": 2,
            "time": pytest.approx(wall_clock() / 1000, abs=120),
        }
        assert (table["cpus:b"]["unit"], table["cpus:b"]["share"]) == ("cpu", 0.75)

        script.at(0.5, exits(1), MOVE)
        await script.commit()
        table = await table_when(kafka, lambda table: "default:a" not in table)
    assert table.keys() == {"default:b", "default:c", "cpus:b", "cpus:c"}
    assert table["default:c"]["used_gpu_seconds"] == 2 * 3600
    assert ("default:a", None) in await records_in(kafka)
    assert await policy_of(kafka) == "compact"


async def test_values_stay_fresh_while_the_journal_is_quiet(kafka, log, database):
    config = replace(CONFIG, policy=Policy(window=10 * MINUTE))
    script = Script(log, config, zero=wall_clock() - MINUTE)
    script.at(0, submit(4))
    script.at(0.01, exits(1))
    await script.commit()
    async with processing(kafka, log, database):
        first = (await table_when(kafka, bool))["default:a"]
        later = await table_when(kafka, lambda table: table["default:a"]["time"] > first["time"])
    assert later["default:a"]["step"] == first["step"]
    assert 0 < later["default:a"]["standing"] < first["standing"]


async def test_between_refreshes_only_what_a_step_changed_is_sent(kafka, log, database, script):
    await script.commit()
    async with publishing(kafka, log, database) as (publisher, processor):
        await publisher.publish()
        await publisher.publish()
        script.at(0.5, submit(4))
        await script.commit()
        await processor.replica(catch_up=True)
        await publisher.publish()
    assert [key for key, _ in await records_in(kafka)] == ["default:a", "default:b", "default:a"]


async def test_a_start_repairs_what_a_crash_or_a_restore_left(kafka, log, database, script):
    script.at(0, submit(4))
    await script.commit()
    async with publishing(kafka, log, database) as (publisher, _):
        await publisher.publish()
    # SQL gets this step and the topic does not, as when a processor is killed between the two.
    script.at(0.5, MOVE)
    await script.commit()
    await rebuild(log, database)
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as of_a_later_time:
        for key in (b"default:b", b"default:undone"):
            await of_a_later_time.send_and_wait(kafka.name(TOPIC), b'{"step": 99}', key)

    async with processing(kafka, log, database):
        table = await table_when(kafka, lambda table: table.keys() == {"default:b", "default:c"})
    assert {each["step"] for each in table.values()} == {3}


async def test_a_standby_that_takes_over_publishes_nothing_old(kafka, log, database, script):
    await script.commit()
    async with publishing(kafka, log, database) as (publisher, _):
        await publisher.publish()
        publisher.stand_by()
        script.at(0.5, MOVE)
        await script.commit()
        await publisher.publish()
    assert {key: each["step"] for key, each in (await table_in(kafka)).items()} == {
        "default:b": 2,
        "default:c": 2,
    }


async def test_of_two_processors_one_publishes_and_the_other_takes_over(
    kafka, log, database, script
):
    await script.commit()
    async with processing(kafka, log, database):
        await table_when(kafka, bool)
        second = asyncio.create_task(FaustProcessor(kafka, log, database).run())
        await until(lambda: members(kafka, "tenure.processor"), "Faust to start")
    try:
        script.at(0.5, MOVE)
        await script.commit()
        await table_when(kafka, lambda table: table.keys() == {"default:b", "default:c"})
    finally:
        await stop(second)


async def test_a_cluster_that_lacks_the_topic_gets_it_when_a_service_starts(kafka, log):
    async def is_gone():
        async with any_broker(kafka) as broker:
            return not await broker.layouts([kafka.name(TOPIC)])

    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    await admin.start()
    await admin.delete_topics([kafka.name(TOPIC)])
    await admin.close()
    await until(is_gone, "the topic to be deleted")
    await (await KafkaLog.open(kafka)).close()
    assert await policy_of(kafka) == "compact"


async def test_a_topic_that_is_not_compacted_is_written_with_a_warning(kafka, database, caplog):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    await admin.start()
    await admin.create_topics([NewTopic(kafka.name(TOPIC), 1, 1)])
    await admin.close()
    log = await KafkaLog.open(kafka)
    try:
        await Script(log).commit()
        async with publishing(kafka, log, database) as (publisher, _):
            await publisher.publish()
    finally:
        await log.close()
    assert len(await table_in(kafka)) == 2 and "Set cleanup.policy=compact" in caplog.text
