"""The journal as a hash chain: how a step is stored, and how a reader verifies it."""

import hashlib
from contextlib import aclosing
from itertools import filterfalse

from tenure.schemas.avro.codec import DECISIONS, STEPS, Undecodable, UnknownSchema
from tenure.schemas.errors import TenureError
from tenure.schemas.formats import NewerFormat
from tenure.schemas.frozen import Frozen
from tenure.schemas.steps import Step
from tenure.streams.log import Log, Message, Record
from tenure.streams.topics import Topic

# A new leader commits this and reads up to it, and then knows that it has seen every step.
BARRIER = Message(Topic.JOURNAL, b"", b"barrier")


class BrokenJournal(TenureError):
    """A step is missing, altered or unreadable."""

    def __init__(self, step: int, fault: str) -> None:
        super().__init__(f"step {step} of the journal {fault}")
        self.step = step


class Head(Frozen, frozen=True):
    """The last step of a chain. The hash of the first, `origin`, identifies the cluster."""

    step: int = 0
    hash: str = ""
    origin: str = ""

    def after(self, record: Record) -> "Head":
        digest = record.key.decode()
        return Head(self.step + 1, digest, self.origin or digest)


def is_barrier(record: Record) -> bool:
    return (record.key, record.value) == (BARRIER.key, BARRIER.value)


def journal_message(value: bytes) -> Message:
    """A step's bytes, keyed by their hash, so that a change to the last step is detected too."""
    return Message(Topic.JOURNAL, value, hashlib.sha256(value).hexdigest().encode())


def messages_of(step: Step, stored: bytes | None = None) -> list[Message]:
    """The step's own record, then its decisions for others to read. Commit them as one.

    A step that is copied from another log keeps the bytes that were `stored` there.
    """
    published = [Message(Topic.DECISIONS, DECISIONS.encode(each)) for each in step.published()]
    return [journal_message(stored or STEPS.encode(step)), *published]


def read_step(record: Record, head: Head) -> Step:
    """Decode the step in a record, and check that it follows `head`."""
    expected = head.step + 1
    if journal_message(record.value).key != record.key:
        raise BrokenJournal(expected, "was altered: its bytes do not match its hash")
    try:
        step = STEPS.decode(record.value)
    except UnknownSchema as fault:  # The hash is right, so the record is not damaged.
        raise NewerFormat(
            f"a newer Tenure wrote step {expected} of the journal: {fault}. Upgrade this one."
        ) from fault
    except Undecodable as fault:
        raise BrokenJournal(expected, f"cannot be read: {fault}") from fault
    if step.number != expected:
        raise BrokenJournal(expected, f"is missing: step {step.number} stands in its place")
    if step.previous != head.hash:
        raise BrokenJournal(head.step, f"was altered: step {expected} holds another hash for it")
    return step


async def refuse_lost_journal(log: Log) -> None:
    """Refuse a log that has decisions but no steps, which means that its journal was emptied.

    A leader would handle the old events again, and every job ever submitted would run again.
    """
    # The order matters, since the first step may be committed between the two reads.
    if await _first_record(log, Topic.DECISIONS) and not await _first_record(log, Topic.JOURNAL):
        raise TenureError(
            f"{Topic.JOURNAL} holds no step, but {Topic.DECISIONS} has records: the journal was "
            "deleted and made again. Delete all of the topics or choose another "
            "TENURE_KAFKA_PREFIX, then restore the journal with `tenure audit import`."
        )


async def read_origin(log: Log) -> str:
    """The hash of the journal's first step, or "" if the journal is empty."""
    first = await _first_record(log, Topic.JOURNAL)
    return first.key.decode(errors="replace") if first else ""


async def _first_record(log: Log, topic: Topic) -> Record | None:
    async with aclosing(log.read(topic)) as batches:
        async for records in batches:
            if first := next(filterfalse(is_barrier, records), None):
                return first
    return None
