"""The roll-ups count each sample once, and stay bounded, on both databases and under Faust."""

import asyncio
import random

import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from tenure.projections.accounting.utilization import UsageTotals, totals_of
from tenure.projections.processors.faust_app import FaustProcessor
from tenure.projections.processors.journal import Processor, rebuild
from tenure.projections.processors.usage import UsageProcessor
from tenure.projections.sql import tables
from tenure.projections.sql.store import usage
from tenure.projections.sql.store.backup import dump_store, restore_store
from tenure.projections.sql.store.usage import RollUps, UsageHistory
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.events import Heartbeat
from tenure.schemas.http.reports import LONGEST_PERIOD, Scope, UsageView
from tenure.schemas.units import DAY
from tenure.schemas.usage import LONGEST_SPAN, USAGE_DAYS_KEPT, RunUsage, UsageSampled
from tenure.streams import log_file
from tenure.streams.journal import messages_of
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.log import Record
from tenure.streams.topics import Topic
from tests.support.api import stop
from tests.support.policy.random_lab import random_steps
from tests.support.storage.journals import rechained
from tests.support.waiting import until

# Three GPUs for a second: one at 80%, one idle, and one unknown.
PART = RunUsage(1, 1, 1000, (80, 0, None), 1, gpu_memory_bytes=7, cpu_time=500, memory_bytes=9)


def sample(number, host="h-1", series="a", **changes):
    return UsageSampled(host, series, number, (replace(PART, **changes),))


def records(*events):
    values = (e if isinstance(e, bytes) else USAGE_EVENTS.encode(e) for e in events)
    return [Record(Topic.USAGE, offset, value) for offset, value in enumerate(values)]


async def append(log, *events):
    await log.append(Topic.USAGE, [record.value for record in records(*events)])


async def write_journal(log):
    async with log.lead() as writer:
        steps = rechained(random_steps(seed=5, count=20))
        await writer.commit([message for step in steps for message in messages_of(step)])


async def held(database):
    """The GPU-seconds of job 1, of all users, and of all budgets."""
    history = UsageHistory(database, now=0, days=1)
    views = [*await history.of_job(1), *await history.of_everyone()]
    tops = [view for view in views if "/" not in view.name]
    return tuple(sum(view.gpu_seconds for view in tops if view.scope is each) for each in Scope)


async def reach(database, gpu_seconds):
    async def reached():
        return min(await held(database)) >= gpu_seconds

    await until(reached, f"{gpu_seconds} GPU-seconds")
    assert await held(database) == (gpu_seconds,) * 3


@pytest.fixture
async def log(open_log):
    await write_journal(log := await open_log())
    return log


@pytest.fixture
async def database(log, either_database):
    await Processor(log, either_database).handle([])
    return either_database


async def test_rival_and_restarted_processors_count_repeated_samples_once(log, database):
    parts = [("h-1", "a"), ("h-1", "restarted"), ("h-2", "a")]
    sent = records(*(sample(n, *part) for n in (1, 2, 2, 1, 3, 5, 3) for part in parts))

    async def work(seed):
        chance, at = random.Random(seed), 0
        while at < len(sent):
            start, at = chance.randint(0, at), at + chance.randint(1, 6)
            await UsageProcessor(log, database).handle(sent[start:at])

    await asyncio.gather(work(1), work(2))
    assert await held(database) == (36, 36, 36)
    assert await UsageHistory(database, 0, 1).of_job(1) == [
        UsageView(Scope.JOB, "1", 36, 24, 0.4, 0.5, 7, 6, 9)
    ]


