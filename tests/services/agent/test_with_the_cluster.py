"""Agents against the real API and decision service, on each of the two links."""

import asyncio
import base64
import os
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from tenure.projections.sql.database import Database
from tenure.schemas.config.cluster import Policy
from tenure.schemas.config.health import Health
from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.events import ConfigChanged, HostSilent
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.people import Role
from tenure.services.agent.agent import run_agents
from tenure.services.agent.links.api_link import ApiLink
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.events import send
from tests.support.agent.rig import alive, kill_processes_in
from tests.support.api import CONFIG, running_lab, stop
from tests.support.waiting import until

HOSTS = [HostSpec("h-1", 8, 4), HostSpec("h-2", 8, 4)]
AGENT = "tenure.services.agent"
both_links = pytest.mark.parametrize("by_log", [False, True], ids=["api", "log"])


@pytest.fixture
async def lab(tmp_path):
    log = await EmbeddedLog.open(tmp_path / "log.db")
    database = await Database.open(str(tmp_path / "tenure.db"))
    try:
        async with running_lab(log, database) as lab:
            lab.state, lab.work = tmp_path / "state", tmp_path / "work"
            lab.work.mkdir()
            yield lab
    finally:
        kill_processes_in(tmp_path)
        await database.close()
        await log.close()


@asynccontextmanager
async def agents(lab, by_log=False, hosts=HOSTS[:1], token=None):
    joined, log = asyncio.Event(), lab.log if by_log else None
    token = token or lab.admin.secret
    task = asyncio.create_task(
        run_agents(hosts, url=lab.url, token=token, folder=lab.state, log=log, joined=joined)
    )
    try:
        await until(lambda: joined.is_set() or task.done(), "the hosts to join")
        if task.done():
            task.result()
        yield
    finally:
        await stop(task)


async def submit(lab, script, **fields):
    given = {"folder": str(lab.work), "environment": {"PATH": os.environ["PATH"]}}
    job = await lab.admin.submit(command=["bash", "-c", script], budget="vision", **given, **fields)
    return job["id"]


async def ended(lab, job):
    async def view():
        found = await lab.admin.get(f"jobs/{job}", wait=5)
        return found if found["ended"] else None

    return await until(view, f"job {job} to end")


async def output(lab, job):
    page = await lab.admin.get(f"jobs/{job}/output")
    return b"".join(base64.b64decode(chunk["data"]) for chunk in page["chunks"]).decode()


async def says(lab, job, lines):
    async def said():
        found = (await output(lab, job)).splitlines()
        return found if len(found) >= lines else None

    return await until(said, f"job {job}'s output")


@both_links
async def test_a_gang_runs_and_one_members_failure_stops_the_other(lab, by_log):
    script = """echo $TENURE_HOST_RANK/$TENURE_HOST_COUNT $CUDA_VISIBLE_DEVICES
        if [ $TENURE_HOST_RANK = 0 ]; then touch up; sleep 1000; fi
        until [ -e up ]; do sleep 0.02; done; exit 3"""
    async with agents(lab, by_log, HOSTS):
        job = await submit(lab, script, gpus=16)
        view = await ended(lab, job)
    assert (view["state"], view["exit_code"], view["run"]) == ("failed", 3, 1)
    assert sorted(await says(lab, job, 2)) == ["0/2 0,1,2,3,4,5,6,7", "1/2 0,1,2,3,4,5,6,7"]


async def check_for_files(lab):
    """A host is then sick while `work` has a file of its name."""
    check = f"test ! -e {lab.work}/$TENURE_HOST || ! echo 'hot & dusty'"
    config = replace(CONFIG, health=Health(checks=("true", check), interval=500))
    await send(lab.log, [ConfigChanged(config, "admin")])

    async def is_applied():
        return (await lab.admin.get("agent/h-1/assignment"))["health"].get("checks")

    await until(is_applied, "the checks to be configured")


