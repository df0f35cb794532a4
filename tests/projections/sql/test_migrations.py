"""A database of 0.1.0 has its projections written again from the journal, and keeps its store."""

from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import select, text

from tenure.projections.processors.journal import Processor, rebuild
from tenure.projections.replica import Replica
from tenure.projections.sql import database as database_module
from tenure.projections.sql import migrations, tables
from tenure.projections.sql.position import WrongDatabase
from tenure.projections.sql.store.backup import trim_store
from tests.support.storage.journals import hash_of, rechained
from tests.support.storage.script import Script, exits, submit

OLD_ROWS = """
    UPDATE position SET step = {step}, time = 1, "offset" = 9, hash = '{hash}', origin = '{origin}'
    INSERT INTO decisions VALUES (1, 0, 1, 'stale', '{{}}', NULL)
    INSERT INTO shares VALUES ('default', 'a', 1, 1, 0.99)
    INSERT INTO tokens VALUES (1, 'digest', 'ada', 'admin', 1, NULL, NULL)
    INSERT INTO output VALUES (1, 1, 1, 0, 2, 'h', 'hi')
"""


@pytest.fixture
async def script(open_log):
    script = Script(await open_log())
    script.at(1, submit(4))
    script.at(3, exits(1))
    await script.commit()
    return script


@pytest.fixture
async def upgraded(script, database_url, open_database, monkeypatch):
    def migrate_to_first(connection, name):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0001")

    with monkeypatch.context() as patch:
        patch.setattr(database_module, "migrate", migrate_to_first)
        old = await open_database(database_url)
    first, *_, last = rechained(script.steps)
    statements = OLD_ROWS.format(step=last.number, hash=hash_of(last), origin=hash_of(first))
    async with old.write("projections") as transaction:
        for statement in statements.strip().splitlines():
            await transaction.execute(text(statement))
    return await open_database(database_url)


async def rows_of(database, every):
    return [sorted(map(tuple, await database.read(select(each))), key=repr) for each in every]


async def test_the_projections_end_as_a_rebuild_leaves_them(
    script, upgraded, open_database, tmp_path
):
    await Processor(script.log, upgraded).handle([])
    await rebuild(script.log, fresh := await open_database(tmp_path / "fresh.db"))
    assert await rows_of(upgraded, tables.PROJECTIONS) == await rows_of(fresh, tables.PROJECTIONS)
    assert all(await rows_of(upgraded, (tables.standings, tables.tokens, tables.output)))


async def test_an_older_copy_of_the_log_is_still_refused_and_trims_nothing(upgraded, open_log):
    await Script(older := await open_log("older.db")).commit()
    await trim_store(upgraded, older, Replica(older.id))
    assert await upgraded.read(select(tables.output))
    with pytest.raises(WrongDatabase, match="holds step 3, and the journal ends at 1"):
        await Processor(older, upgraded).handle([])
    assert await rebuild(older, upgraded) == 1
