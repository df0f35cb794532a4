"""Gives the demo topics and a database of its own, so that it cannot touch a real cluster's."""

import os
import uuid
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

import asyncpg
from aiokafka.admin import AIOKafkaAdminClient

from tenure.schemas.errors import BadInput, Unavailable
from tenure.streams.kafka.clients import connection
from tenure.streams.kafka.faults import answered
from tenure.streams.kafka.settings import KafkaSettings

CONNECT_SECONDS = 10


@asynccontextmanager
async def scratch_backends(args: Namespace) -> AsyncIterator[None]:
    """Inside the block, `args` and this process's variables name them."""
    name = f"tenure_demo_{uuid.uuid4().hex[:8]}"
    async with AsyncExitStack() as undo:
        if args.kafka:
            os.environ["TENURE_KAFKA_PREFIX"] = f"{name}."
            undo.push_async_callback(_delete_topics, KafkaSettings.from_environment(args.kafka))
        if args.database:
            await _execute(args.database, f"CREATE DATABASE {name}")
            undo.push_async_callback(_execute, args.database, f"DROP DATABASE {name} WITH (FORCE)")
            args.database = urlsplit(args.database)._replace(path=f"/{name}").geturl()
        yield


async def _execute(url: str, statement: str) -> None:
    try:
        server = await asyncpg.connect(url, timeout=CONNECT_SECONDS)
        try:
            await server.execute(statement)
        finally:
            await server.close()
    except (OSError, ValueError, asyncpg.PostgresError) as error:
        raise BadInput(
            f"the demo uses a database of its own, and `{statement}` failed: {error}. Give "
            "--database a postgresql:// URL whose user may make one, or leave the flag out."
        ) from error


async def _delete_topics(settings: KafkaSettings) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=settings.bootstrap, **connection(settings))
    try:
        with suppress(Unavailable):  # Kafka is down, and that error is already on its way.
            async with answered(settings, "delete the demo's topics"):
                await admin.start()
                topics = await admin.list_topics()
                await admin.delete_topics([t for t in topics if t.startswith(settings.prefix)])
    finally:
        await admin.close()
