"""Copies a verified archive into an empty log and database. It can be cut off and run again.

The store goes first, in one transaction, and then the steps. Each batch of steps commits with its
decisions, so the log always holds a valid prefix of the archive's journal. A restore then adds a
step of its own, in which every host is lost.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.sql.store.backup import dump_store, restore_store
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.errors import BadInput
from tenure.schemas.events import HostSilent
from tenure.schemas.steps import Intake, Step
from tenure.schemas.times import wall_clock
from tenure.services.audit.archive import Archive, End
from tenure.services.audit.chain import Chain, chain_of, head_of
from tenure.services.policy.core import POLICY_VERSION, decide
from tenure.streams.events import send
from tenure.streams.journal import BARRIER, Head, messages_of, refuse_lost_journal
from tenure.streams.log import Log, Message, Record, Writer
from tenure.streams.topics import Topic

COMMIT_MESSAGES = 2000
COMMIT_BYTES = 512 * 1024  # The step that crosses either limit still commits whole.
ELECTION_SECONDS = 60  # long enough for a killed import's leadership to expire

_REMEDY = (
    "Import into an empty log: set TENURE_HOME to a new folder, "
    "or give --kafka with a TENURE_KAFKA_PREFIX that is not in use."
)


async def imported_so_far(archive: Archive, log: Log) -> Head:
    """How far this archive has been imported. Raises if the log holds anything else."""
    head = await head_of(log)
    if not head.step:
        await refuse_lost_journal(log)
        return head
    if head.origin != archive.end.origin:
        raise BadInput(f"the log is not empty: it holds another cluster's journal. {_REMEDY}")
    async with aclosing(chain_of(archive.batches())) as chain:
        async for link in chain:
            if link.step.log == log.id:
                break  # A step that was decided here was not imported.
            if link.head == head:
                return head
        else:
            if await _holds_step(log, archive.end.head):
                return head
    raise BadInput(f"the log is not empty: this cluster has already run on it. {_REMEDY}")


async def _holds_step(log: Log, hash: str) -> bool:
    async with aclosing(log.read(Topic.JOURNAL)) as batches:
        async for records in batches:
            if any(record.key == hash.encode() for record in records):
                return True
    return False


def refuse_if_whole(head: Head, end: End) -> None:
    if head.step >= end.steps:
        raise BadInput(
            f"the log is not empty: it already holds all {end.steps:,} steps of this archive. "
            "Start the cluster with `tenure up`."
        )


async def load_store(archive: Archive, database: Database, is_resumed: bool) -> None:
    """Load the archive's store, unless an earlier attempt did."""
    check_origin(database, await read_position(database), archive.end.origin)
    if is_resumed and await Tokens(database).version():
        return  # Its rows may have been trimmed since, or have gained this release's columns.
    held = hashlib.sha256()
    async for rows in dump_store(database):
        held.update(rows)
    if held.hexdigest() != archive.end.store:
        try:
            await restore_store(database, archive.store())
        except BadInput as error:
            raise BadInput(f"{error} To keep the store that it has, add --no-store.") from error


async def append_steps(chain: Chain, log: Log, after: Head) -> None:
    """Append the steps that follow `after`, as the log's leader, so that nobody else writes."""
    async with AsyncExitStack() as stack:
        writer = await _take_the_lead(log, stack)
        await writer.commit([BARRIER])
        if await head_of(log) != after:
            raise BadInput("something else has just written to the log. Stop it, and import again.")
        async for messages in await stack.enter_async_context(aclosing(_commits(chain, after))):
            await writer.commit(messages)


async def lose_hosts(log: Log, replica: Replica) -> None:
    """Mark every host as lost before any service starts. The replica is brought up to the end.

    The hosts may still run jobs from after the backup, whose ids will be given out again. A lost
    host gets no work until its agent has killed those and rejoined, so no stale report can count.
    """
    async with AsyncExitStack() as stack:
        writer = await _take_the_lead(log, stack)
        await replica.catch_up(log)
        cluster = replica.cluster
        while events := [HostSilent(name) for name, h in cluster.hosts.items() if h.lost is None]:
            (epoch,) = await writer.commit([BARRIER])
            now = max(wall_clock(), cluster.time)
            decided = decide(cluster, now, events, new_leader=True)
            del events[len(decided.answers) :]  # A full step leaves these for the next.
            taken = zip(await send(log, events), events, decided.answers, strict=True)
            step = Step(
                number=replica.head.step + 1,
                previous=replica.head.hash,
                epoch=epoch,
                time=now,
                policy_version=POLICY_VERSION,
                log=log.id,
                intakes=tuple(Intake(Topic.HOSTS.value, *each) for each in taken),
                cycle=decided.cycle,
            )
            messages = messages_of(step)
            topic, value, key = messages[0]
            replica.pass_over(step, Record(topic, (await writer.commit(messages))[0], value, key))


async def _take_the_lead(log: Log, stack: AsyncExitStack) -> Writer:
    try:
        async with asyncio.timeout(ELECTION_SECONDS):
            return await stack.enter_async_context(log.lead())
    except TimeoutError:
        raise BadInput(
            "a decision service, or another import, leads this log. Stop it, and import again."
        ) from None


async def _commits(chain: Chain, after: Head) -> AsyncGenerator[list[Message], None]:
    messages, size = list[Message](), 0
    async with aclosing(chain):
        async for step, stored, _ in chain:
            if step.number <= after.step:
                continue
            for message in messages_of(step, stored):
                messages.append(message)
                size += len(message.value)
            if len(messages) >= COMMIT_MESSAGES or size >= COMMIT_BYTES:
                yield messages
                messages, size = [], 0
    if messages:
        yield messages
