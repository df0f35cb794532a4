"""A SQLite or PostgreSQL database, with `read` for queries and `write` for transactions.

Any failure of its disk, server or network is raised as `DatabaseUnavailable`.
"""

import asyncio
import sqlite3
import time
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

from sqlalchemy import URL, Dialect, Executable, Row, Table, event, exc, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from tenure.projections.sql.migrations import migrate
from tenure.projections.sql.postgres import PostgresUrl, remedy_for
from tenure.projections.sql.tables import without_nul
from tenure.schemas.errors import Unavailable
from tenure.streams.wal import switch_to_wal

POOL_SECONDS = 4  # the wait for a connection while all are in use
IDLE_WRITER_SECONDS = 20  # how long PostgreSQL lets an idle transaction keep its lock
LOCKED_SECONDS = 30  # how long SQLite waits for another process's write
CONNECTIONS = 10

SQLITE_DAMAGE_REMEDY = (
    "Stop the services, run `tenure rebuild`, and start them again. Running jobs go on"
)
POSTGRES_DAMAGE_REMEDY = "Run `tenure rebuild`. If the damage is in the store, restore a backup"

Rows = Sequence[Mapping[str, Any]]


class DatabaseUnavailable(Unavailable):
    """The database did not answer, or could not store. A write may or may not have happened."""


class DatabaseFault(NamedTuple):
    """A failure's cause and remedy, and its monotonic time. Damage to a file `is_lasting`."""

    text: str
    time: float
    is_lasting: bool


class Database:
    def __init__(self, engine: AsyncEngine, name: str) -> None:
        self.name = name  # without the password
        self.last_fault: DatabaseFault | None = None
        self._engine = engine
        self._is_sqlite = engine.dialect.name == "sqlite"
        self.file = Path(name) if self._is_sqlite else None
        self._reader = (
            engine if self._is_sqlite else engine.execution_options(isolation_level="AUTOCOMMIT")
        )
        # SQLite's writers would poll for its one lock. Queueing here is fairer and faster.
        self._write_queue = asyncio.Lock() if self._is_sqlite else nullcontext()

    @classmethod
    async def open(cls, url: str | Path) -> Self:
        """Open a SQLite file or a `postgresql://` URL, and bring its tables up to date."""
        database = cls(
            *(_postgres_engine(str(url)) if "://" in str(url) else _sqlite_engine(Path(url)))
        )
        try:
            if database.file:
                with database._translating_errors():
                    await asyncio.to_thread(
                        switch_to_wal, database.file, LOCKED_SECONDS, can_shrink=True
                    )
            async with database.write("migrations") as connection:
                await connection.run_sync(migrate, database.name)
        except BaseException:
            await database.close()
            raise
        return database

    async def read(self, query: Executable, **parameters: Any) -> Sequence[Row[Any]]:
        with self._translating_errors():
            async with self._reader.connect() as connection:
                return (await connection.execute(query, parameters)).all()

    @asynccontextmanager
    async def read_at_one_moment(self) -> AsyncIterator[AsyncConnection]:
        """A transaction whose queries all see the same snapshot. It blocks no writer."""
        begin = "BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._translating_errors():
            async with self._engine.begin() as connection:
                await connection.exec_driver_sql(begin)
                yield connection

    @asynccontextmanager
    async def write(self, lock: str) -> AsyncIterator[AsyncConnection]:
        """A durable transaction. No other with the same lock, in any process, overlaps it."""
        with self._translating_errors():
            async with self._write_queue, self._engine.begin() as connection:
                if self._is_sqlite:
                    await connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    await connection.execute(_lock_statement(lock))
                yield connection

    async def close(self) -> None:
        await self._engine.dispose()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error, OSError) as error:
            cause = getattr(error, "orig", error)
            text = _describe(cause, self._is_sqlite)
            if not (self.last_fault and self.last_fault.is_lasting):
                self.last_fault = DatabaseFault(
                    text, time.monotonic(), self._is_sqlite and is_damage(cause)
                )
            raise _unavailable(self.name, text) from error


