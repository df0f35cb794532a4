"""What one step may take from the inbox, and how much the inbox holds."""

import asyncio

import pytest

from tenure.schemas.limits import MAX_EVENT_BYTES_PER_STEP, MAX_EVENTS_PER_STEP
from tenure.services.decision.inbox import MAX_WAITING, MAX_WAITING_BYTES, Inbox
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.topics import Topic
from tests.support.waiting import until


class CountingLog(EmbeddedLog):
    """Gives records one at a time, and counts them."""

    given = 0

    async def follow(self, start):
        async for records in super().follow(start):
            for record in records:
                self.given += 1
                yield [record]


async def take(inbox):
    await inbox.wait(None)
    records = inbox.peek()
    inbox.drop(len(records))
    return records


async def test_it_starts_at_the_given_offsets_and_keeps_what_is_not_dropped(log, start):
    await log.append(Topic.JOBS, [b"old", b"a", b"b"])
    start((inbox := Inbox()).fill(log, {Topic.JOBS: 1}))
    await inbox.wait(None)
    inbox.drop(1)
    assert [record.value for record in await take(inbox)] == [b"b"]

    await inbox.wait(0)
    assert inbox.peek() == []
    waiting = asyncio.create_task(take(inbox))
    await log.append(Topic.ADMIN, [b"c"])
    assert [record.value for record in await waiting] == [b"c"]


async def test_a_step_is_bounded_in_bytes_and_yet_takes_any_one_record(log, start):
    half = MAX_EVENT_BYTES_PER_STEP // 2
    await log.append(Topic.JOBS, [bytes(size) for size in (half, half, 1, 3 * half, 1)])
    start((inbox := Inbox()).fill(log, {}))
    sizes = [[len(record.value) for record in await take(inbox)] for _ in range(4)]
    assert sizes == [[half, half], [1], [3 * half], [1]]


@pytest.mark.parametrize(("size", "held"), [(1, MAX_WAITING), (MAX_WAITING_BYTES // 8, 8)])
async def test_a_backlog_stays_in_the_log_and_comes_in_order(open_log, start, size, held):
    log = await open_log(CountingLog)
    offsets = await log.append(Topic.JOBS, [bytes(size)] * (2 * held))
    start((inbox := Inbox()).fill(log, {}))
    await until(lambda: log.given >= held, "the inbox to fill")
    await log.end(Topic.JOBS)  # A read that it had begun would end before this.
    assert log.given == held

    taken = []
    while len(taken) < len(offsets):
        records = await take(inbox)
        assert len(records) <= MAX_EVENTS_PER_STEP
        taken += [record.offset for record in records]
    assert taken == offsets
