from contextlib import AsyncExitStack

import pytest

from tenure.streams.kafka.log import KafkaLog


@pytest.fixture
async def open_kafka():
    """Opens logs, and closes them after the test."""
    async with AsyncExitStack() as stack:

        async def open_one(settings):
            log = await KafkaLog.open(settings)
            stack.push_async_callback(log.close)
            return log

        yield open_one