def is_damage(error: BaseException) -> bool:
    """Whether a driver's error says that stored bytes are corrupt, so that a retry cannot help."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only refine it.
    is_corrupt = getattr(error, "sqlstate", None) in ("XX001", "XX002")  # data, or an index
    return is_corrupt or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _describe(cause: BaseException, is_sqlite: bool) -> str:
    text = str(cause).partition("\n")[0].rstrip(".") or "it did not answer"
    if is_damage(cause):
        remedy = SQLITE_DAMAGE_REMEDY if is_sqlite else POSTGRES_DAMAGE_REMEDY
        return f"it is damaged ({text}). {remedy}."
    remedy = "See that its disk has free space and can be written"
    return f"{text}. {remedy if is_sqlite else remedy_for(cause)}, then try again."


def _unavailable(name: str, text: str) -> DatabaseUnavailable:
    return DatabaseUnavailable(f"cannot use the database {name}: {text}")


def _lock_statement(lock: str) -> Executable:
    # Without a limit, a frozen writer keeps the lock for ever, and one on a dead machine for hours.
    limit = func.set_config("idle_in_transaction_session_timeout", f"{IDLE_WRITER_SECONDS}s", True)
    return select(limit, func.pg_advisory_xact_lock(zlib.crc32(lock.encode()) // 2))


async def insert_all(connection: AsyncConnection, table: Table, rows: Rows) -> None:
    """Insert whole rows."""
    await _write_rows(connection, table, rows, replacing=False)


async def upsert(connection: AsyncConnection, table: Table, rows: Rows) -> None:
    """Insert whole rows, each in place of any that has its primary key."""
    await _write_rows(connection, table, rows, replacing=True)


async def _write_rows(
    connection: AsyncConnection, table: Table, rows: Rows, replacing: bool
) -> None:
    """Gives the driver tuples, since SQLAlchemy's binding costs more than the write."""
    if rows:
        text, values_of = _insertion(connection.dialect, table, replacing)
        tuples = [
            tuple([without_nul(v) if type(v) is str and "\0" in v else v for v in values_of(row)])
            for row in rows
        ]
        await connection.exec_driver_sql(text, tuples)


@lru_cache
def _insertion(dialect: Dialect, table: Table, replacing: bool) -> tuple[str, "itemgetter[Any]"]:
    """The statement's text, and a function that gives a row's values in the statement's order."""
    insert = sqlite.insert(table) if dialect.name == "sqlite" else postgresql.insert(table)
    if replacing:
        changes = {c.name: insert.excluded[c.name] for c in table.c if not c.primary_key}
        insert = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    compiled = insert.compile(dialect=dialect)
    return compiled.string, itemgetter(*compiled.positiontup or ())


def _engine(url: URL, **connect_args: Any) -> AsyncEngine:
    return create_async_engine(
        url,
        connect_args=connect_args,
        pool_size=CONNECTIONS,
        pool_timeout=POOL_SECONDS,
        pool_pre_ping=url.get_backend_name() != "sqlite",
        hide_parameters=True,  # Errors must not show environments and commands.
    )


def _postgres_engine(url: str) -> tuple[AsyncEngine, str]:
    server = PostgresUrl(url)

    def connect(dialect: Dialect, _: object, arguments: Any, keywords: Any) -> Any:
        try:
            connection = dialect.connect(*arguments, **keywords)
        except Exception as error:  # SQLAlchemy passes on many of the driver's as they are.
            cause = error.__cause__ if isinstance(error, dialect.loaded_dbapi.Error) else None
            raise _unavailable(server.name, _describe(cause or error, is_sqlite=False)) from error
        server.set_socket_options(connection.driver_connection)
        return connection

    engine = _engine(URL.create("postgresql+asyncpg"), **server.connect_arguments())
    event.listen(engine.sync_engine, "do_connect", connect)
    # The server's default may be stricter. A writer that had waited for its lock would then not
    # see what the lock's last holder wrote.
    return engine.execution_options(isolation_level="READ COMMITTED"), server.name


def _sqlite_engine(path: Path) -> tuple[AsyncEngine, str]:
    try:
        if not path.exists():
            path.touch(0o600)  # Environments often hold keys.
    except OSError as error:
        raise DatabaseUnavailable(
            f"cannot make the database {path}: {error.strerror}. Name a file in a writable folder."
        ) from error
    url = URL.create("sqlite+aiosqlite", database=str(path))
    engine = _engine(url, timeout=LOCKED_SECONDS, isolation_level=None)
    event.listen(engine.sync_engine, "connect", _set_pragmas)
    return engine, str(path)


def _set_pragmas(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute("PRAGMA synchronous = FULL")
    cursor.execute("PRAGMA secure_delete = ON")  # Expired environments may hold secrets.
