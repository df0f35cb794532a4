"""The decision service on a real log: each event is answered once, whatever befalls a leader."""

import time
from collections import Counter
from itertools import groupby

import pytest
from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply
from tenure.schemas.avro.codec import DECISIONS, STEPS
from tenure.schemas.decisions import Admit, Finish, Refusal, Stop
from tenure.schemas.events import CancelRequested, HostJoined, JobSubmitted, RunExited
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Command, Ending, JobRequest
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP, MAX_EVENTS_PER_STEP
from tenure.schemas.units import DAY
from tenure.services.decision.service import DecisionService
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.events import send
from tenure.streams.journal import BARRIER, BrokenJournal, Head, is_barrier, read_step
from tenure.streams.log import LogUnavailable, Message
from tenure.streams.topics import Topic
from tests.support.api import stop
from tests.support.storage.journals import commit_steps
from tests.support.storage.records import read_all, values_in
from tests.support.waiting import until


def submission(**fields):
    """It has no key, so to take it in twice would make two jobs."""
    return JobSubmitted(JobRequest("ada", Command(("secret",), "/"), **fields))


async def steps_in(log):
    """Checked to be one chain."""
    steps, head = [], Head()
    for record in await read_all(log, Topic.JOURNAL):
        if not is_barrier(record):
            steps.append(read_step(record, head))
            head = head.after(record)
    return steps


async def made(log, kind):
    return [d for step in await steps_in(log) for d in step.decisions() if isinstance(d, kind)]


async def ask(log, events):
    """Send events of one topic, and give the journal once it has answered the last."""
    last = (await send(log, events))[-1], events[-1]

    async def answered():
        steps = await steps_in(log)
        return any((i.offset, i.event) == last for step in steps for i in step.intakes) and steps

    return await until(answered, "an answer")


@pytest.fixture
def lead(start):
    async def lead_on(log, cpus=4):
        task = start(DecisionService(log).run())
        await ask(log, [HostJoined(HostSpec("h-1", 8, cpus))])
        return task

    return lead_on


async def test_decisions_are_published_in_order_and_without_secrets(log, lead):
    await lead(log)
    steps = await ask(log, [submission(gpus=8), submission(gpus=3 * 8)])
    values = await values_in(log, Topic.DECISIONS)
    assert list(map(DECISIONS.decode, values)) == [d for step in steps for d in step.published()]
    assert not any(b"secret" in value for value in values)
    assert (await made(log, Admit))[0].request.command.argv == ("secret",)


async def test_a_flood_is_taken_in_bounded_steps_with_each_event_once(log, lead):
    flood = 2 * MAX_EVENTS_PER_STEP + 1
    await lead(log, cpus=1)
    await ask(log, [submission()] * (flood + 1))
    steps = await ask(log, [CancelRequested(job, "ada") for job in range(2, flood + 2)])

    offsets = [i.offset for step in steps for i in step.intakes if i.topic == Topic.JOBS]
    assert offsets == list(range(2 * flood + 1))
    assert len(await made(log, Finish)) == flood
    for step in steps:
        assert len(step.intakes) <= MAX_EVENTS_PER_STEP
        assert sum(len(intake.answer) for intake in step.intakes[:-1]) < MAX_DECISIONS_PER_STEP


async def test_a_record_that_is_no_event_is_refused_and_the_next_is_answered(log, lead):
    await lead(log)
    await log.append(Topic.JOBS, [b"garbage"])
    _, garbage, job = [i for step in await ask(log, [submission()]) for i in step.intakes]
    assert garbage.answer[0].refusal is Refusal.UNREADABLE and garbage.event.size == 7
    assert job.answer[0].job == 1


async def test_it_wakes_by_itself_when_the_core_asks(log, lead):
    await lead(log)
    await ask(log, [submission(time_limit=1000)])
    await ask(log, [submission(name="the last event")])
    (stopped,) = await until(lambda: made(log, Stop), "the time limit")
    assert stopped.job == 1


async def test_a_restart_takes_what_came_meanwhile_and_nothing_from_before(log, lead):
    first = await lead(log)
    before = await ask(log, [submission(name="before")])
    await stop(first)
    await send(log, [submission(name="meanwhile")])
    await lead(log)
    steps = await ask(log, [submission(name="after")])
    admitted = [(each.job, each.request.name) for each in await made(log, Admit)]
    assert admitted == [(1, "before"), (2, "meanwhile"), (3, "after")]
    assert steps[-1].epoch > before[-1].epoch


