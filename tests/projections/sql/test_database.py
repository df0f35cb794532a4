"""Opening a database of either kind: its migrations, its locks and its errors."""

import asyncio
import socket
import stat
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import BigInteger, Column, MetaData, inspect, select, text

from tenure.projections.sql import tables
from tenure.projections.sql.database import Database, DatabaseUnavailable
from tenure.projections.sql.position import Position, position_in, read_position
from tenure.schemas.errors import BadInput, TenureError


async def differences(database, metadata):
    def compare(connection):
        context = MigrationContext.configure(connection, opts={"compare_type": True})
        found = compare_metadata(context, metadata)
        for table in metadata.tables.values():  # Alembic does not compare primary keys.
            key = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            if key != [column.name for column in table.primary_key]:
                found.append(("primary_key", table.name, key))
        return found

    async with database.write("migrations") as transaction:
        return await transaction.run_sync(compare)


async def test_the_migrations_give_the_tables(either_database):
    assert await differences(either_database, tables.metadata) == []

    changed = MetaData()
    for table in tables.metadata.tables.values():
        table.to_metadata(changed)
    changed.tables["jobs"].append_column(Column("unmigrated", BigInteger))
    assert [each[0] for each in await differences(either_database, changed)] == ["add_column"]


def test_every_table_is_either_rebuilt_or_backed_up():
    kept = [tables.position, *tables.PROJECTIONS, *tables.STORE]
    assert sorted(table.name for table in kept) == sorted(tables.metadata.tables)


async def test_services_may_open_an_empty_database_at_once(database_url, open_database):
    for database in await asyncio.gather(*(open_database(database_url) for _ in range(4))):
        assert len(await database.read(select(tables.position))) == 1
        assert await read_position(database) == Position()


@pytest.mark.parametrize(
    ("revision", "says"), [("9999", "newer Tenure.*version 9999"), ("3fa1c", "database of its own")]
)
async def test_a_database_of_an_unknown_revision_is_refused(
    either_database, database_url, revision, says
):
    async with either_database.write("migrations") as transaction:
        await transaction.execute(text(f"UPDATE alembic_version SET version_num = '{revision}'"))
    with pytest.raises(TenureError, match=says):
        await Database.open(database_url)


async def test_writes_with_one_lock_never_overlap(database_url, open_database):
    databases = [await open_database(database_url) for _ in range(2)]

    async def count_one(database):
        async with database.write("counting") as transaction:
            step = (await position_in(transaction)).step
            await transaction.execute(tables.position.update().values(step=step + 1))

    await asyncio.gather(*map(count_one, databases * 10))
    assert (await read_position(databases[0])).step == 20


async def test_a_new_file_is_private(tmp_path, open_database):
    await open_database(tmp_path / "tenure.db")
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("name", ["notes.txt", "no-folder/tenure.db"])
async def test_a_file_that_cannot_be_a_database_is_named(tmp_path, name):
    (tmp_path / "notes.txt").write_text(notes := "not a database\n" * 100)
    with pytest.raises(DatabaseUnavailable, match=name):
        await Database.open(tmp_path / name)
    assert (tmp_path / "notes.txt").read_text() == notes


@pytest.mark.parametrize("url", ["mysql://u:hush@127.0.0.1/db", "postgresql://u:hush@127.0.0.1:x/"])
async def test_a_url_of_another_form_is_refused_without_its_password(url):
    with pytest.raises(BadInput, match="postgresql://USER") as refusal:
        await Database.open(url)
    assert "hush" not in str(refusal.value)


async def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}/lab"
        with pytest.raises(DatabaseUnavailable, match=f"postgresql://{place}") as refusal:
            await Database.open(f"postgresql://u:hush@{place}")
    assert "hush" not in str(refusal.value)


FREEZING_WRITER = """
import asyncio, sys
from tenure.projections.sql import database, tables

async def write():
    database.IDLE_WRITER_SECONDS = 1
    opened = await database.Database.open(sys.argv[1])
    try:
        async with opened.write("projections") as transaction:
            await transaction.execute(tables.position.update().values(step=1))
            print("frozen", flush=True)
            input()
    except database.DatabaseUnavailable:
        print("told to retry")
    await opened.close()

asyncio.run(write())
"""


async def test_a_frozen_writer_loses_its_lock_and_its_write(postgres, open_database):
    database = await open_database(postgres)
    command = [sys.executable, "-c", FREEZING_WRITER, postgres]
    writer = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    try:
        assert await writer.stdout.readline() == b"frozen\n"
        async with database.write("projections") as transaction:
            await transaction.execute(tables.position.update().values(step=2))
    finally:
        said, _ = await writer.communicate(b"wake\n")
    assert said == b"told to retry\n"
    assert (await read_position(database)).step == 2
