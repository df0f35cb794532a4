"""`tenure demo`: runs the story on a throwaway cluster, and then removes all of it."""

import asyncio
import logging
import os
import shlex
import shutil
import sys
import tempfile
import uuid
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
from aiokafka.admin import AIOKafkaAdminClient

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.http.protocol import Conflict
from tenure.services.agent.account_mode import AccountMode
from tenure.services.cli.commands.demo.story import CONFIG, HOSTS, Story, audit
from tenure.services.cli.commands.runtime_flags import add_storage_flags
from tenure.services.client.client import AsyncClient
from tenure.services.client.home import Home
from tenure.services.runtime.all_in_one import all_services
from tenure.services.runtime.listener import listen_on_loopback
from tenure.services.runtime.process import run_until_stopped
from tenure.services.runtime.storage import Storage
from tenure.streams.kafka.clients import connection_options
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.settings import KafkaSettings

TIMEOUT_SECONDS = 120  # The story takes about 10.
CLEAN_UP_SECONDS = 15
CONNECT_SECONDS = 10

NEXT_STEPS = """
The demo's cluster is gone. To run your own jobs on this machine:
{activate}
    tenure up &                           # keeps its data in ~/.tenure; wait for `ready`
    tenure run -- python -c 'print(6*7)'  # streams the output, and exits with the job's code
    tenure hosts                          # shows the GPUs that it found
    tenure submit --gpus 1 --min-runtime 1h -- python your_training.py  # with no GPU: --gpus 0
    tenure jobs

For jobs, see docs/researchers.md. For pretend hosts or a whole lab, see docs/operators.md."""


def configure_demo(parser: ArgumentParser) -> None:
    add_storage_flags(parser)
    parser.epilog = "On Kafka and PostgreSQL it makes topics and a database, then removes them."


def run_demo(args: Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="tenure-demo-", ignore_cleanup_errors=True) as folder:
        os.environ["TENURE_HOME"] = folder
        if run_until_stopped(_run_story(args, Home.find()), logging.WARNING, stop_on_hangup=True):
            raise KeyboardInterrupt
    print(NEXT_STEPS.format(activate=_activate_line()))


async def _run_story(args: Namespace, home: Home) -> None:
    log = f"Kafka at {args.kafka}" if args.kafka else "a file"
    tables = "PostgreSQL" if args.database else "SQLite"
    print(
        f"Starting a cluster with its journal in {log}, and its tables in {tables}.\n"
        "It has 2 pretend hosts of 8 GPUs. The teams language and vision each own half.\n"
        "The GPUs are simulated, but the jobs are real processes.",
        flush=True,
    )
    listener = listen_on_loopback()
    async with (
        _scratch_storage(home, args.kafka, args.database) as storage,
        # The teams have no Unix accounts. Sharing ours is safe, as nobody else has a token.
        all_services(
            storage,
            listener,
            config=CONFIG,
            hosts=HOSTS,
            accounts=AccountMode.SHARED,
            is_pretend=True,
        ) as token,
        AsyncClient(listener.url, token) as client,
    ):
        try:
            await asyncio.wait_for(Story(client, home.path).run(), TIMEOUT_SECONDS)
        except TimeoutError:
            raise TenureError(
                f"the demo did not end within {TIMEOUT_SECONDS}s. The lines above show how far it "
                "came. If this machine is very busy, try again when it is not."
            ) from None
        finally:
            await _cancel_jobs(client)
        await audit()


async def _cancel_jobs(client: AsyncClient) -> None:
    """Jobs outlive their cluster. If this fails, they end when their folder is removed."""
    with suppress(TenureError, TimeoutError):
        async with asyncio.timeout(CLEAN_UP_SECONDS):
            while jobs := await client.jobs():
                with suppress(Conflict):  # It has just ended.
                    await client.cancel(jobs[-1].id)
                await client.wait(jobs[-1].id)


def _activate_line() -> str:
    script = Path(sys.prefix, "bin", "activate")
    if shutil.which("tenure") or not script.exists():
        return ""
    return f"\n    . {shlex.quote(str(script))}"


@asynccontextmanager
async def _scratch_storage(
    home: Home, kafka: str | None, url: str | None
) -> AsyncIterator[Storage]:
    """Topics and a database for the demo alone, so that it cannot touch a real cluster's."""
    name = f"tenure_demo_{uuid.uuid4().hex[:8]}"
    async with AsyncExitStack() as undo:
        if kafka:
            os.environ["TENURE_KAFKA_PREFIX"] = f"{name}."
            undo.push_async_callback(_delete_topics, KafkaSettings.from_environment(kafka))
        if url:
            await _execute(url, f"CREATE DATABASE {name}")
            undo.push_async_callback(_execute, url, f"DROP DATABASE {name} WITH (FORCE)")
            url = urlsplit(url)._replace(path=f"/{name}").geturl()
        yield Storage(home, kafka, url)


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
    admin = AIOKafkaAdminClient(
        bootstrap_servers=settings.bootstrap, **connection_options(settings)
    )
    try:
        with suppress(Unavailable):  # If Kafka is down, an earlier error has said so.
            async with with_timeout(settings, "delete the demo's topics"):
                await admin.start()
                topics = await admin.list_topics()
                await admin.delete_topics([t for t in topics if t.startswith(settings.prefix)])
    finally:
        await admin.close()
