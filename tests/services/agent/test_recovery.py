"""Restarts, outages, stale assignments and sick disks."""

import asyncio
import errno
import os
import threading
import time

import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import Order
from tenure.schemas.errors import TenureError
from tenure.schemas.jobs import Ending
from tenure.services.agent import host
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.agent import serve
from tenure.services.agent.blocking_call import IO_THREADS
from tenure.services.agent.runs import handles
from tenure.services.agent.runs.handles import SupervisorHandle
from tenure.services.agent.supervisor import run_folder
from tenure.services.agent.supervisor.run_folder import read_slot, write_slot
from tests.support.agent.rig import HOST, HOUR, alive
from tests.support.waiting import until

FOR_EVER = "echo pid $$; sleep 1000"
UNTIL_GO = "echo pid $$; until [ -e go ]; do sleep 0.02; done"


async def restart_with(rig, monkeypatch, code):
    """Have the next launcher, and so its supervisors, run this code first."""
    await rig.stop()
    monkeypatch.setattr(handles, "_BOOTSTRAP", f"{code}\n{handles._BOOTSTRAP}")
    await rig.start()


async def test_a_run_that_ends_while_the_agent_is_away_keeps_its_code_and_output(rig):
    job = rig.place(f"{UNTIL_GO}; echo done; exit 7")
    (pid,) = await rig.pids(job)
    await rig.stop()
    (rig.work / "go").touch()
    await until(lambda: rig.folder_of(job).read().ending)
    await rig.start()
    assert (await rig.exit_of(job)).exit_code == 7
    assert rig.output(job) == f"pid {pid}\ndone\n" and len(rig.joins) == 1


@pytest.mark.parametrize("step", [-3600, 7200])
async def test_torque_324_a_step_of_the_clock_costs_no_protection_or_lease(rig, monkeypatch, step):
    stepped = rig.work / "stepped"
    wall_clock = f"lambda real=time.time: real() + {step} * os.path.exists({str(stepped)!r})"
    await restart_with(rig, monkeypatch, f"import os, time; time.time = {wall_clock}")
    job = rig.place(UNTIL_GO, min_runtime=HOUR, lease_term=HOUR // 2)
    (pid,) = await rig.pids(job)
    await rig.stop()
    stepped.touch()
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + step)
    await rig.start()
    rig.order(job, Order.PREEMPT)
    await rig.idles()
    assert alive(pid) and len(rig.joins) == 1
    (rig.work / "go").touch()
    assert (await rig.exit_of(job)).ending is Ending.EXITED


async def test_a_report_is_repeated_until_the_assignment_reflects_it(rig, monkeypatch):
    monkeypatch.setattr(host, "FIRST_REPEAT_SECONDS", 0.01)
    job = rig.place("true")
    await until(lambda: len(rig.exits) >= 3)
    assert len(set(rig.exits)) == 1 and rig.folder_of(job).path.exists()
    rig.release(job)
    await until(lambda: not rig.folder_of(job).path.exists())


async def test_an_old_assignment_launches_nothing_again_after_a_restart(rig, caplog):
    job = rig.place("echo once >> ran")
    old = rig.assignment
    await rig.exit_of(job)
    rig.release(job)
    await until(lambda: not rig.folder_of(job).path.exists())
    await rig.stop()
    newest, rig.assignment = rig.assignment, old
    await rig.start(wait=False)
    await until(lambda: "ignores an assignment" in caplog.text)
    rig.assignment = newest
    await rig.exit_of(rig.place("true"))
    assert (rig.work / "ran").read_text() == "once\n"


async def test_a_lost_host_kills_its_runs_at_once_and_then_joins_again(rig):
    (pid,) = await rig.pids(rig.place(f"trap '' TERM; {FOR_EVER}", min_runtime=HOUR))
    alive_at_join, join = [], rig.join
    rig.join = lambda spec: alive_at_join.append(alive(pid)) or join(spec)
    rig.change(joined=None, runs=())
    await until(lambda: len(rig.joins) == 2)
    assert alive_at_join == [False] and rig.joins[0] == rig.joins[1] and not rig.exits


