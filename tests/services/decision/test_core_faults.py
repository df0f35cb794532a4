"""A bug in the core costs the event that set it off, and nothing else."""

import pytest

from tenure.schemas.decisions import Admit, Finish, Place, Refusal, Refuse
from tenure.schemas.events import CancelRequested, HostJoined, JobSubmitted
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest
from tenure.services.audit.chain import chain_of
from tenure.services.audit.verify import verify
from tenure.services.decision import core_faults
from tenure.services.decision.service import DecisionService
from tenure.services.policy import core
from tenure.services.policy.handlers import dispatch
from tenure.streams.topics import Topic
from tests.services.decision.test_service import ask, made
from tests.support.waiting import until


def job(name, **fields):
    return JobSubmitted(JobRequest("ada", name=name, key=name, **fields))


@pytest.fixture(autouse=True)
async def cluster(log, start):
    start(DecisionService(log).run())
    await ask(log, [HostJoined(HostSpec("h", 8, 8))])
    yield
    assert (await verify(chain_of(log.read(Topic.JOURNAL, 0)))).decided_again


def break_the_cycle(monkeypatch, is_poisoned):
    cycle = core.cycle

    def broken(plan):
        cycle(plan)
        if any(map(is_poisoned, plan.cluster.live.values())):
            raise ZeroDivisionError

    monkeypatch.setattr(core, "cycle", broken)


async def check_only_the_poison_is_refused(log):
    await ask(log, [job("before"), job("poison"), job("after")])
    admitted = [(admit.job, admit.request.name) for admit in await made(log, Admit)]
    assert admitted == [(1, "before"), (2, "after")]
    assert [(r.refusal, r.key) for r in await made(log, Refuse)] == [(Refusal.FAULT, "poison")]
    assert [place.job for place in await made(log, Place)] == [1, 2]


async def test_an_event_whose_answer_fails_half_way_is_refused(log, monkeypatch, caplog):
    submit = dispatch._HANDLERS[JobSubmitted]

    def broken(cluster, now, event):
        yield from submit(cluster, now, event)
        if event.request.name == "poison":
            raise ZeroDivisionError

    monkeypatch.setitem(dispatch._HANDLERS, JobSubmitted, broken)
    await check_only_the_poison_is_refused(log)
    assert "ZeroDivisionError" in caplog.text


async def test_an_event_that_breaks_the_cycle_is_found_and_refused(log, monkeypatch):
    break_the_cycle(monkeypatch, lambda job: job.request.name == "poison")
    await check_only_the_poison_is_refused(log)


async def test_a_job_that_breaks_the_cycle_only_later_can_be_cancelled(log, monkeypatch):
    monkeypatch.setattr(core_faults, "CYCLE_RETRY", 300)
    poisoned = set()
    break_the_cycle(monkeypatch, lambda job: job.id in poisoned)
    await ask(log, [job("poison", hold=True)])
    poisoned.add(1)
    await ask(log, [job("innocent")])
    assert not await made(log, Place)
    await ask(log, [CancelRequested(1, "ada")])
    assert [finish.job for finish in await made(log, Finish)] == [1]
    assert [place.job for place in await until(lambda: made(log, Place), "a start")] == [2]
    poisoned.clear()
