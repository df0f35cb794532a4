"""Each step reaches SQL exactly once, on both databases, whatever happens to the processor."""

import asyncio
import random
from collections import Counter

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from tenure.projections.processors import journal as processor
from tenure.projections.processors.journal import Processor, rebuild
from tenure.projections.replica import Replica
from tenure.projections.sql import tables
from tenure.projections.sql.changes import Changes
from tenure.projections.sql.database import DatabaseUnavailable
from tenure.projections.sql.history import History
from tenure.projections.sql.position import WrongDatabase, read_position
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.decision_json import from_json
from tenure.schemas.decisions import EndRun, Place
from tenure.schemas.http.people import TokenRequest
from tenure.streams.journal import is_barrier
from tenure.streams.topics import Topic
from tests.support.api import stop
from tests.support.policy.random_lab import random_steps
from tests.support.servers import LocalPostgres, query
from tests.support.storage.journals import commit_steps, rechained
from tests.support.storage.records import read_all
from tests.support.waiting import until

COUNT = 120


@pytest.fixture
def steps():
    return list(random_steps(seed=1, count=COUNT))


@pytest.fixture
async def log(open_log):
    return await open_log()


@pytest.fixture
def database(either_database):
    return either_database


@pytest.fixture
def assert_holds(log, database, open_database, tmp_path):
    """SQL has each decision of these steps once, and the rows that one pass over them gives."""

    async def check(steps):
        stored = await History(database).decisions_after(0, 0, None, 10**6)
        assert list(map(from_json, stored)) == [each for s in steps for each in s.published()]
        reference = await open_database(tmp_path / "reference.db")
        assert await rebuild(log, reference) == len(steps)
        assert await rows_of(database) == await rows_of(reference)

    return check


async def rows_of(database):
    every = (tables.position, *tables.PROJECTIONS)
    return {t.name: sorted(map(tuple, await database.read(select(t))), key=repr) for t in every}


async def records_in(log):
    return [each for each in await read_all(log, Topic.JOURNAL) if not is_barrier(each)]


async def test_the_tables_say_what_the_fold_says(log, database, steps):
    await commit_steps(log, steps)
    await Processor(log, database).handle([])
    await (replica := Replica(log.id)).catch_up(log)
    cluster, jobs, runs = replica.cluster, tables.jobs.c, tables.runs.c

    async def table(*columns):
        return {row[0]: tuple(row[1:]) for row in await database.read(select(*columns))}

    assert await table(jobs.id, jobs.state, jobs.runs, jobs.exit_code, jobs.ended) == {
        id: (job.state, job.runs, job.exit_code, job.ended) for id, job in cluster.jobs.items()
    }
    decided = Counter(type(each) for step in steps for each in step.decisions())
    ends = [row.end for row in await database.read(select(runs.end))]
    assert len(ends) == decided[Place] and len(ends) - ends.count(None) == decided[EndRun] > 0


async def test_records_may_be_repeated_or_skipped_and_processors_replaced(
    log, database, steps, assert_holds
):
    chance, working = random.Random(1), Processor(log, database)
    for end in range(6, COUNT + 1, 6):
        await commit_steps(log, steps[end - 6 : end])
        if chance.random() < 0.2:
            working = Processor(log, database)
        await working.handle((await records_in(log))[chance.randrange(max(0, end - 12), end) :])
        assert (await read_position(database)).step == end
    await assert_holds(steps)


async def test_several_processors_may_run_at_once(
    log, database, database_url, open_database, steps, assert_holds, monkeypatch
):
    monkeypatch.setattr(processor, "STEPS_PER_TRANSACTION", 7)
    databases = [database, await open_database(database_url), await open_database(database_url)]
    tasks = [asyncio.create_task(Processor(log, each).run()) for each in databases]
    for start in range(0, COUNT, 10):
        await commit_steps(log, steps[start : start + 10])

    async def level():
        return (await read_position(database)).step == COUNT

    await until(level, "SQL to reach the last step")
    for task in tasks:
        await stop(task)
    await assert_holds(steps)


async def test_a_write_that_fails_at_its_end_leaves_nothing_and_is_made_again(
    log, database, steps, assert_holds, monkeypatch
):
    await commit_steps(log, steps[:40])
    await (working := Processor(log, database)).handle([])
    before, write = await rows_of(database), Changes.write

    async def write_and_fail(*arguments):
        await write(*arguments)
        raise ConnectionResetError

    await commit_steps(log, steps[40:])
    records = await records_in(log)
    with monkeypatch.context() as patch, pytest.raises(DatabaseUnavailable):
        patch.setattr(Changes, "write", write_and_fail)
        await working.handle_once(records)
    assert await rows_of(database) == before
    await working.handle_once(records)
    await assert_holds(steps)


async def test_a_rebuild_mends_the_tables_and_leaves_the_store(log, database, steps, assert_holds):
    await commit_steps(log, steps)
    await Processor(log, database).handle([])
    token = await Tokens(database).create(TokenRequest("ada"))
    async with database.write("projections") as transaction:
        await transaction.execute(tables.jobs.update().values(state="spoiled"))
        await transaction.execute(tables.decisions.delete().where(tables.decisions.c.step == 9))
    assert await rebuild(log, database) == COUNT
    await assert_holds(steps)
    assert (await Tokens(database).find(token.secret)).user == "ada"


async def test_another_journal_never_writes_here(log, open_log, database, steps):
    await commit_steps(log, steps[:30])
    await Processor(log, database).handle([])
    before = await rows_of(database)
    idle = replace(steps[19], intakes=(), cycle=())
    journals = {
        "belongs to another cluster": list(random_steps(seed=2, count=40)),
        "the journal ends at 20": steps[:20],
        "differ at step 30": rechained([*steps[:20], *[idle] * 20]),
    }
    for number, (fault, journal) in enumerate(journals.items()):
        await commit_steps(other := await open_log(f"{number}.db"), journal)
        with pytest.raises(WrongDatabase, match=fault):
            await Processor(other, database).handle([])
        assert await rows_of(database) == before


async def test_a_rebuild_mends_a_damaged_page_of_postgresql(log, open_database, steps):
    await commit_steps(log, steps)
    with LocalPostgres() as server:
        await Processor(log, database := await open_database(server.address)).handle([])
        before = await rows_of(database)
        query(server.address, "CHECKPOINT")
        ((file,),) = query(server.address, "SELECT pg_relation_filepath('jobs')")
        server.kill()
        with (server.folder / file).open("r+b") as table:
            table.write(b"\xff" * 8192)
        await asyncio.to_thread(server.start)
        with pytest.raises(DatabaseUnavailable, match=r"damaged .* `tenure rebuild`"):
            await rows_of(database)
        await rebuild(log, database)
        assert await rows_of(database) == before
