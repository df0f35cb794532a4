"""Tokens, environments and output, and their backup, on both databases."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace
from sqlalchemy import insert, select

from tenure.projections.sql import tables
from tenure.projections.sql.store import backup, output
from tenure.projections.sql.store.backup import dump_store, restore_store
from tenure.projections.sql.store.environments import KEPT_FOR, Environment, Environments
from tenure.projections.sql.store.output import Output
from tenure.projections.sql.store.output_space import ROW_BYTES
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.config.cluster import Config
from tenure.schemas.errors import BadInput
from tenure.schemas.http.output import OutputChunk, OutputUpload
from tenure.schemas.http.people import Role, TokenRequest

VARIABLES = {"HOME": "/home/ada", "GREETING": "blé 学習"}


async def contents(database):
    return [await database.read(select(t).order_by(*t.primary_key)) for t in tables.STORE]


async def test_a_token_is_kept_as_a_hash_and_its_id_is_never_given_again(either_database):
    tokens = Tokens(either_database)
    made = await tokens.create(TokenRequest("ada", Role.MANAGER))
    assert await tokens.find(made.secret) == replace(made, secret=None)
    assert await tokens.find(made.secret[:-1]) is None
    assert made.secret.removeprefix("tenure_") not in str(await contents(either_database))

    await tokens.revoke(made.id)
    assert await tokens.ends_among({made.id, 99}) == {made.id: 0}
    assert (await tokens.find(made.secret), await tokens.all()) == (None, [])
    later = await asyncio.gather(*(tokens.create(TokenRequest("bo")) for _ in range(5)))
    assert sorted(token.id for token in later) == [2, 3, 4, 5, 6]


async def test_an_environment_is_stored_once_and_outlives_its_api(either_database):
    environment = Environment.of(VARIABLES)
    for same in (environment, Environment.of(dict(reversed(VARIABLES.items())))):
        await Environments(either_database).save([same], now=1)
    assert len(await either_database.read(select(tables.environments))) == 1
    assert await Environments(either_database).find(environment.digest) == VARIABLES


async def test_an_environment_that_expired_can_be_saved_again(either_database):
    environments, environment = Environments(either_database), Environment.of(VARIABLES)
    await environments.save([environment], now=1)
    await Environments(either_database).expire([], now=KEPT_FOR + 2)
    assert await Environments(either_database).find(environment.digest) is None
    await environments.save([environment], now=KEPT_FOR + 3)
    assert await Environments(either_database).find(environment.digest) == VARIABLES


async def test_output_that_is_sent_again_is_stored_once(either_database):
    store = Output(either_database)
    for offset, data in ((0, b"a\0c"), (0, b"a\0c"), (1, b"\0c\xffe"), (5, b"fgh"), (0, b"a")):
        await store.add(1, "ada", OutputUpload(1, "h-1", offset, data), Config())
    await store.add(1, "ada", OutputUpload(2, "h-1", 0, b"again"), Config())
    await store.add(2, "ada", OutputUpload(1, "h-1", 0, b"another job"), Config())
    chunks = (await store.page(1, 0)).chunks
    assert [(each.run, each.offset, each.data) for each in chunks] == [
        (1, 0, b"a\0c"),
        (1, 3, b"\xffe"),
        (1, 5, b"fgh"),
        (2, 0, b"again"),
    ]


async def test_a_reader_misses_no_chunk_of_hosts_that_write_at_once(either_database):
    store, hosts = Output(either_database), [f"h-{number}" for number in range(12)]
    writing = asyncio.gather(
        *(store.add(1, "ada", OutputUpload(1, host, 0, b"x"), Config()) for host in hosts)
    )
    seen, after, done = [], 0, False
    while not done:
        done = writing.done()
        chunks, _, after, _ = await store.page(1, after)
        seen += [chunk.host for chunk in chunks]
    await writing
    assert sorted(seen) == sorted(hosts)


async def test_a_page_ends_with_the_chunk_that_fills_it(either_database):
    store, size = Output(either_database), output.PAGE_BYTES // 2 + 1
    for number in range(3):
        await store.add(1, "ada", OutputUpload(1, "h-1", number * size, bytes(size)), Config())
    first = await store.page(1, 0)
    second = await store.page(1, first.last)
    assert [(len(page.chunks), page.is_full) for page in (first, second)] == [(2, True), (1, False)]


async def test_a_jump_in_the_offsets_is_a_gap_and_is_told_of_once(either_database):
    store = Output(either_database)
    cut = OutputUpload(1, "h-1", 0, b"ab", stderr=((1, 2),), cut="a reason")
    for upload in (cut, cut, OutputUpload(1, "h-1", 5, b"c"), OutputUpload(1, "h-1", 9, b"d")):
        await store.add(1, "ada", upload, Config())
    page = await store.page(1, 0)
    assert [each.stream for each in page.chunks] == ["stdout", "stderr", "stdout", "stdout"]
    assert [gap.reason for gap in page.gaps] == ["a reason", output.NEVER_ARRIVED]


async def test_output_that_0_1_0_stored_is_read_counted_and_deleted(tmp_path, open_database):
    path, size = tmp_path / "old.db", 8 * 1024 * 1024
    with closing(sqlite3.connect(path)) as old:
        old.execute("PRAGMA journal_mode = WAL")  # Its file could not shrink.
    database = await open_database(path)
    job = {
        each.name: "ada" if isinstance(each.type, tables.AnyText) else 0 for each in tables.jobs.c
    }
    async with database.write("test") as transaction:
        await transaction.execute(insert(tables.jobs), job | {"id": 1})
        row = {"job": 1, "number": 1, "run": 1, "host": "h-1", "start": 0, "end": size}
        await transaction.execute(insert(tables.output), row | {"data": bytes(size)})
    store = Output(database)
    assert (await store.page(1, 0)).chunks == [OutputChunk(1, "h-1", 0, bytes(size))]
    await store.space.expire(now=0, kept_for=1)
    assert await store.space.largest("ada", 1) == [(1, "ada", size + ROW_BYTES)]
    await store.space.delete(range(1, 2), "ada", by="ada")
    assert sum(file.stat().st_size for file in tmp_path.glob("old.db*")) < size / 8


@pytest.fixture
async def filled(tmp_path, open_database, monkeypatch):
    monkeypatch.setattr(backup, "ROWS_PER_RECORD", 2)
    database = await open_database(tmp_path / "filled.db")
    await Tokens(database).create(TokenRequest("ada"))
    await Environments(database).save([Environment.of(VARIABLES)], now=1)
    for number in range(5):
        await Output(database).add(
            1 + number % 2, "ada", OutputUpload(1, "h-1", number // 2, b"\xff"), Config()
        )
    return database


async def test_a_backup_moves_between_the_kinds(filled, either_database, open_database, tmp_path):
    assert (
        await restore_store(either_database, [record async for record in dump_store(filled)]) == 9
    )
    back = await open_database(tmp_path / "back.db")
    await restore_store(back, [record async for record in dump_store(either_database)])
    assert await contents(back) == await contents(either_database) == await contents(filled)


async def test_a_backup_is_loaded_whole_and_only_into_an_empty_store(filled, either_database):
    records = [record async for record in dump_store(filled)]
    for damage in (records[0], records[-1][:-1]):
        with pytest.raises(BadInput, match="damaged"):
            await restore_store(either_database, [*records, damage])
        assert not any(await contents(either_database))
    with pytest.raises(BadInput, match="already holds tokens"):
        await restore_store(filled, records)
