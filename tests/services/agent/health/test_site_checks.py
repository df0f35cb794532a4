import asyncio

import pytest

from tenure.schemas.assignment import HealthAssignment
from tenure.schemas.config.health import Health
from tenure.schemas.hosts import Condition
from tenure.services.agent.health import commands
from tenure.services.agent.health.checks import SiteCheck
from tests.support.agent.rig import alive
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("command", "condition", "detail"),
    [
        ("echo fine", "well", ""),
        ("echo one; echo $TENURE_HOST is hot >&2; echo; exit 1", "degraded", "h-1 is hot"),
        ("exit 2", "degraded", "check 1 exited with code 2"),
        ("echo no such file; exit 2", "degraded", "check 1 exited with code 2: no such file"),
        ("echo tenure: dead: the fans stopped; exit 1", "dead", "the fans stopped"),
        ("echo tenure: dead; exit 2", "dead", "check 1 says so"),
        ("echo tenure: dead", "well", ""),
        ("echo tenure: dead; echo or not; exit 1", "degraded", "or not"),
        ("echo tenure: deadline passed; exit 1", "degraded", "tenure: deadline passed"),
        ("echo what; exit 127", "degraded", "check 1 exited with code 127: what"),
        ("kill -9 $$", "degraded", "check 1 was killed by signal 9"),
        (r"printf '\033[31mred\033[0m\0\377'; exit 1", "degraded", "red \ufffd"),
        ("seq 300000; exit 1", "degraded", "300000"),
        ("printf %0999d 0; exit 1", "degraded", "0" * 200),
        ("cat; echo token: $TENURE_TOKEN; exit 1", "degraded", "token:"),
    ],
)
async def test_what_a_command_finds(monkeypatch, command, condition, detail):
    monkeypatch.setenv("TENURE_TOKEN", "secret")
    assert await SiteCheck("h-1", command).check(Health(checks=(command,))) == (condition, detail)


async def test_what_a_check_leaves_behind_is_killed_and_not_waited_for():
    command = "sleep 1000 & echo $!; exit 1"
    result = await SiteCheck("h-1", command).check(Health(checks=(command,)))
    await until(lambda: not alive(int(result.detail)), "the stray to die")


async def test_a_check_that_cannot_be_killed_is_not_started_again(health_rig, monkeypatch):
    monkeypatch.setattr(commands, "kill", lambda leader: None)
    command = "echo $$ >> pids; exec sleep 1000"
    check = SiteCheck("h-1", command)
    first = asyncio.create_task(check.check(Health(checks=(command,))))
    await health_rig.has_lines("pids")
    first.cancel()
    for _ in range(2):
        result = await check.check(Health(checks=(command,), check_timeout=100))
        assert result == ("degraded", "check 1 did not end in 0.1s")
    assert len(health_rig.lines("pids")) == 1


async def test_a_hung_check_is_killed_with_all_that_it_started(health_rig):
    hang = "sleep 1000 & echo $! >> pids; setsid sleep 1000 & echo $! $$ >> pids; wait"
    health_rig.configure(checks=(hang,), check_timeout=300)
    await health_rig.start()
    assert await health_rig.next_result() == "degraded: check 1 did not end in 0.3s"
    pids = " ".join((await health_rig.has_lines("pids", 2))[:2]).split()
    await until(lambda: not any(alive(int(pid)) for pid in pids), "the check to die")


async def test_a_hung_check_holds_back_no_heartbeat_job_check_or_repair(health_rig):
    hang = "test ! -e hangs || { echo $$ >> pids; sleep 1000; }"
    health_rig.configure(
        checks=(hang, "test ! -e sick || ! echo tenure: dead"), check_timeout=10**7
    )
    await health_rig.start()
    (health_rig.work / "hangs").touch()
    (pid,) = await health_rig.has_lines("pids")
    await health_rig.idles()
    assert (await health_rig.exit_of(health_rig.place("touch sick"))).exit_code == 0
    assert await health_rig.next_result() == "dead: check 2 says so"
    assert alive(int(pid))
    health_rig.order_repair("rm sick hangs")
    assert await health_rig.next_result() == "well"
    assert not alive(int(pid))


async def test_checks_that_alternate_are_never_reported_even_if_one_always_fails(health_rig):
    flap = "echo >> {0}; exit $(( ($(wc -l < {0}) + {1}) % 2 ))"
    health_rig.configure(checks=(flap.format("a", 0), flap.format("b", 1)))
    await health_rig.start()
    await health_rig.has_lines("a", 12)
    await health_rig.has_lines("b", 12)
    assert health_rig.health_reports == []


async def test_checks_follow_the_configuration(health_rig):
    health_rig.configure(checks=("echo >> checked",), interval=10**7)
    await health_rig.start()
    await health_rig.has_lines("checked")
    health_rig.configure(checks=("echo hot; exit 1",), interval=20)
    assert await health_rig.next_result() == "degraded: hot"
    health_rig.configure(checks=())
    assert await health_rig.next_result() == "well"


async def test_a_new_agent_calls_its_host_no_better_until_every_check_has_answered(health_rig):
    slow = "until test -e go; do sleep 0.02; done"
    health_rig.configure(checks=("echo >> checked; test -e go", slow))
    health_rig.change(care=HealthAssignment(Condition.DEAD, repairs=4))
    await health_rig.start(wait=False)
    await health_rig.has_lines("checked", 5)
    assert health_rig.health_reports == []
    (health_rig.work / "go").touch()
    while (report := await health_rig.next_report()).condition is not Condition.WELL:
        pass
    assert report.repairs == 4
