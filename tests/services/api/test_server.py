"""Starting, stopping, TLS, and what callers see while another part is down."""

import asyncio
import sqlite3
import ssl
import subprocess
from contextlib import closing

import aiohttp
import pytest

from tenure.projections.sql.position import WrongDatabase
from tenure.schemas.http.people import Role
from tenure.schemas.units import DAY
from tenure.services.api.auth import authentication
from tenure.services.api.server import expire
from tenure.services.decision.service import DecisionService
from tests.support.api import Caller, running_lab, stop, submission
from tests.support.servers import LocalPostgres
from tests.support.waiting import until


async def test_with_no_decision_service_a_submission_is_503_and_safe_to_repeat(lab, patience):
    await stop(lab.deciding)
    body = submission(key="once", environment={"SEED": "7"})
    patience(0.2)
    for _ in range(2):
        assert "same key" in await lab.admin.refusal(503, "POST", "jobs", body)
    assert "has no key" in await lab.admin.refusal(503, "POST", "jobs", submission(gpus=12))
    assert await lab.admin.get("jobs") == []

    patience()
    await expire(lab.backend, lab.backend.follower.now() + 9 * DAY)
    lab.start(DecisionService(lab.log))
    assert (await lab.admin.post("jobs", body))["id"] == 1
    assert len(await lab.admin.get("jobs", all="true")) == 1
    assert (await lab.admin.get("agent/h-1/jobs/1/launch"))["environment"] == {"SEED": "7"}


async def test_a_log_that_does_not_answer_is_503(lab, patience, tmp_path):
    patience(0.2)
    with closing(sqlite3.connect(tmp_path / "log.db", timeout=90)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        refusal = await lab.admin.refusal(503, "POST", "jobs", submission(key="once"))
    assert "the log" in refusal and "same key" in refusal
    patience()
    assert (await lab.admin.submit(key="once"))["id"] == 1


async def test_with_no_processor_only_history_is_503(lab, patience):
    await stop(lab.processing)
    await lab.admin.submit(key="first")
    assert (await lab.admin.finish(1))["runs"][0]["outcome"] == "finished"
    patience(0.2)
    assert "processor" in await lab.admin.refusal(503, "GET", "decisions")


async def test_hosts_and_jobs_go_on_while_postgresql_is_down(open_log, open_database, monkeypatch):
    monkeypatch.setattr(authentication, "CACHED_SECONDS", 0)
    with LocalPostgres() as server:
        async with running_lab(await open_log(), await open_database(server.address)) as lab:
            unseen = await lab.caller("audit", Role.AUDITOR)
            await lab.admin.submit()
            server.kill()
            await lab.admin.post("agent/h-1/heartbeat")
            assert (await lab.admin.finish(1))["state"] == "succeeded"
            assert "PostgreSQL" in await unseen.refusal(503, "GET", "jobs")

            await asyncio.to_thread(server.start)
            decisions = (await unseen.get("decisions", job=1))["decisions"]
            assert [each["type"] for each in decisions] == ["admit", "place", "end_run", "finish"]


async def test_it_stops_during_a_long_poll_quietly_and_can_run_again(lab, caplog):
    await lab.admin.submit()
    async with aiohttp.ClientSession() as session:
        poll = Caller(session, lab.url, lab.admin.secret).get("jobs/1", wait=30)
        waiting = asyncio.create_task(poll)
        await until(lambda: lab.backend.notifier._listeners)
        await stop(lab.serving)
        assert not lab.backend.notifier._listeners
        await stop(waiting)
    assert not caplog.records

    lab.start(lab.server)
    await lab.server.ready.wait()
    assert (await lab.admin.get("jobs/1"))["state"] == "running"


async def test_another_clusters_database_is_refused(lab, open_log):
    await lab.backend.lookup.history()
    lab.log = await open_log("other.db")
    with pytest.raises(WrongDatabase, match="belongs to another cluster"):
        await lab.start_api()


async def test_it_serves_tls(lab, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    *_, url = await lab.start_api(tls=tls)
    trust = ssl.create_default_context(cafile=certificate)
    async with lab.session.get(f"{url}/healthz", ssl=trust) as response:
        assert (await response.json())["step"] == lab.backend.follower.step
