"""The usage processor, which adds the samples on `tenure.usage` to the totals in the store.

It also stores its offset after each of the leader's heartbeats, which shows that it is alive.
"""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import aclosing

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.usage import RollUps
from tenure.schemas.avro.codec import Undecodable
from tenure.schemas.events import UsageEvent
from tenure.schemas.system.retry import retry
from tenure.schemas.times import wall_clock
from tenure.schemas.units import HOUR, Millis
from tenure.schemas.usage import Pulse, UsageSampled
from tenure.streams.events import decode_usage
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

RECORDS_PER_TRANSACTION = 500
LINGER_SECONDS = 0.5  # This lets samples gather, so that they take fewer transactions.
MANY_RECORDS, LINGER_SECONDS_FOR_MANY = 50, 2.0
EXPIRE_EVERY: Millis = HOUR

logger = logging.getLogger(__name__)


class UsageProcessor:
    def __init__(self, log: Log, database: Database) -> None:
        self.next_offset = 0
        self._log = log
        self._roll_ups = RollUps(database)
        self._has_unowned = True  # An earlier processor may have left some.
        self._expired_at: Millis = 0

    async def start(self) -> None:
        self.next_offset = await self._roll_ups.next_offset(self._log.id)

    async def run(self) -> None:
        await retry(self.start, logger=logger)
        await retry(self._follow, logger=logger)

    async def handle(self, records: Sequence[Record]) -> None:
        """Return once SQL holds these records' samples, retrying through any outage."""
        events, offset = list(_events_in(records)), records[-1].offset
        samples = [event for event in events if isinstance(event, UsageSampled)]
        if not samples and any(isinstance(event, Pulse) for event in events):
            await retry(lambda: self._roll_ups.save_offset(self._log.id, offset), logger=logger)
        await retry(lambda: self._count(samples, offset, wall_clock()), logger=logger)
        self.next_offset = offset + 1

    async def _follow(self) -> None:
        async with aclosing(self._log.follow({Topic.USAGE: self.next_offset})) as batches:
            async for records in batches:
                await self.handle(records)
                if len(records) < RECORDS_PER_TRANSACTION:
                    are_many = len(records) >= MANY_RECORDS
                    await asyncio.sleep(LINGER_SECONDS_FOR_MANY if are_many else LINGER_SECONDS)

    async def _count(self, samples: Sequence[UsageSampled], offset: int, now: Millis) -> None:
        if samples:
            await self._roll_ups.add(samples, self._log.id, offset, now)
        if samples or self._has_unowned:
            self._has_unowned = await self._roll_ups.find_owners(now)
        if abs(now - self._expired_at) >= EXPIRE_EVERY:
            await self._roll_ups.expire(now)
            self._expired_at = now


def _events_in(records: Sequence[Record]) -> Iterator[UsageEvent]:
    for record in records:
        try:
            yield decode_usage(record)
        except Undecodable:  # The leader reads this topic too, and logs the reason.
            continue