@both_links
async def test_a_host_that_is_sick_as_it_joins_gets_no_run(lab, by_log):
    await check_for_files(lab)
    (lab.work / "h-2").touch()
    await submit(lab, "true", gpus=8)  # It fills h-1.
    job = await submit(lab, "true", gpus=8)
    async with agents(lab, by_log, HOSTS[1:]):
        assert (await lab.admin.get("agent/h-2/assignment"))["care"]["site_checks"] == [2]
        assert "hot & dusty" in str(await lab.admin.get("hosts"))
        assert (await lab.admin.get(f"jobs/{job}"))["runs"] == []


async def test_a_gang_that_another_members_sick_host_brings_down_runs_again(lab):
    await check_for_files(lab)
    script = """if [ $TENURE_HOST = h-2 ]; then touch h-2; sleep 1000; fi
        until [ -e h-2 ]; do sleep 0.02; done; exit 3"""

    async def outcome():
        return next((run["outcome"] for run in (await lab.admin.get(f"jobs/{job}"))["runs"]), None)

    async with agents(lab, hosts=HOSTS):
        job = await submit(lab, script, gpus=16)
        assert await until(outcome, "the run to end") == "lost"
        assert (await lab.admin.get(f"jobs/{job}"))["state"] == "queued"


@both_links
async def test_a_preempted_job_saves_and_comes_back(lab, by_log):
    script = "trap 'echo saved; exit 0' TERM; echo run $TENURE_RUN; ((TENURE_RUN > 1)) || sleep 999"
    async with agents(lab, by_log):
        job = await submit(lab, script, gpus=8, min_runtime=0)
        await says(lab, job, 1)
        assert (await ended(lab, await submit(lab, "true", gpus=8)))["state"] == "succeeded"
        view = await ended(lab, job)
    assert [run["outcome"] for run in view["runs"]] == ["preempted", "finished"]
    assert [line for line in await says(lab, job, 3) if line != "Terminated"] == [
        *("run 1", "saved", "run 2")
    ]


@both_links
async def test_a_host_that_was_lost_kills_its_run_before_the_next_begins(lab, by_log):
    script = "if [ -e pid ]; then ! kill -0 $(<pid); else echo $$ | tee pid; sleep 1000; fi"
    async with agents(lab, by_log):
        job = await submit(lab, script)
        await says(lab, job, 1)
        await send(lab.log, [HostSilent("h-1")])
        view = await ended(lab, job)
    assert (view["state"], [run["outcome"] for run in view["runs"]]) == (
        "succeeded",
        ["lost", "finished"],
    )


@both_links
async def test_what_was_decided_while_the_agent_was_away_is_caught_up_on(lab, by_log):
    async with agents(lab, by_log):
        running = await submit(lab, "echo $$; sleep 1000")
        (pid,) = await says(lab, running, 1)
    stale, fresh = await submit(lab, "touch stale"), await submit(lab, "true")
    for job in (running, stale):
        await lab.admin.post(f"jobs/{job}/cancel")
    async with agents(lab, by_log):
        states = [(await ended(lab, job))["state"] for job in (running, stale, fresh)]
    assert states == ["cancelled", "cancelled", "succeeded"]
    assert not alive(int(pid)) and not (lab.work / "stale").exists()


async def test_an_agent_that_is_behind_the_log_launches_no_placement_that_has_ended(
    lab, monkeypatch
):
    turns, follow, asked = asyncio.Queue(), lab.log.follow, []

    async def one_at_a_time(start):
        async for records in follow(start):
            for record in records:
                await turns.get()
                yield [record]

    async def details(link, host, job, real=ApiLink.launch_details):
        asked.append(job)
        return await real(link, host, job)

    async with agents(lab):
        pass
    monkeypatch.setattr(ApiLink, "launch_details", details)
    monkeypatch.setattr(lab.log, "follow", one_at_a_time)
    async with agents(lab, by_log=True):
        job = await submit(lab, "touch ran")
        await lab.admin.end_run(job)
        await ended(lab, job)
        turns.put_nowait("admit")
        turns.put_nowait("place")
        await until(lambda: len(asked) > 1)
    assert not (lab.work / "ran").exists()


