"""Turns steps into a stored journal, honest or forged."""

import asyncio

from msgspec.structs import replace

from tenure.schemas.avro.codec import STEPS
from tenure.services.audit.chain import chain_of
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.journal import BARRIER, journal_message, messages_of
from tenure.streams.log import Record


def rechained(steps):
    """Renumber the steps and recompute their hashes, as a forger who knows the format would."""
    linked, previous = [], ""
    for number, step in enumerate(steps, 1):
        linked.append(replace(step, number=number, previous=previous))
        previous = hash_of(linked[-1])
    return linked


def hash_of(step):
    return journal_message(STEPS.encode(step)).key.decode()


def records_of(steps):
    forms = (journal_message(STEPS.encode(step)) for step in steps)
    return [Record(topic, offset, value, key) for offset, (topic, value, key) in enumerate(forms)]


def chain_from(records):
    async def batches():
        yield records

    return chain_of(batches())


async def commit_steps(log, steps):
    """Commit as a new leader would: a barrier, then each step with its decisions."""
    async with log.lead() as writer:
        await writer.commit([BARRIER, *(each for step in steps for each in messages_of(step))])


def store_in_home(home, steps):
    async def commit():
        log = await EmbeddedLog.open(home / "log.db")
        await commit_steps(log, steps)
        await log.close()

    home.mkdir(exist_ok=True)
    asyncio.run(commit())
