"""The embedded back end: one SQLite file, synced at each commit.

Followers in this process are woken at once; those in another see a commit at their next poll.
"""

import asyncio
import sqlite3
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from tenure.schemas.errors import TenureError
from tenure.streams.log import Deposed, LogUnavailable, Message, Record, Writer
from tenure.streams.topics import Topic

T = TypeVar("T")

FORMAT_VERSION = 1
BATCH_RECORDS = 500
FRESH_RECORDS = 10_000  # kept of a topic that is not history
POLL_SECONDS = 1.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (
    topic TEXT NOT NULL, offset INTEGER NOT NULL, value BLOB NOT NULL, key BLOB NOT NULL,
    UNIQUE (topic, offset));
CREATE TABLE IF NOT EXISTS log (id TEXT NOT NULL, fence INTEGER NOT NULL);
INSERT INTO log SELECT '{{id}}', 0 WHERE NOT EXISTS (SELECT * FROM log);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class EmbeddedLog:
    id: str
    _db: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        # One thread owns the connection, and keeps slow syncs off the event loop.
        self._thread = ThreadPoolExecutor(1, "tenure-log")
        self._followers: dict[asyncio.Event, set[Topic]] = {}
        self._seat = asyncio.Lock()

    @classmethod
    async def open(cls, path: Path) -> Self:
        log = cls(path)
        await log._call(log._connect)
        return log

    async def append(self, topic: Topic, values: Sequence[bytes]) -> list[int]:
        return await self.write([Message(topic, value) for value in values])

    async def write(self, messages: Sequence[Message], fence: int | None = None) -> list[int]:
        offsets = await self._call(self._insert, messages, fence)
        written = {message.topic for message in messages}
        for news, topics in self._followers.items():
            if topics & written:
                news.set()
        return offsets

    async def follow(self, start: Mapping[Topic, int]) -> AsyncGenerator[list[Record], None]:
        positions, news = dict(start), asyncio.Event()
        self._followers[news] = set(start)
        try:
            while True:
                news.clear()
                records = await self._call(self._select, dict(positions))
                positions.update((record.topic, record.offset + 1) for record in records)
                if records:
                    yield records
                if len(records) < BATCH_RECORDS:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(POLL_SECONDS):
                            await news.wait()
        finally:
            del self._followers[news]

    async def read(self, topic: Topic, start: int = 0) -> AsyncGenerator[list[Record], None]:
        end = await self.end(topic)
        while start < end and (records := await self._call(self._select, {topic: start})):
            yield records
            start = records[-1].offset + 1

    async def end(self, topic: Topic) -> int:
        return await self._call(self._next_offset, topic)

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[Writer]:
        async with self._seat:
            yield _FencedWriter(self, await self._call(self._raise_fence))

    async def close(self) -> None:
        await self._call(self._db.close)
        self._thread.shutdown()

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread, function, *arguments)
        except sqlite3.OperationalError as error:
            raise LogUnavailable(
                f"cannot use the log {self._path}: {error}. "
                "See that its disk has free space and can be written, then try again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise TenureError(
                f"the log {self._path} is damaged: {error}. Restore it from a backup."
            ) from error

    def _connect(self) -> None:
        self._db = sqlite3.connect(self._path, isolation_level=None)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise TenureError(f"a newer Tenure wrote the log {self._path}. Upgrade this one.")
        if version == 0:
            self._db.executescript(_SCHEMA.format(id=uuid.uuid4().hex))
        (self.id,) = self._db.execute("SELECT id FROM log").fetchone()

    def _raise_fence(self) -> int:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("UPDATE log SET fence = fence + 1")
            return self._fence()

    def _fence(self) -> int:
        return int(self._db.execute("SELECT fence FROM log").fetchone()[0])

    def _next_offset(self, topic: Topic) -> int:
        query = "SELECT coalesce(max(offset) + 1, 0) FROM records WHERE topic = ?"
        return int(self._db.execute(query, (topic,)).fetchone()[0])

    def _insert(self, messages: Sequence[Message], fence: int | None) -> list[int]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if fence is not None and fence != self._fence():
                raise Deposed("another decision service has taken the lead")
            ends = {topic: self._next_offset(topic) for topic in {m.topic for m in messages}}
            records = []
            for topic, value, key in messages:
                records.append(Record(topic, ends[topic], value, key))
                ends[topic] += 1
            self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", records)
            stale = [(t, end - FRESH_RECORDS) for t, end in ends.items() if not t.is_history]
            self._db.executemany("DELETE FROM records WHERE topic = ? AND offset < ?", stale)
        return [record.offset for record in records]

    def _select(self, positions: Mapping[Topic, int]) -> list[Record]:
        query = (
            "SELECT offset, CAST(value AS BLOB), CAST(key AS BLOB) FROM records "
            "WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT ?"
        )
        return [
            Record(topic, *row)
            for topic, start in positions.items()
            for row in self._db.execute(query, (topic, start, BATCH_RECORDS))
        ]


class _FencedWriter:
    def __init__(self, log: EmbeddedLog, fence: int) -> None:
        self._log = log
        self._fence = fence

    async def commit(self, messages: Sequence[Message]) -> list[int]:
        return await self._log.write(messages, self._fence)
