"""The log interface. Every back end passes the same contract test."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from tenure.schemas.errors import TenureError, Unavailable
from tenure.streams.topics import Topic


class Message(NamedTuple):
    topic: Topic
    value: bytes
    key: bytes = b""


class Record(NamedTuple):
    """A stored message. Offsets rise within a topic, and may have gaps."""

    topic: Topic
    offset: int
    value: bytes
    key: bytes = b""


class LogUnavailable(Unavailable):
    """The log did not answer, or could not store. A write may or may not have happened."""


class LeadershipLost(TenureError):
    """Another leader has fenced this one, which can no longer write."""


class Writer(Protocol):
    async def commit(self, messages: Sequence[Message]) -> list[int]:
        """Store all of the messages or none, and give their offsets.

        After any error the writer cannot be used. Lead again, and read what was written.
        """


class Log(Protocol):
    id: str
    """Tells this log from any other, whose offsets would mean something else."""

    async def append(self, topic: Topic, values: Sequence[bytes]) -> list[int]:
        """Store the values in order, and give their offsets once they are durable."""

    def follow(self, start: Mapping[Topic, int]) -> AsyncGenerator[list[Record], None]:
        """Non-empty batches of the committed records from these offsets on, for ever."""

    def read(self, topic: Topic, start: int = 0) -> AsyncGenerator[list[Record], None]:
        """Like `follow`, but ends once it has given what was committed before the call."""

    async def end(self, topic: Topic) -> int:
        """An offset from which `follow` misses nothing that is appended after this call."""

    def lead(self) -> AbstractAsyncContextManager[Writer]:
        """Wait to be elected, then fence every earlier writer.

        The election may briefly give two leaders, so safety rests on the fence. One that has been
        replaced gets `LeadershipLost`, raised out of the block or by its next commit.
        """

    async def close(self) -> None: ...