async def test_a_write_that_is_cut_off_counts_nothing(log, database, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(usage, "_add_to_owners", None)
        await UsageProcessor(log, database).handle(records(sample(1)))
    assert await held(database) == (0, 0, 0)
    await UsageProcessor(log, database).handle(records(sample(1)))
    assert await held(database) == (3, 3, 3)


async def test_garbage_is_skipped_and_no_sum_overflows(log, database):
    huge = replace(PART, job=2**53, span=LONGEST_SPAN, loads=(100,) * 256, cpu_time=None)
    garbage = [b"", b"junk", Heartbeat("h-1"), sample(9, span=-1), sample(9, loads=(101, 0))]
    garbage += [sample(9, host="\0"), sample(9, series="\0"), sample(9, job=2**62)]
    await UsageProcessor(log, database).handle(records(*garbage, sample(1)))
    assert await held(database) == (3, 3, 3)
    most = UsageTotals(load=2**63 - 2) + totals_of(huge)
    assert most.load == 2**63 - 1


async def test_a_sample_that_comes_before_its_job_finds_its_owner_later(log, either_database):
    await UsageProcessor(log, either_database).handle(records(sample(1)))
    assert await held(either_database) == (3, 0, 0)
    await Processor(log, either_database).handle([])
    await UsageProcessor(log, either_database).handle(records(Heartbeat("h-1")))
    assert await held(either_database) == (3, 3, 3)


async def test_a_rebuild_leaves_them_and_a_backup_carries_them(
    log, database, open_database, tmp_path
):
    await UsageProcessor(log, database).handle(records(sample(1)))
    await rebuild(log, database)
    restored = await open_database(tmp_path / "restored.db")
    await restore_store(restored, [record async for record in dump_store(database)])
    await UsageProcessor(log, restored).handle(records(sample(1)))
    assert await held(restored) == await held(database) == (3, 3, 3)


async def test_every_table_is_bounded(database, monkeypatch):
    async def sizes():
        counts = [select(func.count()).select_from(table) for table in tables.USAGE]
        return [(await database.read(count))[0][0] for count in counts]

    monkeypatch.setattr(usage, "JOBS_KEPT", 2)
    monkeypatch.setattr("tenure.projections.sql.history.IDS_PER_QUERY", 1)
    kept = RollUps(database)
    for day in (0, 1, 2, USAGE_DAYS_KEPT):
        both = [sample(1, series=str(day)), sample(2, series=str(day), job=1000 + day)]
        await kept.add(both, "log", day, day * DAY)
    await kept.expire(USAGE_DAYS_KEPT * DAY)
    assert await sizes() == [2, 6, 4, 1, 1, 1]
    users = await UsageHistory(
        database, USAGE_DAYS_KEPT * DAY, days=USAGE_DAYS_KEPT - 1
    ).of_everyone()
    assert users[-1].gpu_seconds == 6
    await kept.expire(2 * LONGEST_PERIOD)
    assert await sizes() == [0, 0, 0, 0, 0, 1]


async def test_the_embedded_topic_is_bounded_and_a_processor_reads_on_past_its_loss(
    log, open_database, tmp_path, monkeypatch
):
    monkeypatch.setattr(log_file, "FRESH_RECORDS", 5)
    database = await open_database(tmp_path / "tenure.db")
    for numbers, total in ((range(1, 3), 6), (range(3, 30), 21)):
        await append(log, *map(sample, numbers))
        processing = asyncio.create_task(Processor(log, database).run())
        await reach(database, total)
        await stop(processing)


async def test_faust_counts_each_sample_once_through_a_restart(kafka, postgres, open_database):
    log, database = await KafkaLog.open(kafka), await open_database(postgres)
    try:
        await write_journal(log)
        for first in (1, 3):
            await append(log, sample(1), b"junk", sample(first))
            processing = asyncio.create_task(FaustProcessor(kafka, log, database).run())
            try:
                await reach(database, 3 * first)
                await append(log, sample(first), Heartbeat("h-1"), sample(first + 1))
                await reach(database, 3 * first + 3)
            finally:
                await stop(processing)
            # As if the topic had been made again: the stored offset is none of its own.
            await RollUps(database).add([], log.id, 10**6, now=0)
    finally:
        await log.close()
