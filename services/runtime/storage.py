"""Chooses and opens a cluster's log and database.

Each is the one that the caller names, else the one that the home last used, else a SQLite file in
the home. Kafka's and SQLAlchemy's libraries are slow to load, so they are imported when needed.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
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
    from tenure.projections.sql.store.encryption import Keyring
    from tenure.streams.kafka.settings import KafkaSettings


class Backends(Frozen, frozen=True):
    """Where a cluster's data is, as saved in backends.json. An empty field means the home's file.

    `cluster` is the hash of the journal's first step, which identifies the cluster.
    """

    kafka: str = ""
    kafka_variables: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    database: str = ""
    cluster: str = ""
    key_file: str = ""  # the operator's own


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


class Storage:
    """A home and its back ends. For each of the others, None means what the home last used."""

    def __init__(
        self,
        home: Home,
        kafka: str | None = None,
        database: str | None = None,
        key_file: str | None = None,
    ) -> None:
        self.home = home
        self._kafka = kafka
        self._database = database
        self._key_file = key_file

    @cached_property
    def backends(self) -> Backends:
        saved = load_backends(self.home)
        kafka = saved.kafka if self._kafka is None else self._kafka
        database = saved.database if self._database is None else self._database
        if database and "://" not in database:
            database = str(Path(database).absolute())  # The next start may be in another folder.
        given = {key: value for key, value in os.environ.items() if key.startswith("TENURE_KAFKA_")}
        # The saved variables may hold a password, which must not be sent to another broker.
        kept = saved.kafka_variables if kafka == saved.kafka else {}
        key_file = saved.key_file if self._key_file is None else self._key_file
        key_file = key_file and str(Path(key_file).absolute())
        return Backends(kafka, kept | given if kafka else {}, database, saved.cluster, key_file)

    @property
    def key_file(self) -> Path | None:
        return Path(self.backends.key_file) if self.backends.key_file else None

    def keyring(self) -> "Keyring":
        from tenure.projections.sql.store.encryption import Keyring

        return Keyring(self.key_file, self.home.key_file)

    def require_database(self) -> None:
        if "://" not in (where := self.database_location) and not Path(where).exists():
            raise BadInput(
                f"this reads the cluster's database, and there is none at {where}. "
                "Run it with the cluster's TENURE_HOME, or give --database."
            )

    @property
    def database_location(self) -> str:
        """A PostgreSQL URL, or the path of a SQLite file."""
        return self.backends.database or str(self.home.database_file)

    def sqlite_file(self) -> Path | None:
        """The database's file, if it is SQLite and this account can see it."""
        where = self.database_location
        return Path(where) if "://" not in where and os.access(where, os.F_OK) else None

    def kafka_settings(self) -> "KafkaSettings":
        from tenure.streams.kafka.settings import KafkaSettings

        return KafkaSettings.from_environment(self.backends.kafka, self.backends.kafka_variables)

    @asynccontextmanager
    async def open_log(self, *, create: bool = False) -> AsyncIterator[Log]:
        """Without `create` the log must exist, so that a mistyped home is reported."""
        if self.backends.kafka:
            from tenure.streams.kafka.log import KafkaLog

            log: Log = await KafkaLog.open(self.kafka_settings(), create=create)
        else:
            log = await self._open_embedded(create)
        try:
            yield log
        finally:
            await log.close()

    @asynccontextmanager
    async def open_database(self) -> AsyncIterator["Database"]:
        from tenure.projections.sql.database import Database

        if not self.backends.database and not self.home.database_file.exists():
            make_private_file(self.home.database_file)
        database = await Database.open(self.database_location)
        try:
            yield database
        finally:
            await database.close()

    async def _open_embedded(self, create: bool) -> Log:
        if not self.home.log_file.exists():
            if not create:
                raise BadInput(
                    f"there is no cluster in {self.home.path}. Start one with `tenure up`, "
                    "or name yours with TENURE_HOME or --kafka."
                )
            make_private_file(self.home.log_file)
        return await EmbeddedLog.open(self.home.log_file)
