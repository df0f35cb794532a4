"""A damaged SQLite file is replaced by one with every row of the store that can be read."""

import pytest
from sqlalchemy import select

from tenure.projections.sql import tables
from tenure.projections.sql.database import Database, insert_all
from tenure.projections.sql.position import read_position
from tenure.projections.sql.salvage import find_damage, salvage
from tenure.projections.sql.store.output import Output
from tenure.schemas.config.cluster import Config
from tenure.schemas.http.output import OutputUpload
from tests.support.storage.damage import corrupt_page

ROWS = [{"digest": f"d{n}", "variables": f"<{n:04}>" * 20, "needed": n} for n in range(1000)]


@pytest.fixture
async def file(tmp_path):
    database = await Database.open(path := tmp_path / "tenure.db")
    async with database.write("test") as transaction:
        await insert_all(transaction, tables.environments, ROWS)
        await transaction.execute(tables.position.update().values(step=9, origin="ours"))
    await database.close()
    assert find_damage(path, thorough=True) is None
    return path


async def rows_in(database):
    return [row._asdict() for row in await database.read(select(tables.environments))]


@pytest.mark.parametrize("row", [100, 500, 999])
async def test_only_the_rows_on_the_damaged_page_are_lost(file, open_database, row):
    lost = corrupt_page(file, holding=ROWS[row]["variables"].encode())
    assert find_damage(file)
    damaged = file.read_bytes()
    old_file, incomplete = await salvage(file)
    assert incomplete == ["environments"] and old_file.read_bytes() == damaged
    assert find_damage(file, thorough=True) is None and file.stat().st_mode & 0o777 == 0o600
    database = await open_database(file)
    assert await rows_in(database) == [r for r in ROWS if r["variables"].encode() not in lost]
    position = await read_position(database)
    assert (position.step, position.origin) == (0, "ours")


@pytest.mark.parametrize("tree", ["sqlite_autoindex_environments_1", "alembic_version", "position"])
async def test_a_damaged_index_or_other_table_costs_no_row(file, open_database, tree):
    corrupt_page(file, tree)
    assert find_damage(file) and (await salvage(file)).incomplete == []
    assert await rows_in(await open_database(file)) == ROWS


@pytest.mark.parametrize("row", [0, 1, 2])
async def test_the_readers_of_a_job_that_lost_output_are_told(file, open_database, row):
    database, pieces = await Database.open(file), [bytes([65 + n]) * 3000 for n in range(3)]
    output = Output(database)
    await output.add(1, "ada", OutputUpload(1, "h", 0, b"whole" * 600, ((0, 5),)), Config())
    for n, piece in enumerate(pieces):
        await output.add(2, "ada", OutputUpload(1, "h", 3000 * n, piece), Config())
    await database.close()
    corrupt_page(file, holding=pieces[row])
    assert (await salvage(file)).incomplete == ["output"]
    output = Output(await open_database(file))
    assert (await output.page(1, 0)).gaps == []
    (gap,) = (await output.page(2, 0)).gaps
    assert "damaged page" in gap.reason
