import asyncio

import pytest

from tenure.projections.processors.journal import Processor
from tenure.schemas.events import DrainRequested
from tenure.services.api.monitoring import lag
from tenure.services.decision import leader, leader_heartbeat
from tenure.services.decision.service import DecisionService
from tenure.streams.events import send
from tenure.streams.topics import Topic
from tests.support.api import Caller, stop
from tests.support.monitoring import scrape
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def quick_heartbeats(monkeypatch):
    monkeypatch.setattr(leader_heartbeat, "LEADER_HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(lag, "LEADER_HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(lag, "LINGER_SECONDS", 0)
    monkeypatch.setattr(lag, "LIMIT_SECONDS", 1.5)


async def health(lab, **query):
    return await Caller(lab.session, lab.url, None).send("GET", "/healthz", **query)


async def until_faults_are(lab, *services):
    async def reached():
        status, report = await health(lab)
        assert status == (503 if report["faults"] else 200)
        return tuple(report["faults"]) == services and report

    return await until(reached, f"the faults to be {services}")


async def test_an_idle_cluster_is_well_and_writes_no_step(lab):
    end, heartbeats = await lab.log.end(Topic.JOURNAL), await lab.log.end(Topic.USAGE)

    async def has_outlasted_the_limit():
        return await lab.log.end(Topic.USAGE) > heartbeats + 20

    await until(has_outlasted_the_limit)
    report = await until_faults_are(lab)
    assert report["leader_version"] == report["version"]
    assert await lab.log.end(Topic.JOURNAL) == end
    assert (await scrape(lab.admin))["tenure_step_seconds_count",] == report["step"]


async def test_a_decision_service_that_is_gone_is_named_until_another_leads(lab):
    await stop(lab.deciding)
    report = await until_faults_are(lab, "decision")
    assert report["lag"]["decision"] >= 1.5 and "s behind" in report["faults"]["decision"]
    assert (await health(lab, service="api"))[0] == 200
    assert (await health(lab, service="decision"))[0] == 503
    lab.start(DecisionService(lab.log))
    await until_faults_are(lab)


async def test_a_leader_that_lives_and_decides_nothing_is_named(lab, monkeypatch):
    monkeypatch.setattr(leader.Leader, "_step", lambda _: asyncio.Future())
    await send(lab.log, [DrainRequested("h-1", "admin", "")])
    await until_faults_are(lab, "decision")
    assert lab.server.monitoring.lag.leader_heartbeat.waited > 0


async def test_a_processor_that_is_gone_is_named_on_an_idle_cluster(lab):
    await lab.admin.get("decisions")  # SQL has caught up with the journal.
    await stop(lab.processing)
    await until_faults_are(lab, "processor")
    lab.start(Processor(lab.log, lab.database))
    await until_faults_are(lab)
