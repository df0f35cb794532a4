"""Reads a journal from its first step, and checks that each holds the hash of the one before."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import filterfalse
from typing import NamedTuple

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.steps import Step
from tenure.streams.journal import BrokenJournal, Head, is_barrier, journal_message, read_step
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

Batches = AsyncGenerator[list[Record], None]  # from a log, the API or an archive


class ChainLink(NamedTuple):
    step: Step
    stored: bytes
    head: Head  # of the chain that ends with this step


Chain = AsyncGenerator[ChainLink, None]


async def chain_of(batches: Batches) -> Chain:
    """Raises `BrokenJournal` at a step that is altered or missing. An empty journal is refused."""
    head = Head()
    async with aclosing(batches):
        async for records in batches:
            for record in records:
                if not is_barrier(record):
                    step, head = read_step(record, head), head.after(record)
                    yield ChainLink(step, record.value, head)
    if not head.step:
        raise BadInput(
            "the journal holds no step: no cluster has run on this log, or it was emptied. "
            "Check TENURE_HOME, --kafka and TENURE_KAFKA_PREFIX."
        )


async def up_to(chain: Chain, last_step: int) -> Chain:
    """The first steps of a chain. It reads no further, so the rest may be broken."""
    reached = 0
    async with aclosing(chain):
        async for link in chain:
            yield link
            if (reached := link.step.number) == last_step:
                return
    raise BadInput(f"there is no step {last_step}: the journal has steps 1 to {reached}.")


async def head_of(log: Log) -> Head:
    """The last step of a log's journal. This is quick, since it checks no hash."""
    count, first, last = 0, b"", b""
    async with aclosing(log.read(Topic.JOURNAL)) as batches:
        async for records in batches:
            for record in records:
                if not is_barrier(record):
                    count, first, last = count + 1, first or record.key, record.key
    return Head(count, last.decode(errors="replace"), first.decode(errors="replace"))


async def check_links(log: Log) -> int:
    """Return the number of steps, or raise for the first broken link, with the remedy.

    It decodes only a step that looks wrong, so it is many times faster than `chain_of`.
    """
    head = Head()
    async with aclosing(log.read(Topic.JOURNAL)) as batches:
        async for records in batches:
            for record in filterfalse(is_barrier, records):
                is_linked = head.step and head.hash.encode() in record.value
                if not is_linked or journal_message(record.value).key != record.key:
                    try:
                        read_step(record, head)
                    except BrokenJournal as fault:
                        raise TenureError(with_remedy(fault)) from fault
                head = head.after(record)
    return head.step


def with_remedy(fault: BrokenJournal) -> str:
    export = f"tenure audit export FILE --store --step {fault.step - 1}"
    instead = f", or one of the steps before it: `{export}`" if fault.step > 1 else ""
    return f"{fault}. Restore a backup with `tenure audit import`{instead}."
