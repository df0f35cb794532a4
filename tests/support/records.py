"""Short ways to read a log in a test."""

from contextlib import aclosing


async def read_all(log, topic, start=0):
    return [record async for batch in log.read(topic, start) for record in batch]


async def values_in(log, topic, start=0):
    return [record.value for record in await read_all(log, topic, start)]


async def take(batches, count):
    """At least so many records from a follower, which is then closed."""
    records = []
    async with aclosing(batches):
        async for batch in batches:
            assert batch, "a batch is never empty"
            records += batch
            if len(records) >= count:
                return records