async def test_in_another_cluster_the_same_job_id_is_another_job(rig):
    (pid,) = await rig.pids(rig.place(FOR_EVER, job=1))
    await rig.stop()
    rig.outputs.clear()
    rig.change(cluster="cluster-b", step=1, joined=None, runs=())
    await rig.start()
    assert not alive(pid) and rig.joins[0].agent != rig.joins[1].agent
    assert (await rig.exit_of(rig.place("echo new; exit 4", job=1))).exit_code == 4
    assert rig.output(1) == "new\n"


async def test_an_agent_whose_name_is_taken_says_so_and_stops(rig):
    (pid,) = await rig.pids(rig.place(FOR_EVER))
    rig.change(joined=replace(HOST, agent="another"), runs=())
    task, rig.task = rig.task, None
    with pytest.raises(TenureError, match="another agent has joined as h-1"):
        await task
    assert not alive(pid)


async def test_runs_under_a_former_name_do_not_keep_the_gpus(rig):
    (pid,) = await rig.pids(rig.place(FOR_EVER))
    await rig.stop()
    (rig.state / "hosts" / "h-1").rename(rig.state / "hosts" / "former")
    await rig.start()
    await until(lambda: not alive(pid))


@pytest.mark.parametrize("record", ["of another boot", "damaged"])
async def test_a_run_that_may_have_started_before_a_reboot_is_not_started_again(rig, record):
    await rig.stop()
    job = rig.place("touch ran")
    folder = rig.folder_of(job)
    folder.path.mkdir()
    folder.write(run_folder.RunRecord(started=True, boot="earlier"), durable=False)
    if record == "damaged":
        (folder.path / "record").write_bytes(bytes(512))
    await rig.start()
    assert (await rig.exit_of(job)).ending is Ending.VANISHED
    assert not (rig.work / "ran").exists()


async def test_a_disk_that_fills_loses_neither_the_job_nor_its_exit_status(rig, monkeypatch):
    no_file_grows = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))"
    await restart_with(rig, monkeypatch, no_file_grows)
    job = rig.place("seq 1000000; exit 6")
    assert (await rig.exit_of(job)).exit_code == 6 and len(rig.output(job)) < 512


async def test_a_disk_that_is_full_fails_the_launch_and_not_the_agent(rig, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "write_slot", full)
        exit = await rig.exit_of(rig.place("touch ran"))
    assert (exit.ending, exit.detail) == (Ending.LAUNCH_FAILED, "No space left on device")
    assert (await rig.exit_of(rig.place("test ! -e ran"))).exit_code == 0


async def test_heartbeats_go_on_while_the_disk_hangs(rig, monkeypatch):
    hung, mended = [], threading.Event()
    monkeypatch.setattr(SupervisorHandle, "launch", lambda *_: hung.append(1) or mended.wait())
    try:
        for _ in range(IO_THREADS + 1):
            rig.place("true")
        await until(lambda: len(hung) == IO_THREADS)
        await rig.idles()
    finally:
        mended.set()


async def test_a_state_folder_takes_one_agent(rig):
    with pytest.raises(TenureError, match="another agent is using"):
        await serve([HOST], rig, rig.state, asyncio.Event(), AccountMode.SHARED)


@pytest.mark.parametrize(
    ("change", "says"), [({"version": 99}, "newer"), ({"floor": 1}, "damaged")]
)
async def test_state_that_cannot_be_understood_is_refused(rig, change, says):
    await rig.stop()
    path = rig.state / "hosts" / "h-1" / "state"
    write_slot(path, read_slot(path) | change, durable=False)
    with pytest.raises(TenureError, match=says):
        await serve([HOST], rig, rig.state, asyncio.Event(), AccountMode.SHARED)
