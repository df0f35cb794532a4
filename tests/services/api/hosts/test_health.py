"""Sick hosts, maintenance and held jobs, as agents and operators see them."""

import asyncio
import time

from msgspec.structs import replace

from tenure.schemas.config.health import Health
from tenure.schemas.events import ConfigChanged
from tenure.schemas.http.people import Role
from tests.support.api import CONFIG
from tests.support.waiting import until


async def configure(lab, **health):
    await lab.backend.writer.send(ConfigChanged(replace(CONFIG, health=Health(**health)), "admin"))


async def host_when(lab, name="h-1", **fields):
    async def found():
        (host,) = (each for each in await lab.admin.get("hosts") if each["name"] == name)
        return host if fields.items() <= host.items() else None

    return await until(found, f"{name} to have {fields}")


async def test_each_change_to_an_assignment_ends_its_long_poll(lab):
    async def woken_by(change):
        before = await lab.admin.get("agent/h-1/assignment")
        poll = lab.admin.get("agent/h-1/assignment", after=before["step"], wait=30)
        after, _ = await asyncio.gather(poll, change)
        assert lab.backend.follower.replica.assignments.of("h-1").step > before["step"]
        return after

    report = lab.admin.report
    assert (await woken_by(configure(lab, repairs=("reset",))))["health"]["repairs"] == ["reset"]
    await woken_by(lab.admin.submit())
    assert (await woken_by(report("run_idle", job=1, run=1, idle=True)))["runs"][0]["idle"]
    assert (await woken_by(report("gpus_busy", gpus=[7])))["care"]["avoided"] == [7]
    await lab.admin.finish(1)
    await woken_by(report("host_checked", condition="degraded", repairs=0))
    await host_when(lab, state="repairing", condition="degraded", free_gpus=0)
    mended = await woken_by(report("repair_ended", number=1, condition="well"))
    assert mended["care"]["repairing"] is None
    await host_when(lab, state="ready", condition="well", free_gpus=7, avoided_gpus=[7])


async def test_a_broken_host_is_given_back_and_the_webhook_stays_secret(lab):
    await configure(lab, webhook="http://127.0.0.1:no-port/hush")
    await lab.admin.report("host_checked", condition="degraded", repairs=0, detail="fans")
    assert "fans" in (await host_when(lab, state="broken"))["reason"]
    await lab.admin.report("host_checked", condition="well", repairs=0)
    await host_when(lab, state="broken", condition="well")
    assert (await lab.admin.post("hosts/h-1/undrain"))["state"] == "ready"
    seen = str([await lab.admin.get(path) for path in ("decisions", "agent/h-1/assignment")])
    assert "call_person" in seen and "hush" not in seen


async def test_maintenance_is_planned_and_called_off(lab):
    start = round(time.time()) + 7200
    host = await lab.admin.post(
        "hosts/h-1/maintenance", empty_by=start, until=start + 60, reason="PSU"
    )
    assert (host["state"], host["free_gpus"], host["empty_by"]) == ("ready", 8, start)
    assert (host["maintenance_empty_by"], host["maintenance_until"]) == (start, start + 60)
    assert "PSU" in host["reason"]
    host = await lab.admin.post("hosts/h-1/undrain")
    assert (host["maintenance_empty_by"], host["empty_by"], host["reason"]) == (None, None, "")


async def test_a_job_that_leaves_hosts_sick_is_held_until_it_is_released(lab):
    await configure(lab, max_drains=9)
    for name in ("h-2", "h-3", "h-4"):
        await lab.admin.join(name)
    await lab.admin.submit()
    for _ in range(3):
        (name,) = (await lab.admin.get("jobs/1"))["hosts"]
        await lab.admin.report("host_checked", name, condition="dead", repairs=0)
        await host_when(lab, name, state="broken")
    assert (await lab.admin.get("jobs/1"))["held"]
    owner = await lab.caller("admin", Role.RESEARCHER, "vision")
    assert "held by the scheduler" in await owner.refusal(403, "POST", "jobs/1/release")
    for _ in range(2):
        job = await lab.admin.post("jobs/1/release")
        assert (job["state"], job["held"], job["run"]) == ("running", False, 4)
