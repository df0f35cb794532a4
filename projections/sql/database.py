"""One database, SQLite or PostgreSQL, behind two verbs: `read` and `write`.

Whatever goes wrong with its disk, server or network comes out as `DatabaseUnavailable`.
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
SILENT_WRITER_SECONDS = 20  # how long PostgreSQL lets an idle transaction keep its lock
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
    """A fault's cause and remedy, and its monotonic time. Only a damaged file's lasts."""

    text: str
    time: float
    is_lasting: bool


class Database:
    def __init__(self, engine: AsyncEngine, name: str) -> None:
        self.name = name  # holds no password
        self.trouble: DatabaseFault | None = None  # the latest
        self._engine = engine
        self._is_sqlite = engine.dialect.name == "sqlite"
        self.file = Path(name) if self._is_sqlite else None
        self._reader = (
            engine if self._is_sqlite else engine.execution_options(isolation_level="AUTOCOMMIT")
        )
        # SQLite's writers would sleep and poll for its one lock. A queue is fair and prompt.
        self._turn = asyncio.Lock() if self._is_sqlite else nullcontext()

    @classmethod
    async def open(cls, url: str | Path) -> Self:
        """Open a SQLite file or a `postgresql://` URL, and bring its tables up to date."""
        database = cls(*(_server(str(url)) if "://" in str(url) else _file(Path(url))))
        try:
            async with database.write("migrations") as connection:
                await connection.run_sync(migrate, database.name)
        except BaseException:
            await database.close()
            raise
        return database

    async def read(self, query: Executable, **parameters: Any) -> Sequence[Row[Any]]:
        with self._faults_named():
            async with self._reader.connect() as connection:
                return (await connection.execute(query, parameters)).all()

    @asynccontextmanager
    async def read_at_one_moment(self) -> AsyncIterator[AsyncConnection]:
        """Every query sees the database as the first did. It holds up no writer."""
        begin = "BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._faults_named():
            async with self._engine.begin() as connection:
                await connection.exec_driver_sql(begin)
                yield connection

    @asynccontextmanager
    async def write(self, lock: str) -> AsyncIterator[AsyncConnection]:
        """A durable transaction. No other with the same lock, in any process, overlaps it."""
        with self._faults_named():
            async with self._turn, self._engine.begin() as connection:
                if self._is_sqlite:
                    await connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    await connection.execute(_locking(lock))
                yield connection

    async def close(self) -> None:
        await self._engine.dispose()

    @contextmanager
    def _faults_named(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            cause = getattr(error, "orig", error)
            text = _described(cause, self._is_sqlite)
            if not (self.trouble and self.trouble.is_lasting):
                self.trouble = DatabaseFault(
                    text, time.monotonic(), self._is_sqlite and is_damage(cause)
                )
            raise _unavailable(self.name, text) from error


def is_damage(error: BaseException) -> bool:
    """Whether an error of the driver's says that stored bytes are wrong, which no retry mends."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only refine it.
    is_corrupt = getattr(error, "sqlstate", None) in ("XX001", "XX002")  # data, or an index
    return is_corrupt or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _described(cause: BaseException, is_sqlite: bool) -> str:
    text = str(cause).partition("\n")[0].rstrip(".") or "it did not answer"
    if is_damage(cause):
        return f"it is damaged ({text}). {SQLITE_DAMAGE_REMEDY if is_sqlite else POSTGRES_DAMAGE_REMEDY}."
    remedy = "See that its disk has free space and can be written"
    return f"{text}. {remedy if is_sqlite else remedy_for(cause)}, then try again."


def _unavailable(name: str, text: str) -> DatabaseUnavailable:
    return DatabaseUnavailable(f"cannot use the database {name}: {text}")


def _locking(lock: str) -> Executable:
    # Else a frozen writer keeps the lock for ever, and one whose machine died keeps it for hours.
    limit = func.set_config(
        "idle_in_transaction_session_timeout", f"{SILENT_WRITER_SECONDS}s", True
    )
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
    """As tuples, straight to the driver: SQLAlchemy's binding costs more than the write."""
    if rows:
        text, values_of = _insertion(connection.dialect, table, replacing)
        tuples = [
            tuple([without_nul(v) if type(v) is str and "\0" in v else v for v in values_of(row)])
            for row in rows
        ]
        await connection.exec_driver_sql(text, tuples)


@lru_cache
def _insertion(dialect: Dialect, table: Table, replacing: bool) -> tuple[str, "itemgetter[Any]"]:
    """The statement, and what takes a row's values in its order."""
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
        hide_parameters=True,  # They hold environments and commands.
    )


def _server(url: str) -> tuple[AsyncEngine, str]:
    server = PostgresUrl(url)

    def connect(dialect: Dialect, _: object, arguments: Any, keywords: Any) -> Any:
        try:
            connection = dialect.connect(*arguments, **keywords)
        except Exception as error:  # SQLAlchemy passes on many of the driver's as they are.
            cause = error.__cause__ if isinstance(error, dialect.loaded_dbapi.Error) else None
            raise _unavailable(server.name, _described(cause or error, is_sqlite=False)) from error
        server.set_socket_options(connection.driver_connection)
        return connection

    engine = _engine(URL.create("postgresql+asyncpg"), **server.connect_arguments())
    event.listen(engine.sync_engine, "do_connect", connect)
    # At any stricter level, which a server may have as its default, a writer that has waited for
    # its lock would not see what the last holder wrote.
    return engine.execution_options(isolation_level="READ COMMITTED"), server.name


def _file(path: Path) -> tuple[AsyncEngine, str]:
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
    cursor.execute("PRAGMA page_count")
    if not cursor.fetchall()[0][0]:  # Only a new file can be made able to shrink with no rewrite.
        cursor.execute("PRAGMA auto_vacuum = INCREMENTAL")
    switch_to_wal(cursor, LOCKED_SECONDS)
    cursor.execute("PRAGMA synchronous = FULL")
    cursor.execute("PRAGMA secure_delete = ON")  # An expired environment leaves no trace.
