import asyncio
from contextlib import AsyncExitStack

import pytest

from tenure.streams.embedded import EmbeddedLog
from tests.support.api import stop


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def open_log(stack, tmp_path):
    """Opens the test's one log again, as another process would, or as a subclass with a fault."""

    async def open_one(kind=EmbeddedLog):
        log = await kind.open(tmp_path / "log.db")
        stack.push_async_callback(log.close)
        return log

    return open_one


@pytest.fixture
async def log(open_log):
    return await open_log()


@pytest.fixture
def start(stack):
    """Runs a coroutine until the test ends. Its failure fails the test."""

    def start_one(work):
        task = asyncio.create_task(work)
        stack.push_async_callback(stop, task)
        return task

    return start_one
