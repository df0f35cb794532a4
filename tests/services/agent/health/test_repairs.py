import os

import pytest

from tenure.schemas.assignment import HealthAssignment
from tenure.schemas.events import RepairEnded
from tenure.schemas.hosts import Condition
from tenure.services.agent.health import repair
from tenure.services.agent.runs.run import LocalRun
from tests.support.agent.rig import alive
from tests.support.waiting import until

UNTIL_GO = "echo $$ >> repairs; until test -e go; do sleep 0.02; done; echo bye; touch mended"


@pytest.fixture
async def sick(health_rig):
    health_rig.configure(checks=("echo >> checked; test -e mended || { echo hot; exit 1; }",))
    await health_rig.start()
    assert await health_rig.next_result() == "degraded: hot"
    return health_rig


async def test_each_repair_runs_once_and_the_checks_decide_its_outcome(sick):
    sick.order_repair("echo $TENURE_HOST >> repairs; echo in use; exit 3")
    detail = "hot; the repair exited with code 3: in use"
    assert await sick.next_report() == RepairEnded("h-1", 1, Condition.DEGRADED, detail)
    sick.order_repair("echo again >> repairs; touch mended")
    assert await sick.next_report() == RepairEnded("h-1", 2, Condition.WELL)
    await sick.idles()
    assert (sick.lines("repairs"), sick.health_reports) == (["h-1", "again"], [])


async def test_a_repair_waits_until_nothing_of_a_run_is_alive(sick, monkeypatch):
    job = sick.place("echo pid $$; until test -e go; do sleep 0.02; done")
    (pid,) = await sick.pids(job)
    monkeypatch.setattr(LocalRun, "send", lambda run, order: None)  # as if it were slow to die
    sick.release(job)
    sick.order_repair(f"echo >> repairs; kill -0 {pid} || touch mended")
    await sick.idles()
    assert sick.lines("repairs") == []
    (sick.work / "go").touch()
    assert await sick.next_result() == "well"


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_repair_that_hangs_is_killed(sick, restarts):
    if restarts:
        sick.order_repair(UNTIL_GO)
        await sick.has_lines("repairs")
        await sick.stop()
        sick.configure(repair_timeout=500)
        await sick.start()
    else:
        sick.configure(repair_timeout=500)
        sick.order_repair(UNTIL_GO)
    assert await sick.next_result() == "degraded: hot; the repair did not end in 0.5s"
    await until(lambda: not any(alive(int(pid)) for pid in sick.lines("repairs")))


async def test_a_repair_outlives_its_agent_and_the_next_one_waits_for_it(sick):
    sick.order_repair(UNTIL_GO)
    await sick.has_lines("repairs")
    await sick.stop()
    await sick.start()
    await sick.idles()
    assert sick.health_reports == []
    (sick.work / "go").touch()
    assert await sick.next_result() == "well"
    assert len(sick.lines("repairs")) == 1
    assert (sick.host_folder / "repair.log").read_text() == "bye\n"


async def test_after_a_reboot_only_the_checks_run_and_they_may_fail_at_first(sick, monkeypatch):
    sick.order_repair(UNTIL_GO)
    await sick.has_lines("repairs")
    await sick.stop()
    monkeypatch.setattr(repair, "boot_id", lambda: "another boot")
    await sick.start()
    await sick.has_lines("checked", len(sick.lines("checked")) + 8)
    (sick.work / "mended").touch()
    assert await sick.next_report() == RepairEnded("h-1", 1, Condition.WELL)
    assert len(sick.lines("repairs")) == 1


async def test_another_clusters_repair_of_the_same_number_is_run(sick):
    sick.order_repair("echo a >> repairs")
    await sick.next_report()
    sick.change(cluster="cluster-b", joined=None, care=HealthAssignment())
    sick.order_repair("echo b >> repairs")
    await sick.next_report()
    assert sick.lines("repairs") == ["a", "b"]


async def test_a_repair_that_cannot_be_recorded_is_not_run(sick):
    (sick.host_folder / "repair").unlink()
    (sick.host_folder / "repair").mkdir()
    sick.order_repair("touch mended")
    assert (
        await sick.next_result() == "degraded: hot; the repair could not be started: Is a directory"
    )


@pytest.mark.parametrize(("program", "answer"), [("systemctl", "stopping"), ("busctl", "b true")])
async def test_nothing_is_reported_while_the_machine_goes_down(
    health_rig, driver, monkeypatch, program, answer
):
    monkeypatch.setattr(repair, "SHUTDOWN_POLL_SECONDS", 0.01)
    monkeypatch.setenv("PATH", f"{health_rig.work}:{os.environ['PATH']}")
    for name in ("systemctl", "busctl"):
        (health_rig.work / name).write_text(f"#!/bin/sh\necho >> asked; cat {name}.says\n")
        (health_rig.work / name).chmod(0o700)
    await health_rig.start(is_real=True)
    health_rig.order_repair(f"echo {answer} > {program}.says")
    await health_rig.has_lines("asked", 10)
    assert health_rig.health_reports == []
    (health_rig.work / f"{program}.says").unlink()
    assert await health_rig.next_result() == "well"