@pytest.mark.parametrize("stored", [False, True])
async def test_a_commit_of_unknown_fate_is_neither_lost_nor_made_twice(open_log, lead, stored):
    faults = [LogUnavailable("no answer in time")]

    class Doubtful(EmbeddedLog):
        async def write(self, messages, fence=None):
            if not (faults and fence and b"doubtful" in messages[0].value):
                return await super().write(messages, fence)
            if stored:
                await super().write(messages, fence)
            raise faults.pop()

    log = await open_log(Doubtful)
    await lead(log)
    await ask(log, [submission(name="doubtful")])
    await ask(log, [submission(name="next")])
    admitted = [(each.job, each.request.name) for each in await made(log, Admit)]
    assert admitted == [(1, "doubtful"), (2, "next")] and not faults


@pytest.mark.parametrize("stored", [False, True])
async def test_of_two_gangs_one_holds_all_wherever_the_leader_dies(open_log, lead, stored):
    attempts = Counter()

    class Dying(EmbeddedLog):
        """The first commit of every step is its leader's last."""

        async def write(self, messages, fence=None):
            if fence and messages[0] != BARRIER:
                attempts[number := STEPS.decode(messages[0].value).number] += 1
                if attempts[number] == 1:
                    if stored:
                        await super().write(messages, fence)
                    raise LogUnavailable("the leader dies")
            return await super().write(messages, fence)

    log, hosts = await open_log(Dying), ("h-1", "h-2", "h-3", "h-4")
    await lead(log)
    await ask(log, [HostJoined(HostSpec(host, 8, 4)) for host in hosts[1:]])
    await ask(log, [submission(gpus=32)] * 2)
    await ask(log, [RunExited(1, 1, hosts[0], Ending.EXITED, 0)])
    steps = await ask(log, [RunExited(1, 1, host, Ending.EXITED, 0) for host in hosts[1:]])

    cluster, holdings = Cluster(), []
    for step in steps:
        for decision in step.decisions():
            apply(cluster, decision, step.time)
            holdings.append({job.id: job.run.hosts for job in cluster.live.values() if job.run})
    assert [held for held, _ in groupby(holdings)] == [{}, {1: hosts}, {}, {2: hosts}]
    assert len({step.epoch for step in steps}) >= 5


async def test_it_stops_though_it_is_told_to_just_as_its_log_fails(open_log, start):
    faults = [LogUnavailable("no answer in time")]

    class Failing(EmbeddedLog):
        async def write(self, messages, fence=None):
            if not (faults and fence) or messages[0] == BARRIER:
                return await super().write(messages, fence)
            task.cancel()
            raise faults.pop()

    log = await open_log(Failing)
    task = start(DecisionService(log).run())
    await send(log, [submission()])
    await until(task.cancelled, "the service to stop")


async def test_two_that_both_believe_they_lead_write_one_chain(open_log, lead, caplog):
    """The embedded log holds no election, so only the fence stands between them."""
    logs = [await open_log(), await open_log()]
    for log in logs:
        await lead(log)
    sent = 0
    while len({step.epoch for step in await steps_in(log)}) < 4:
        steps = await ask(logs[sent % 2], [submission()])
        sent += 1
    assert [each.job for each in await made(log, Admit)] == list(range(1, sent + 1))
    assert [step.epoch for step in steps] == sorted(step.epoch for step in steps)
    assert "not deciding: another decision service has taken the lead" in caplog.text


async def test_time_goes_on_from_a_journal_that_is_ahead_of_the_clock(log, lead):
    await stop(await lead(log))
    (last,) = await steps_in(log)
    previous = (await read_all(log, Topic.JOURNAL))[-1].key.decode()
    ahead = replace(last, number=2, previous=previous, time=last.time + DAY)
    await commit_steps(log, [ahead])
    await lead(log)
    assert ahead.time <= (await steps_in(log))[2].time < ahead.time + DAY


async def test_setting_the_wall_clock_does_not_move_a_leaders_time(log, lead, monkeypatch):
    await lead(log)
    tomorrow = time.time_ns() + DAY * 1_000_000
    monkeypatch.setattr(time, "time_ns", lambda: tomorrow)
    first, *_, last = await ask(log, [submission()])
    assert 0 <= last.time - first.time < DAY // 2


async def test_it_decides_nothing_on_a_damaged_journal(log, lead):
    await stop(await lead(log))
    (last,) = await steps_in(log)
    await log.write([Message(Topic.JOURNAL, STEPS.encode(last), b"another hash")])
    end = await log.end(Topic.JOURNAL)
    with pytest.raises(BrokenJournal, match="step 2"):
        await DecisionService(log).run()
    assert await log.end(Topic.JOURNAL) == end
