"""A leased run lives only while heartbeats get out and assignments get in."""

import asyncio

import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Assignment, Order
from tenure.schemas.config.cluster import JobSettings
from tenure.schemas.errors import Unavailable
from tenure.schemas.jobs import Ending
from tenure.services.agent.heartbeat import confirmed_runs, heartbeat_interval
from tenure.services.agent.reconciler import Watermark
from tenure.services.agent.runs import handles
from tenure.services.agent.runs import run as run_module
from tenure.services.agent.supervisor.control import LEASE_RAN_OUT, STUCK_SECONDS, Lease
from tenure.services.agent.supervisor.linux import boot_seconds
from tests.support.agent.launches import place
from tests.support.agent.rig import HOST, HOUR, alive
from tests.support.waiting import until

TERM = 1500
STUBBORN = "trap '' TERM; echo pid $$; exec sleep 1000"


async def unavailable(host):
    raise Unavailable("the link is cut")


async def ran_out(rig, job):
    exit = await rig.exit_of(job)
    return (exit.ending, exit.detail) == (Ending.VANISHED, LEASE_RAN_OUT)


@pytest.mark.parametrize("grace", [0, 10, 3600])
def test_the_signal_and_the_kill_come_within_the_term_and_after_three_heartbeats(grace):
    lease = Lease(term=300, grace=grace, since=1000)
    assert 1000 + 3 * 60 < lease.lapses_at <= lease.kill_at < 1000 + 300
    assert lease.kill_at - lease.lapses_at == min(grace, 75)


def test_only_this_agents_runs_in_a_current_assignment_are_confirmed():
    runs = AssignedRun(1, 1, (), (), 0, 0), AssignedRun(2, 3, (), (), 0, 0, lease_term=1000)
    fresh = Assignment("a", 7, replace(HOST, agent="me"), runs, heartbeat_every=5000)
    assert confirmed_runs(fresh, "me", Watermark("a", 7)) == runs
    assert heartbeat_interval(fresh) == 200
    assert not confirmed_runs(fresh, "another", Watermark("a", 7))
    assert not confirmed_runs(fresh, "me", Watermark("b", 7))
    assert not confirmed_runs(fresh, "me", Watermark("a", 8))
    assert not confirmed_runs(replace(fresh, joined=None), "me", Watermark("a", 7))


async def test_renewals_keep_a_run_alive_and_with_no_agent_it_ends_by_itself(rig):
    plain = rig.place(STUBBORN)
    leased = rig.place(STUBBORN, lease_term=2 * TERM, min_runtime=HOUR)
    (plain_pid,), (pid,) = await rig.pids(plain), await rig.pids(leased)
    first_term_ends = boot_seconds() + 2 * TERM / 1000
    await rig.stop()
    await rig.start()  # The next agent renews what it adopts.
    await until(lambda: boot_seconds() > first_term_ends)
    assert alive(pid)

    await rig.stop()
    await until(lambda: not alive(pid), "the leased run to end")
    await rig.start()
    assert await ran_out(rig, leased) and alive(plain_pid)


@pytest.mark.parametrize("lost", ["heartbeat", "fresh_assignment"])
async def test_a_lease_lapses_if_either_way_is_cut_and_is_never_renewed(rig, monkeypatch, lost):
    job = rig.place(
        "trap 'echo told' TERM; echo pid $$; while :; do sleep 9; done", lease_term=TERM
    )
    await rig.pids(job)
    with monkeypatch.context() as cut:
        cut.setattr(rig, lost, unavailable)
        await rig.says(job, "told")
    assert await ran_out(rig, job)


async def test_a_lease_counts_from_the_sending_of_a_heartbeat(rig):
    job = rig.place(STUBBORN, lease_term=HOUR)
    await rig.pids(job)
    received, renewals = [], []

    async def slow_heartbeat(host):
        if received:
            raise Unavailable("only one gets through")
        received.append(boot_seconds())
        await asyncio.sleep(0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_module.LocalRun, "renew_lease", lambda _, since: renewals.append(since))
        rig.heartbeat = slow_heartbeat
        await until(lambda: received and renewals)
    assert max(renewals) <= received[0]


async def test_a_lease_cuts_a_long_grace_short(rig):
    job = rig.place(STUBBORN, lease_term=TERM, grace=HOUR)
    await rig.pids(job)
    rig.order(job, Order.STOP)
    rig.heartbeat = unavailable
    assert await ran_out(rig, job)


async def test_a_supervisor_that_is_stuck_does_not_keep_its_run_alive(rig, monkeypatch):
    stick = "import time; from tenure.services.agent.supervisor import output as o; "
    stick += "o.OutputFile.write = lambda *_: time.sleep(1000); "
    await rig.stop()
    bootstrap = handles._BOOTSTRAP.replace("from tenure", f"{stick}from tenure")
    monkeypatch.setattr(handles, "_BOOTSTRAP", bootstrap)
    await rig.start()
    job = rig.place("echo $$ > pid; echo more; exec sleep 1000", lease_term=TERM)
    assert (await rig.exit_of(job)).ending is Ending.VANISHED
    assert not alive(int((rig.work / "pid").read_text()))


async def test_a_run_is_not_launched_until_it_has_a_lease(rig, monkeypatch):
    with monkeypatch.context() as cut:
        cut.setattr(rig, "fresh_assignment", unavailable)
        waits, cancelled = (rig.place("touch ran-$TENURE_JOB_ID", lease_term=HOUR) for _ in "12")
        rig.order(cancelled, Order.STOP)
        assert (await rig.exit_of(cancelled)).ending is Ending.WITHDRAWN
        await rig.idles()
        assert not list(rig.work.iterdir())
    assert (await rig.exit_of(waits)).exit_code == 0


async def test_a_lease_that_lapses_on_the_way_to_the_supervisor_starts_nothing(rig, monkeypatch):
    monkeypatch.setattr(run_module, "boot_seconds", lambda: 0)
    monkeypatch.setattr("tenure.services.agent.heartbeat.boot_seconds", lambda: 0)
    exit = await rig.exit_of(rig.place("touch ran", lease_term=TERM))
    assert (exit.ending, exit.detail) == (Ending.WITHDRAWN, LEASE_RAN_OUT)
    assert not list(rig.work.iterdir())


async def test_a_renewal_that_comes_after_its_run_does_not_end_the_supervisors_next(rig):
    leaves_a_stray = f"cd {rig.work}; touch after; until [ -e go ]; do sleep 0.02; done; sleep 9 &"
    leased = place(rig, "true", site=JobSettings(after=leaves_a_stray), lease_term=TERM)
    await until((rig.work / "after").exists, "the script to start")
    await rig.idles()
    (rig.work / "go").touch()
    await rig.exit_of(leased)
    plain = rig.place(["sleep", str(TERM / 1000 + STUCK_SECONDS)])
    exit = await rig.exit_of(plain)
    assert rig.folder_of(plain).read().supervisor == rig.folder_of(leased).read().supervisor
    assert (exit.ending, exit.detail) == (Ending.EXITED, "")
