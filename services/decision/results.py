"""Reports to the core, as an event, how a webhook call or an order to a provider ended."""

from contextlib import aclosing

from tenure.schemas.events import CallEnded, OrderCarriedOut
from tenure.schemas.system.retry import retry
from tenure.streams.events import decode_event, send
from tenure.streams.log import Log, LogUnavailable
from tenure.streams.topics import Topic

Result = CallEnded | OrderCarriedOut


async def report_result(log: Log, result: Result) -> None:
    await retry(lambda: send(log, [result]), on=LogUnavailable)


async def reported_numbers(log: Log, first_unread: int, kind: type[Result]) -> set[int]:
    """The calls or orders whose result is in the log, but not yet in a step.

    An earlier leader has finished these, so a new one must not repeat them.
    """
    numbers: set[int] = set()
    async with aclosing(log.read(Topic.HOSTS, first_unread)) as batches:
        async for records in batches:
            events = map(decode_event, records)
            numbers.update(each.number for each in events if isinstance(each, kind))
    return numbers
