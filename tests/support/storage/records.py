"""Short ways to read a log in a test."""

from contextlib import aclosing

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError


async def read_all(log, topic, start=0):
    return [record async for batch in log.read(topic, start) for record in batch]


async def values_in(log, topic, start=0):
    return [record.value for record in await read_all(log, topic, start)]


async def take(batches, count):
    """At least `count` records from a follower, which is then closed."""
    records = []
    async with aclosing(batches):
        async for batch in batches:
            assert batch, "a batch is never empty"
            records += batch
            if len(records) >= count:
                return records
    raise AssertionError(f"the follower ended after {len(records)} of {count} records")


async def members(settings, group):
    """By process id, whether each member of a stable Kafka group has the journal."""
    admin = AIOKafkaAdminClient(bootstrap_servers=settings.bootstrap, **settings.security)
    try:
        await admin.start()
        (response,) = await admin.describe_consumer_groups([settings.name(group)])
    except KafkaError:
        return {}
    finally:
        await admin.close()
    _, _, state, _, _, found, *_ = response.groups[0]
    return {
        int(client.rpartition("-")[2]): b"tenure.journal" in assignment
        for _, client, _, _, assignment in (found if state == "Stable" else [])
    }
