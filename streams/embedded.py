"""The embedded back end: one SQLite file, with group commit.

Writes that arrive during a commit share the next one. Followers in this process are handed each
commit, and those in another process find it at their next poll.
"""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from tenure.schemas.errors import TenureError
from tenure.streams.log import LeadershipLost, LogUnavailable, Message, Record, Writer
from tenure.streams.log_file import BATCH_RECORDS, LogFile, Write
from tenure.streams.topics import Topic

T = TypeVar("T")

POLL_SECONDS = 1.0


class EmbeddedLog:
    id: str
    _file: LogFile

    def __init__(self, path: Path) -> None:
        self._path = path
        # One thread owns the file, and keeps slow syncs off the event loop.
        self._thread = ThreadPoolExecutor(1, "tenure-log")
        self._followers: set[_Follower] = set()
        self._leader_lock = asyncio.Lock()
        self._waiting: dict[asyncio.Future[list[int]], Write] = {}
        self._committer: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, path: Path) -> Self:
        log = cls(path)
        log._file = await log._call(LogFile, path)
        log.id = log._file.id
        return log

    async def append(self, topic: Topic, values: Sequence[bytes]) -> list[int]:
        return await self.write([Message(topic, value) for value in values])

    async def write(self, messages: Sequence[Message], fence: int | None = None) -> list[int]:
        offsets: asyncio.Future[list[int]] = asyncio.get_running_loop().create_future()
        self._waiting[offsets] = Write(messages, fence)
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_all())
        return await offsets

    async def follow(self, start: Mapping[Topic, int]) -> AsyncGenerator[list[Record], None]:
        self._followers.add(follower := _Follower(start))
        try:
            while True:
                if follower.must_query:
                    follower.restart_poll_timer()
                    selected = await self._call(self._file.select, dict(follower.positions))
                    follower.add_queried(selected)
                if records := follower.take():
                    yield records
                else:
                    await follower.wakeup.wait()
        finally:
            follower.close()
            self._followers.remove(follower)

    async def read(self, topic: Topic, start: int = 0) -> AsyncGenerator[list[Record], None]:
        end = await self.end(topic)
        while start < end and (records := await self._call(self._file.select, {topic: start})):
            yield records
            start = records[-1].offset + 1

    async def end(self, topic: Topic) -> int:
        return await self._call(self._file.end, topic)

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[Writer]:
        async with self._leader_lock:
            yield _FencedWriter(self, await self._call(self._file.raise_fence))

    async def close(self) -> None:
        if self._committer is not None:
            await asyncio.wait([self._committer])
        await self._call(self._file.close)
        self._thread.shutdown()

    async def _commit_all(self) -> None:
        while self._waiting:
            group = {each: write for each, write in self._waiting.items() if not each.cancelled()}
            self._waiting = {}
            try:
                stored = await self._call(self._file.insert, list(group.values()))
            except Exception as error:
                for offsets in group:
                    _resolve(offsets, error)
                continue
            for offsets, records in zip(group, stored, strict=True):
                if records is None:
                    _resolve(offsets, LeadershipLost("another decision service has taken the lead"))
                    continue
                _resolve(offsets, [record.offset for record in records])
                for follower in self._followers:
                    follower.add_committed(records)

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


def _resolve(future: "asyncio.Future[T]", outcome: T | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class _Follower:
    """One reader's positions, and the records that it has yet to take.

    It queries the file at the start, after a gap or a full batch, and at each poll. Otherwise, it
    is handed the records that this process commits.
    """

    def __init__(self, start: Mapping[Topic, int]) -> None:
        self.positions = dict(start)
        self.must_query = True
        self.wakeup = asyncio.Event()
        self._batch: list[Record] = []
        self._poll: asyncio.TimerHandle | None = None

    def add_committed(self, committed: Sequence[Record]) -> None:
        for record in committed:
            position = self.positions.get(record.topic)
            if position == record.offset and len(self._batch) < BATCH_RECORDS:
                self._add(record)
            elif position is not None and position <= record.offset:
                self._query_again()

    def add_queried(self, selected: Sequence[Record]) -> None:
        for record in selected:
            # A commit during the query may have delivered it already.
            if record.offset >= self.positions[record.topic]:
                self._add(record)
        if len(selected) >= BATCH_RECORDS:
            self._query_again()

    def take(self) -> list[Record]:
        batch, self._batch = self._batch, []
        if not self.must_query:
            self.wakeup.clear()
        return batch

    def restart_poll_timer(self) -> None:
        self.close()
        self.must_query = False
        self._poll = asyncio.get_running_loop().call_later(POLL_SECONDS, self._query_again)

    def close(self) -> None:
        if self._poll is not None:
            self._poll.cancel()

    def _add(self, record: Record) -> None:
        self._batch.append(record)
        self.positions[record.topic] = record.offset + 1
        self.wakeup.set()

    def _query_again(self) -> None:
        self.must_query = True
        self.wakeup.set()


class _FencedWriter:
    def __init__(self, log: EmbeddedLog, fence: int) -> None:
        self._log = log
        self._fence = fence

    async def commit(self, messages: Sequence[Message]) -> list[int]:
        return await self._log.write(messages, self._fence)
