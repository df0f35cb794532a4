"""Faust on a real broker keeps PostgreSQL exactly as the plain processor would."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
from sqlalchemy import select

from tenure.projections.processors.faust_app import FaustProcessor
from tenure.projections.processors.journal import rebuild
from tenure.projections.sql import tables
from tenure.projections.sql.changes import clear_projections
from tenure.projections.sql.position import read_position
from tenure.schemas.errors import BadInput
from tenure.schemas.units import DAY
from tenure.streams.journal import BrokenJournal, messages_of
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.kafka.writer import fenced_writer
from tenure.streams.log import Message
from tenure.streams.topics import Topic
from tests.support.policy.random_lab import RandomLab
from tests.support.storage.journals import rechained
from tests.support.storage.records import members
from tests.support.waiting import until


@pytest.fixture
async def log(kafka):
    log = await KafkaLog.open(kafka)
    yield log
    await log.close()


@pytest.fixture
async def database(postgres, open_database):
    return await open_database(postgres)


@pytest.fixture
def steps():
    lab = RandomLab(seed=5)
    made = list(lab.steps(10))
    while not lab.cluster.live:
        made += lab.steps(lab.number + 1)
    lab.now += DAY  # One table gets its rows from the jobs that are live at midnight.
    return rechained([*made, *lab.steps(60)])


@asynccontextmanager
async def processing(kafka, log, database):
    """Inside the block Faust has the journal, so it is what delivers new steps."""
    task = asyncio.create_task(FaustProcessor(kafka, log, database).run())
    try:
        await until(lambda: members(kafka, "tenure.processor"), "Faust to start")
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError, BrokenJournal):
            await task


async def commit(kafka, steps):
    async with fenced_writer(kafka) as writer:
        for step in steps:
            await writer.commit(messages_of(step))


async def reach(database, step):
    async def reached():
        return (await read_position(database)).step == step.number

    await until(reached, f"SQL to hold step {step.number}")


async def assert_equal_to_a_rebuild(log, database):
    async def rows():
        queries = [select(table).order_by(*table.primary_key) for table in tables.PROJECTIONS]
        return [await database.read(query) for query in queries]

    kept = await rows()
    empty = [table for table, found in zip(tables.PROJECTIONS, kept, strict=True) if not found]
    assert set(empty) <= {tables.late_output, tables.prices}  # This lab has neither.
    await rebuild(log, database)
    assert await rows() == kept


async def test_each_step_counts_once_through_a_restart_and_an_aborted_step(
    kafka, log, database, steps
):
    await commit(kafka, steps[:10])
    async with processing(kafka, log, database):
        await commit(kafka, steps[10:20])
        await reach(database, steps[19])
    await commit(kafka, steps[20:30])

    async with processing(kafka, log, database):
        async with fenced_writer(kafka) as writer:
            aborted = [Message(Topic.JOURNAL, b"never committed"), *messages_of(steps[30])]
            with pytest.raises(BadInput):
                await writer.commit([*aborted, Message(Topic.JOBS, bytes(2_000_000))])
        await commit(kafka, steps[30:])
        await reach(database, steps[-1])
    await assert_equal_to_a_rebuild(log, database)


async def test_a_database_that_goes_back_in_time_is_caught_up(kafka, log, database, steps):
    async with processing(kafka, log, database):
        await commit(kafka, steps[:40])
        await reach(database, steps[39])
        async with database.write("projections") as transaction:
            await clear_projections(transaction, "", 0)
        await commit(kafka, steps[40:])
        await reach(database, steps[-1])
    await assert_equal_to_a_rebuild(log, database)


async def test_a_damaged_step_stops_the_processor_and_is_not_skipped(kafka, log, database, steps):
    async with processing(kafka, log, database) as task:
        await commit(kafka, steps[:5])
        await reach(database, steps[4])
        await log.append(Topic.JOURNAL, [b"damage"])
        with pytest.raises(BrokenJournal, match="step 6"):
            await task
