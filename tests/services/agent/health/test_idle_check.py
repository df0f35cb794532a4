from tenure.schemas.assignment import AssignedCheck
from tenure.schemas.events import CheckEnded
from tenure.schemas.hosts import Pairing
from tenure.services.agent.health import commands
from tenure.services.agent.runs.run import LocalRun
from tests.support.agent.rig import alive
from tests.support.waiting import until

UNTIL_GO = "echo $$ >> pids; until test -e go; do sleep 0.02; done"


def check(command, number=1, pairing=None):
    return AssignedCheck(number, "idle check 1", command, pairing)


async def test_each_order_runs_once_and_its_last_line_is_reported(health_rig):
    await health_rig.start()
    health_rig.order_check(check("echo >> ran; echo hot; exit 1"))
    assert await health_rig.next_report() == CheckEnded("h-1", 1, False, "hot")
    told = "echo $TENURE_PAIR_RANK $TENURE_PEER $TENURE_PEER_ADDRESS $TENURE_PAIR_PORT >> ran"
    health_rig.order_check(check(told, 2, Pairing(1, "h-2", "127.0.0.2", 20001)))
    assert await health_rig.next_report() == CheckEnded("h-1", 2, True)
    await health_rig.idles()
    assert health_rig.lines("ran") == ["", "1 h-2 127.0.0.2 20001"]


async def test_a_check_is_killed_when_it_is_called_off_or_takes_too_long(health_rig):
    await health_rig.start()
    health_rig.order_check(check(UNTIL_GO))
    await health_rig.has_lines("pids")
    health_rig.configure(idle_check_timeout=500)
    health_rig.order_check(check(UNTIL_GO, 2))
    assert await health_rig.next_report() == CheckEnded("h-1", 2, False, "it did not end in 0.5s")
    await until(lambda: not any(alive(int(pid)) for pid in health_rig.lines("pids")))


async def test_a_check_waits_until_nothing_of_a_run_is_alive(health_rig, monkeypatch):
    await health_rig.start()
    job = health_rig.place("echo pid $$; until test -e go; do sleep 0.02; done")
    (pid,) = await health_rig.pids(job)
    monkeypatch.setattr(LocalRun, "send", lambda run, order: None)  # as if it were slow to die
    health_rig.release(job)
    health_rig.order_check(check(f"! kill -0 {pid}"))
    await health_rig.idles()
    (health_rig.work / "go").touch()
    assert (await health_rig.next_report()).passed


async def test_a_new_agent_kills_what_the_last_one_left_and_says_so(health_rig, monkeypatch):
    await health_rig.start()
    health_rig.order_check(check(UNTIL_GO))
    (first,) = await health_rig.has_lines("pids")
    await until((health_rig.host_folder / "idle-check").exists)
    with monkeypatch.context() as killed_agent:
        killed_agent.setattr(commands, "kill", lambda pid: None)
        await health_rig.stop()
    assert alive(int(first))
    await health_rig.start()
    await until(lambda: not alive(int(first)))
    (health_rig.work / "go").touch()
    assert await health_rig.next_report() == CheckEnded("h-1", 1, False, interrupted=True)
    health_rig.order_check(check(UNTIL_GO, 2))
    assert await health_rig.next_report() == CheckEnded("h-1", 2, True)


async def test_a_check_that_keeps_stopping_its_agent_fails(health_rig):
    await health_rig.start()
    record, reports = health_rig.host_folder / "idle-check", []
    for number in (1, 2, 3):
        health_rig.order_check(check(UNTIL_GO, number))
        await until(lambda n=number: record.exists() and f'"number": {n}' in record.read_text())
        await health_rig.stop()
        await health_rig.start()
        reports.append(await health_rig.next_report())
    assert [report.interrupted for report in reports] == [True, True, False]
    assert reports[-1] == CheckEnded("h-1", 3, False, "the agent stopped in 3 tries in a row")
