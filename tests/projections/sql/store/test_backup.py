"""A backup holds the store of one moment, and a restore keeps only what the journal knows."""

import pytest
from sqlalchemy import select

from tenure.projections.replica import Replica
from tenure.projections.sql import tables
from tenure.projections.sql.store.backup import dump_store, restore_store, trim_store
from tenure.projections.sql.store.shells import Shells
from tenure.projections.sql.store.tokens import Sessions, Tokens
from tenure.schemas.http.exec import ArchivePiece, SavedShell
from tenure.schemas.http.people import TokenRequest
from tenure.schemas.units import DAY
from tests.support.policy.random_lab import random_steps
from tests.support.storage.journals import commit_steps

BY_JOB = [table for table in tables.STORE if "job" in table.c]


async def save_shell(database, name, archive):
    await Shells(database).add_piece("ada", name, ArchivePiece(archive, 0, archive.encode()), 0)
    assert await Shells(database).save("ada", name, SavedShell(archive, 1, b"session"), 0)


@pytest.fixture
async def journal(open_log):
    """A log, and the cluster at its end."""
    await commit_steps(log := await open_log(), list(random_steps(1, 60)))
    await (replica := Replica(log.id)).catch_up(log)
    return log, replica.cluster


async def test_what_changes_during_a_dump_is_not_in_it(either_database, open_database, tmp_path):
    await save_shell(either_database, "work", "old")
    records = [await anext(dumping := dump_store(either_database))]
    await save_shell(either_database, "work", "new")
    records += [record async for record in dumping]
    await restore_store(restored := await open_database(tmp_path / "restored.db"), records)
    archive = (await Shells(restored).find("ada", "work")).archive
    assert (await Shells(restored).piece("ada", "work", archive, 0)).data == b"old"


async def test_rows_of_later_jobs_and_runs_go_and_the_others_stay(either_database, journal):
    log, cluster = journal
    job = next(job for job in cluster.live.values() if job.runs)
    known, later_run, later_job = (job.id, job.runs), (job.id, job.runs + 1), (10**6, 1)
    async with either_database.write("test") as transaction:
        for table in BY_JOB:
            kinds = {c.name: getattr(c.type, "impl", c.type) for c in table.c if not c.nullable}
            blank = {name: kind.python_type() for name, kind in kinds.items()}
            for id, run in (known, later_job, later_run)[: 3 if "run" in table.c else 2]:
                row = blank | {"job": id, "run": run, "number": run}
                await transaction.execute(table.insert().values({k: row[k] for k in blank}))
    await trim_store(either_database, log, Replica(log.id))
    for table in BY_JOB:
        (row,) = await either_database.read(select(table))
        assert (row.job, getattr(row, "run", job.runs)) == known


async def test_no_session_outlives_its_token_and_no_shell_its_files(either_database, journal):
    sessions, (log, _) = Sessions(either_database), journal
    token = await Tokens(either_database).create(TokenRequest("ada"))
    await sessions.add("kept", token.id, DAY)
    await sessions.add("of a later token", token.id + 1, DAY)
    for name in ("whole", "torn"):
        await save_shell(either_database, name, "a")
    async with either_database.write("test") as transaction:
        pieces = tables.shell_pieces
        await transaction.execute(pieces.update().where(pieces.c.name == "torn"), {"archive": "b"})
    await trim_store(either_database, log, Replica(log.id))
    assert [await sessions.find(each) for each in ("kept", "of a later token")] == [token.id, None]
    shells = await Shells(either_database).of_user("ada")
    assert [shell.name for shell in shells if shell.saved is not None] == ["whole"]
