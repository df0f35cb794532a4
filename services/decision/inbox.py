"""Holds the events that no step has taken yet, from all input topics, in order of arrival."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import aclosing, suppress
from itertools import islice

from tenure.schemas.limits import MAX_EVENT_BYTES_PER_STEP, MAX_EVENTS_PER_STEP
from tenure.schemas.units import Millis
from tenure.services.decision.clock import steady_clock
from tenure.streams.events import INPUT_CODECS
from tenure.streams.log import Log, Record

# Past either limit the inbox stops reading, and further records wait in the log.
MAX_WAITING = 4 * MAX_EVENTS_PER_STEP
MAX_WAITING_BYTES = 16 * MAX_EVENT_BYTES_PER_STEP


class Inbox:
    def __init__(self) -> None:
        self._records: deque[Record] = deque()
        self._arrivals: deque[Millis] = deque()  # of each record
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._dropped = asyncio.Event()

    async def fill(self, log: Log, inputs: Mapping[str, int]) -> None:
        start = {topic: inputs.get(topic, 0) for topic in INPUT_CODECS}
        async with aclosing(log.follow(start)) as batches:
            async for records in batches:
                self._records.extend(records)
                self._arrivals.extend([steady_clock()] * len(records))
                self._bytes += sum(len(record.value) for record in records)
                self._arrived.set()
                while len(self._records) >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
                    self._dropped.clear()
                    await self._dropped.wait()

    async def wait(self, timeout: float | None) -> None:
        """Wait until there is a record, for at most `timeout` seconds."""
        if not self._records:
            self._arrived.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._arrived.wait()

    def waited(self) -> Millis:
        """How long the oldest record has been here."""
        return steady_clock() - self._arrivals[0] if self._arrivals else 0

    def peek(self) -> list[Record]:
        """The oldest records, as many as fit in a step. The first is taken however large it is."""
        taken: list[Record] = []
        size = 0
        for record in islice(self._records, MAX_EVENTS_PER_STEP):
            size += len(record.value)
            if taken and size > MAX_EVENT_BYTES_PER_STEP:
                break
            taken.append(record)
        return taken

    def drop(self, count: int) -> None:
        for _ in range(count):
            self._bytes -= len(self._records.popleft().value)
            self._arrivals.popleft()
        self._dropped.set()
