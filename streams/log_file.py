"""The embedded log's SQLite file, synced at each commit. Every call here blocks."""

import sqlite3
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.formats import Format
from tenure.streams.log import Message, Record
from tenure.streams.topics import Topic
from tenure.streams.wal import switch_to_wal

BATCH_RECORDS = 500
FRESH_RECORDS = 10_000  # the number kept of each topic that is not history
LOCK_WAIT_SECONDS = 5.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (
    topic TEXT NOT NULL, offset INTEGER NOT NULL, value BLOB NOT NULL, key BLOB NOT NULL,
    UNIQUE (topic, offset));
CREATE TABLE IF NOT EXISTS log (id TEXT NOT NULL, fence INTEGER NOT NULL);
INSERT INTO log SELECT '{{id}}', 0 WHERE NOT EXISTS (SELECT * FROM log);
PRAGMA user_version = {Format.LOG.version};
COMMIT;
"""
_END = "(SELECT coalesce(max(offset) + 1, 0) FROM records WHERE topic = '{}')"
_FENCE_AND_ENDS = f"SELECT fence, {', '.join(map(_END.format, Topic))} FROM log"


class Write(NamedTuple):
    """Messages to store together. A leader's write carries its fence."""

    messages: Sequence[Message]
    fence: int | None


class LogFile:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        Format.LOG.check(version, path)
        switch_to_wal(path, LOCK_WAIT_SECONDS)
        self._db.execute("PRAGMA synchronous = FULL")
        if version == 0:
            self._db.executescript(_SCHEMA.format(id=uuid.uuid4().hex))
        self.id: str = self._db.execute("SELECT id FROM log").fetchone()[0]

    def raise_fence(self) -> int:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("UPDATE log SET fence = fence + 1")
            return self._fence_and_ends()[0]

    def end(self, topic: Topic) -> int:
        return self._fence_and_ends()[1][topic]

    def insert(self, writes: Sequence[Write]) -> list[list[Record] | None]:
        """Commit the writes together. Gives each one's records, or None if its fence is stale."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            fence, ends = self._fence_and_ends()
            stored = [
                _numbered(write.messages, ends) if write.fence in (None, fence) else None
                for write in writes
            ]
            records = [record for each in stored for record in each or ()]
            self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", records)
            for topic in {record.topic for record in records if not record.topic.is_history}:
                stale = topic, ends[topic] - FRESH_RECORDS
                self._db.execute("DELETE FROM records WHERE topic = ? AND offset < ?", stale)
        return stored

    def select(self, positions: Mapping[Topic, int]) -> list[Record]:
        query = (
            "SELECT offset, CAST(value AS BLOB), CAST(key AS BLOB) FROM records "
            "WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT ?"
        )
        return [
            Record(topic, *row)
            for topic, start in positions.items()
            for row in self._db.execute(query, (topic, start, BATCH_RECORDS))
        ]

    def close(self) -> None:
        self._db.close()

    def _fence_and_ends(self) -> tuple[int, dict[Topic, int]]:
        fence, *ends = self._db.execute(_FENCE_AND_ENDS).fetchone()
        return fence, dict(zip(Topic, ends, strict=True))


def _numbered(messages: Sequence[Message], ends: dict[Topic, int]) -> list[Record]:
    records = []
    for topic, value, key in messages:
        records.append(Record(topic, ends[topic], value, key))
        ends[topic] += 1
    return records
