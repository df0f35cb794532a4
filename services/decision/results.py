"""How the work beside a leader tells the core what came of a call or an order."""

import asyncio
from contextlib import aclosing, suppress

from tenure.schemas.events import CallEnded, OrderCarriedOut
from tenure.streams.events import decode_event, send
from tenure.streams.log import Log, LogUnavailable
from tenure.streams.topics import Topic

PAUSE_SECONDS = 1.0

Outcome = CallEnded | OrderCarriedOut


async def report_result(log: Log, outcome: Outcome) -> None:
    while True:
        with suppress(LogUnavailable):
            await send(log, [outcome])
            return
        await asyncio.sleep(PAUSE_SECONDS)


async def reported_numbers(log: Log, unread: int, kind: type[Outcome]) -> set[int]:
    """The numbers whose outcome an earlier leader left in the log, for no step to take in."""
    numbers: set[int] = set()
    async with aclosing(log.read(Topic.HOSTS, unread)) as batches:
        async for records in batches:
            events = map(decode_event, records)
            numbers.update(each.number for each in events if isinstance(each, kind))
    return numbers
