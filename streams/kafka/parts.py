"""Writes a value that is too large for its topic as several records, and joins them again.

Only the leader does this. It alone writes its topics, in transactions, so the parts of a value
are adjacent and complete. The value's offset is that of its first part.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tenure.streams.log import Record
from tenure.streams.topics import DECISIONS_JSON, Topic

SPLIT_TOPICS = (Topic.JOURNAL, Topic.DECISIONS, DECISIONS_JSON)
PART_HEADER = "tenure-part"  # such as 2/3
FRAMING_BYTES = 1024  # A topic's limit also counts the key, the headers and the batch header.


class Outgoing(NamedTuple):
    topic: str
    value: bytes
    key: bytes = b""
    headers: tuple[tuple[str, bytes], ...] = ()


def split(record: Outgoing, limit: int) -> Iterator[Outgoing]:
    size = limit - FRAMING_BYTES
    if len(record.value) <= size:
        yield record
        return
    starts = range(0, len(record.value), size)
    for number, start in enumerate(starts, 1):
        header = PART_HEADER, b"%d/%d" % (number, len(starts))
        yield record._replace(value=record.value[start : start + size], headers=(header,))


class Joiner:
    """Joins the parts in one topic's records into whole records."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._parts: list[Record] = []

    def resume_from(self, position: int) -> int:
        """Where a new reader must start, if this one has read up to `position`."""
        return self._parts[0].offset if self._parts else position

    def join(self, batch: Any) -> list[Record]:
        return [record for found in batch if (record := self._take(found))]

    def _take(self, found: Any) -> Record | None:
        record = Record(self._topic, found.offset, found.value or b"", found.key or b"")
        part = dict(found.headers or ()).get(PART_HEADER) if self._topic in SPLIT_TOPICS else None
        if part is None:
            self._parts = []
            return record
        number, count = map(int, part.split(b"/"))
        # A reader that starts after a value's offset meets the rest of its parts, and skips them.
        self._parts = [*self._parts[: number - 1], record] if number <= len(self._parts) + 1 else []
        if len(self._parts) < count:
            return None
        parts, self._parts = self._parts, []
        return parts[0]._replace(value=b"".join(each.value for each in parts))