async def test_an_agent_on_the_log_stops_a_run_and_reports_it_while_the_api_is_down(
    lab, monkeypatch
):
    async def down(*arguments):
        raise Unavailable("the API is down")

    async with agents(lab, by_log=True):
        job = await submit(lab, "echo $$; sleep 1000")
        (pid,) = await says(lab, job, 1)
        monkeypatch.setattr(ApiLink, "_call", down)
        await lab.admin.post(f"jobs/{job}/cancel")
        assert (await ended(lab, job))["exit_code"] == 143 and not alive(int(pid))


@both_links
async def test_heartbeats_follow_a_new_limit(lab, by_log, monkeypatch):
    intervals = []
    monkeypatch.setattr(
        f"{AGENT}.heartbeat.Heartbeater.set_interval", lambda _, ms: intervals.append(ms)
    )
    async with agents(lab, by_log):
        config = replace(CONFIG, policy=Policy(host_lost_after=60_000))
        await lab.backend.writer.send(ConfigChanged(config, "admin"))
        await until(lambda: intervals[-1] == 12_000)


@pytest.mark.parametrize("step", [-3600, 7200])
async def test_a_step_of_the_clock_and_a_restart_cost_a_protected_run_nothing(
    lab, monkeypatch, step
):
    async with agents(lab):
        job = await submit(lab, "echo $$; sleep 1000", gpus=8, min_runtime=3600)
        (pid,) = await says(lab, job, 1)
        await lab.admin.submit(budget="language/eval", gpus=8)
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + step)
        monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + step * 10**9)
    async with agents(lab):
        assert (await ended(lab, await submit(lab, "true", gpus=0)))["state"] == "succeeded"
        view, (host,) = await lab.admin.get(f"jobs/{job}"), await lab.admin.get("hosts")
        used = {each["name"]: each["used_gpu_seconds"] for each in await lab.admin.get("budgets")}
        assert (view["state"], view["run"], alive(int(pid))) == ("running", 1, True)
        assert lab.backend.follower.cluster.jobs[job].run.notice is None
        assert host["state"] == "ready" and used["vision"] > 0 and min(used.values()) >= 0
        await lab.admin.post(f"jobs/{job}/cancel")  # Only an agent that adopted it can stop it.
        assert (await ended(lab, job))["exit_code"] == 143


async def test_a_hosts_token_serves_that_host_alone(lab):
    token = (await lab.caller("h-1", Role.AGENT)).secret
    with pytest.raises(TenureError, match="h-1"):
        async with agents(lab, hosts=HOSTS[1:], token=token):
            pass
    async with agents(lab, token=token):
        assert (await ended(lab, await submit(lab, "true")))["state"] == "succeeded"


@pytest.mark.parametrize(
    ("when", "call"),
    [
        ("after", f"{AGENT}.supervisor.run_folder:RunFolder.write"),
        ("before", "socket.send_fds"),
        ("after", "socket.send_fds"),
        ("after", f"{AGENT}.links.api_link:ApiLink.upload_output"),
        ("before", f"{AGENT}.links.api_link:ApiLink.report"),
        ("before", f"{AGENT}.state_folder:HostFolder.forget"),
        ("before", "os.rmdir"),
    ],
)
async def test_an_agent_killed_at_any_stage_runs_the_job_exactly_once(lab, when, call):
    async with agents(lab):
        pass
    job = await submit(lab, "echo once | tee -a ran; exit 5")
    script = Path(__file__).with_name("dying_agent.py")
    arguments = lab.url, lab.admin.secret, lab.state, when, call
    process = await asyncio.create_subprocess_exec(sys.executable, script, *arguments)
    try:
        await until(lambda: process.returncode, "the agent to die")
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    async with agents(lab):
        view = await ended(lab, job)
        await until(lambda: not list(lab.state.glob("hosts/h-1/runs/*")), "its record to go")
    assert (view["exit_code"], view["run"]) == (5, 1)
    assert (lab.work / "ran").read_text() == await output(lab, job) == "once\n"


@both_links
async def test_a_leased_job_gets_its_lease_and_runs(lab, by_log):
    async with agents(lab, by_log):
        job = await ended(lab, await submit(lab, "true", lease=True))
    assert (job["state"], job["lease"]) == ("succeeded", True)
