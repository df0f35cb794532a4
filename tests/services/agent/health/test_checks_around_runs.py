"""A host is checked before it gets a run, and again before a run's failure counts."""

import pytest

from tenure.schemas.assignment import HealthAssignment, Order
from tenure.schemas.events import HostJoined
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import Ending
from tenure.services.agent.health import monitor, results, runner
from tests.support.agent.rig import HOST, HOUR
from tests.support.waiting import until

CHECK = (
    "echo >> checked; while test -e pause; do sleep 0.02; done; test ! -e sick || ! echo it is hot"
)
SICK = HealthAssignment(Condition.DEGRADED, site_checks=(1,))


@pytest.fixture(autouse=True)
def rare_checks(health_rig, monkeypatch):
    """After the first, only a check that is asked for comes within a test's time."""
    monkeypatch.setattr(results, "PAUSE_AFTER_A_FAILURE", 20)
    monkeypatch.setattr(results, "PAUSE_WHILE_UNSETTLED", 20)
    monkeypatch.setattr(runner, "LEAST_REST_SECONDS", 0.02)
    health_rig.configure(checks=(CHECK,), interval=HOUR)


@pytest.fixture
async def settled(health_rig):
    await health_rig.start()
    await health_rig.has_lines("checked", results.PASSES_TO_IMPROVE)
    await health_rig.idles()
    (health_rig.work / "checked").unlink()
    return health_rig


async def exit_once_the_scheduler_knows(health_rig, job):
    assert await health_rig.next_result() == "degraded: it is hot"
    await health_rig.idles()
    assert health_rig.exits == []
    health_rig.change(care=SICK)
    return await health_rig.exit_of(job)


async def test_a_failure_on_a_sick_host_is_reported_only_once_the_scheduler_knows(settled):
    settled.accepts_reports = False
    job = settled.place("touch sick; exit 1")
    assert (await exit_once_the_scheduler_knows(settled, job)).exit_code == 1


async def test_a_gangs_member_that_is_stopped_has_its_host_checked(settled):
    settled.accepts_reports = False
    job = settled.place("touch sick; echo up; sleep 1000", hosts=(HOST.name, "h-2"))
    await settled.says(job, "up")
    settled.order(job, Order.STOP)
    assert (await exit_once_the_scheduler_knows(settled, job)).ending is Ending.STOPPED


async def test_a_failure_that_a_new_agent_finds_has_its_host_checked(settled):
    settled.accepts_reports = False
    job = settled.place("echo up; until test -e sick; do sleep 0.02; done; exit 1")
    await settled.says(job, "up")
    await settled.stop()
    (settled.work / "sick").touch()
    await until(lambda: settled.folder_of(job).read().ending, "the run to end")
    await settled.start()
    assert (await exit_once_the_scheduler_knows(settled, job)).exit_code == 1


async def test_a_success_and_an_ordered_stop_cause_no_check(settled):
    await settled.exit_of(settled.place("true"))
    for order in (Order.STOP, Order.PREEMPT):
        await settled.says(job := settled.place("echo up; sleep 1000"), "up")
        settled.order(job, order)
        await settled.exit_of(job)
    assert settled.lines("checked") == []


async def test_broken_jobs_fail_and_share_a_check_that_began_after_their_exits(settled):
    (settled.work / "pause").touch()
    first = settled.place("exit 1")
    await settled.has_lines("checked")
    others = [settled.place("exit 1") for _ in range(10)]
    await until(lambda: all(settled.folder_of(j).read().ending for j in others), "the runs to end")
    await settled.exit_of(settled.place("true"))
    await settled.idles()
    (settled.work / "pause").unlink()
    assert [(await settled.exit_of(job)).exit_code for job in (first, *others)] == [1] * 11
    assert (len(settled.lines("checked")), settled.health_reports) == (2, [])


async def test_a_check_rests_between_runs_that_failures_ask_for(settled, monkeypatch):
    monkeypatch.setattr(runner, "LEAST_REST_SECONDS", 1000)
    await settled.exit_of(settled.place("exit 1"))
    job = settled.place("exit 1")
    await until(lambda: settled.folder_of(job).read().ending, "the run to end")
    await settled.idles()
    assert len(settled.lines("checked")) == 1


async def test_a_check_that_fails_already_does_not_stand_in_for_the_others(health_rig):
    health_rig.configure(checks=("false", CHECK))
    await health_rig.start()
    assert (await health_rig.next_report()).site_checks == (1,)
    await health_rig.has_lines("checked", results.PASSES_TO_IMPROVE)
    await health_rig.idles()
    await health_rig.exit_of(health_rig.place("touch sick; exit 1"))
    assert health_rig.assignment.care.site_checks == (1, 2)


async def test_no_site_check_is_named_once_a_built_in_one_fails(health_rig, driver):
    health_rig.configure(checks=("false",))
    await health_rig.start(is_real=True)
    assert (await health_rig.next_report()).site_checks == (1,)
    driver.gpus[0].ecc_errors = 1
    await health_rig.exit_of(health_rig.place("exit 1"))
    assert health_rig.assignment.care == HealthAssignment(Condition.DEGRADED)


async def test_a_host_joins_with_what_its_checks_found_and_not_before(
    health_rig, monkeypatch, caplog
):
    monkeypatch.setattr(monitor, "SLOW_START_SECONDS", 0)
    for name in ("pause", "sick"):
        (health_rig.work / name).touch()
    await health_rig.start(wait=False)
    await health_rig.has_lines("checked")
    await health_rig.idles()
    assert health_rig.joins == []
    assert "h-1 starts no run until its checks have answered" in caplog.text
    (health_rig.work / "pause").unlink()
    event = await health_rig.next_report()
    assert event == HostJoined(event.host, Condition.DEGRADED, "it is hot", (1,))


@pytest.mark.parametrize("is_sick", [False, True])
async def test_a_new_agent_launches_nothing_until_its_checks_have_answered(settled, is_sick):
    await settled.stop()
    for name in ("pause", "sick") if is_sick else ("pause",):
        (settled.work / name).touch()
    job = settled.place("touch ran")
    await settled.start()
    await settled.has_lines("checked")
    await settled.idles()
    assert not settled.folder_of(job).path.exists()
    (settled.work / "pause").unlink()
    ending = (await settled.exit_of(job)).ending
    if is_sick:
        assert (ending, settled.assignment.care) == (Ending.WITHDRAWN, SICK)
    assert (settled.work / "ran").exists() != is_sick


async def test_a_run_that_the_scheduler_knowingly_places_on_a_sick_host_is_launched(health_rig):
    (health_rig.work / "sick").touch()
    await health_rig.start()
    assert (await health_rig.exit_of(health_rig.place("true"))).ending is Ending.EXITED
