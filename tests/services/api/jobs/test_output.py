"""When a job's output counts as complete, and what a reader is told when it is not."""

import base64

import pytest
from msgspec.structs import replace

from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.events import ConfigChanged, Heartbeat, HostSilent
from tenure.schemas.units import DAY, SECOND
from tenure.services.api.jobs import output
from tenure.services.api.replica import late_output
from tenure.services.api.server import expire
from tenure.streams.topics import Topic
from tests.support.api import CONFIG
from tests.support.storage.records import values_in


async def upload(lab, job, data, offset=0, **fields):
    body = {"run": 1, "host": "h-1", "offset": offset, "data": base64.b64encode(data).decode()}
    await lab.admin.post(f"agent/h-1/jobs/{job}/output", body | fields)


async def join_as(lab, agent):
    await lab.admin.post("agent/h-1/join", {"name": "h-1", "gpus": 8, "cpus": 4, "agent": agent})


async def exit_early(lab, job):
    exit = {"job": job, "run": 1, "ending": "exited", "exit_code": 0}
    await lab.admin.report("run_exited", **exit, output_held_by="first")
    await lab.admin.get(f"jobs/{job}", wait=30)


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(output, "LATE_SECONDS", 0.01)


@pytest.mark.parametrize("terms", [{}, {"array": "0"}])
@pytest.mark.parametrize("memory", ["kept", "dropped", "another API's"])
async def test_output_is_not_complete_until_its_host_has_sent_the_end(
    either_lab, monkeypatch, memory, terms
):
    lab = either_lab
    monkeypatch.setattr(late_output, "JOBS_KEPT", 0 if memory == "dropped" else 1)
    await join_as(lab, "first")
    await lab.admin.submit(**terms)
    await exit_early(lab, 1)
    reader = await lab.admin_of_new_api() if memory == "another API's" else lab.admin
    assert "h-1 has yet to send" in await reader.refusal(503, "GET", "jobs/1/output")
    assert not (await reader.get("jobs/1/output", wait=0.01))["complete"]
    await upload(lab, 1, b"late")
    assert not (await reader.get("jobs/1/output"))["complete"]
    await upload(lab, 1, b"", offset=4, is_last=True)
    page = await reader.get("jobs/1/output")
    assert (len(page["chunks"]), page["gaps"], page["complete"]) == (1, [], True)


async def test_nobody_waits_for_output_that_went_with_an_agents_folder(lab):
    await join_as(lab, "first")
    await lab.admin.submit()
    await exit_early(lab, 1)
    await join_as(lab, "second")
    page = await lab.admin.get("jobs/1/output")
    assert page["complete"] and [gap["reason"] for gap in page["gaps"]] == [output.HOST_LOST]


async def test_a_lost_runs_output_has_a_gap_unless_its_host_sends_the_end(lab):
    await lab.admin.submit(requeue=False)
    await upload(lab, 1, b"so far")
    await join_as(lab, "second")
    await lab.admin.get("jobs/1", wait=30)
    assert (await lab.admin.get("jobs/1/output"))["gaps"][0]["reason"] == output.HOST_LOST
    await upload(lab, 1, b"", offset=6, is_last=True)
    assert (await lab.admin.get("jobs/1/output"))["gaps"] == []


@pytest.mark.parametrize("memory", ["kept", "dropped"])
async def test_a_run_on_a_host_that_was_silent_already_leaves_no_gap(lab, monkeypatch, memory):
    if memory == "dropped":
        monkeypatch.setattr(late_output, "JOBS_KEPT", 0)
    await lab.admin.submit(requeue=False)
    await lab.backend.writer.send(HostSilent("h-1"))
    page = await lab.admin.get("jobs/1/output")
    assert page["complete"] and page["gaps"] == []


async def test_a_run_that_was_launched_just_before_its_host_fell_silent_leaves_a_gap(lab):
    await lab.admin.submit(requeue=False)
    await lab.admin.get("agent/h-1/jobs/1/launch")
    hasty = replace(CONFIG, policy=replace(CONFIG.policy, host_lost_after=2 * SECOND))
    await lab.backend.writer.send(ConfigChanged(hasty, "admin"))
    await lab.admin.get("jobs/1", wait=30)
    assert USAGE_EVENTS.encode(Heartbeat("h-1")) in await values_in(lab.log, Topic.USAGE)
    assert (await lab.admin.get("jobs/1/output"))["gaps"][0]["reason"] == output.HOST_LOST


async def test_a_run_that_ends_as_its_provider_takes_its_host_back_has_a_gap(lab):
    await lab.admin.submit(requeue=False)
    await lab.admin.post("hosts/h-1/reclaim", notice=0)
    await lab.admin.get("jobs/1", wait=30)
    (gap,) = (await lab.admin.get("jobs/1/output"))["gaps"]
    assert (gap["host"], gap["reason"]) == ("h-1", output.HOST_LOST)


async def test_an_array_reports_each_task_whose_output_is_gone(either_lab):
    lab, admin = either_lab, either_lab.admin
    await admin.submit(array="0-2")
    for job in (1, 2, 3):
        await upload(lab, job, b"text")
    await admin.end_run(1)
    await admin.get("jobs/1_0", wait=30)
    await lab.backend.lookup.history()
    assert (await admin.ok("DELETE", "jobs/1_1/output"))["size"] > 0
    await upload(lab, 2, b"more", offset=4)
    short = replace(CONFIG, jobs=replace(CONFIG.jobs, keep_output=DAY))
    await lab.backend.writer.send(ConfigChanged(short, "admin"))
    await expire(lab.backend, lab.backend.follower.now() + 2 * DAY)

    page = await admin.get("jobs/1/output")
    assert [chunk["task"] for chunk in page["chunks"]] == [2]
    assert [(gap["task"], gap["reason"]) for gap in page["gaps"]] == [
        (0, "it is kept for 1d (keep_output)"),
        (1, "admin deleted it"),
    ]
    assert [each["job"] for each in await admin.get("output")] == [3]
    assert "1_0's output is gone" in await admin.refusal(404, "GET", "jobs/1_0/output")


@pytest.mark.parametrize("ranges", [[[0, 5]], [[2, 1]], [[2, 3], [0, 1]], [[0, 0]] * 1001])
async def test_ranges_of_standard_error_must_lie_in_order_within_the_data(lab, ranges):
    body = {"run": 1, "host": "h-1", "offset": 0, "data": "dGV4dA==", "stderr": ranges}
    assert "`stderr`" in await lab.admin.refusal(400, "POST", "agent/h-1/jobs/1/output", body)
