"""Databases of both kinds, and an embedded log to go with them."""

import pytest

from tenure.projections.sql.database import Database
from tenure.streams.embedded import EmbeddedLog


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """Of an empty database. A test that uses it runs on both kinds."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "tenure.db")


@pytest.fixture
async def open_database():
    opened = []

    async def open_one(url):
        opened.append(database := await Database.open(url))
        return database

    yield open_one
    for database in opened:
        await database.close()


@pytest.fixture
async def either_database(database_url, open_database):
    return await open_database(database_url)


@pytest.fixture
async def open_log(tmp_path):
    opened = []

    async def open_one(name="log.db"):
        opened.append(log := await EmbeddedLog.open(tmp_path / name))
        return log

    yield open_one
    for log in opened:
        await log.close()
