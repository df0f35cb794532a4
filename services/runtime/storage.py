"""Chooses and opens the log and the database.

Each comes from its flag, else its variable, else what the home remembers, else it is embedded.
"""

import os
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.services.client.home import Home
from tenure.services.runtime.home_files import make_private_file, write_private
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.log import Log

if TYPE_CHECKING:
    from tenure.projections.sql.database import Database
    from tenure.streams.kafka.settings import KafkaSettings


class Backends(Frozen, frozen=True):
    """Where a cluster's data is; empty means embedded. `cluster` is its first step's hash."""

    kafka: str = ""
    kafka_variables: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    database: str = ""
    cluster: str = ""


def load_backends(home: Home) -> Backends:
    try:
        fields = msgspec.json.decode(home.backends_file.read_bytes())
        return Format.HOME.read(fields, Backends, home.backends_file)
    except (FileNotFoundError, NotADirectoryError):
        return Backends()
    except OSError as error:
        raise BadInput(
            f"cannot read {home.backends_file}: {error.strerror}. "
            "Run this as the home's owner, or set TENURE_HOME to another folder."
        ) from error
    except msgspec.DecodeError as error:
        raise BadInput(
            f"{home.backends_file} is damaged: {error}. "
            "Remove it, and give --kafka and --database again if the cluster used them."
        ) from error


def save_backends(home: Home, backends: Backends) -> None:
    fields = Format.HOME.stamped(backends)
    write_private(home.backends_file, msgspec.json.encode(fields, order="sorted"))


def chosen(args: Namespace, home: Home) -> Backends:
    before = load_backends(home)
    kafka = before.kafka if args.kafka is None else args.kafka
    database = before.database if args.database is None else args.database
    if database and "://" not in database:
        database = str(Path(database).absolute())  # The next start may be in another folder.
    given = {name: value for name, value in os.environ.items() if name.startswith("TENURE_KAFKA_")}
    # One broker's password is not sent to another.
    kept = before.kafka_variables if kafka == before.kafka else {}
    return Backends(kafka, kept | given if kafka else {}, database, before.cluster)


def sqlite_file(backends: Backends, home: Home) -> Path | None:
    """The database's, if it is SQLite, and this account can see it."""
    where = backends.database or str(home.database_file)
    return Path(where) if "://" not in where and os.access(where, os.F_OK) else None


def kafka_settings(backends: Backends) -> "KafkaSettings":
    from tenure.streams.kafka.settings import KafkaSettings

    return KafkaSettings.from_environment(backends.kafka, backends.kafka_variables)


@asynccontextmanager
async def opened(args: Namespace, *, create: bool = False) -> AsyncIterator[tuple[Log, "Database"]]:
    """Without `create`, the log must exist: a mistyped home is no empty cluster."""
    async with opened_log(args, create=create) as log, opened_database(args) as database:
        yield log, database


@asynccontextmanager
async def opened_log(args: Namespace, *, create: bool = False) -> AsyncIterator[Log]:
    home = Home.find()
    backends = chosen(args, home)
    log = await (_open_kafka(backends, create) if backends.kafka else _open_embedded(home, create))
    try:
        yield log
    finally:
        await log.close()


@asynccontextmanager
async def opened_database(args: Namespace) -> AsyncIterator["Database"]:
    from tenure.projections.sql.database import Database  # slow to load, and not all need it

    home = Home.find()
    url = chosen(args, home).database
    if not url and not home.database_file.exists():
        make_private_file(home.database_file)
    database = await Database.open(url or str(home.database_file))
    try:
        yield database
    finally:
        await database.close()


async def _open_embedded(home: Home, create: bool) -> Log:
    if not home.log_file.exists():
        if not create:
            raise BadInput(
                f"there is no cluster in {home.path}. Start one with `tenure up`, "
                "or name yours with TENURE_HOME or --kafka."
            )
        make_private_file(home.log_file)
    return await EmbeddedLog.open(home.log_file)


async def _open_kafka(backends: Backends, create: bool) -> Log:
    from tenure.streams.kafka.log import KafkaLog

    return await KafkaLog.open(kafka_settings(backends), create=create)
