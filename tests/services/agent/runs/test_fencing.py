"""Two runs of a job never execute together, though the old one's host cannot be reached."""

import fcntl
import os
import pwd
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import LostRun, Order
from tenure.schemas.events import RunExited
from tenure.schemas.jobs import Ending
from tenure.services.agent.runs import fencing, handles
from tenure.services.agent.supervisor.fence import REPLACED, Fence
from tests.support.agent.rig import HOST, alive
from tests.support.waiting import until

STUBBORN = "trap '' TERM; echo pid $$; (setsid sh -c 'echo pid $$; exec sleep 1000' &); sleep 1000"
# The supervisors poll more often and freeze sooner, and count each poll once it has ended.
# A poll hangs while the file `gate` is locked.
QUICK = """
import fcntl
from tenure.services.agent.supervisor import fence
fence.POLL_SECONDS /= 10
fence.TRUST_SECONDS /= 3
poll = fence.Fence.is_replaced
def counted(self, host):
    with open({gate!r}, "a") as gate:
        fcntl.flock(gate, fcntl.LOCK_SH)
        found = poll(self, host)
        gate.write(".")
    return found
fence.Fence.is_replaced = counted
"""


@pytest.fixture
async def rig(idle_rig, tmp_path, monkeypatch):
    idle_rig.gate = tmp_path / "gate"
    idle_rig.gate.touch()
    patches = QUICK.format(gate=str(idle_rig.gate))
    bootstrap = handles._BOOTSTRAP.replace("; from tenure", f"{patches}from tenure")
    monkeypatch.setattr(handles, "_BOOTSTRAP", bootstrap)
    await idle_rig.start()
    return idle_rig


def mark(rig, job, run, cluster="cluster-a", host=HOST.name):
    Fence(str(rig.work), cluster, job, run, None, [host]).write_markers()


def markers(rig):
    return sorted(str(path.relative_to(rig.work)) for path in rig.work.glob(".tenure-*/*"))


def are_frozen(pids):
    return all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids)


def is_going(pid):
    return psutil.Process(pid).status() in (psutil.STATUS_SLEEPING, psutil.STATUS_RUNNING)


async def polls(rig, count):
    enough = rig.gate.stat().st_size + count
    await until(lambda: rig.gate.stat().st_size >= enough, "the supervisor to poll for a marker")


def confirm(rig, *hosts_left):
    rig.change(runs=tuple(replace(run, lost_on=hosts_left) for run in rig.assignment.runs))


@pytest.mark.parametrize("cut", ["the agent", "the API"])
async def test_a_run_out_of_contact_goes_on_until_a_later_run_marks_it(rig, cut):
    job = rig.place(STUBBORN, run=2)
    pids = await rig.pids(job, 2)
    if cut == "the agent":
        await rig.stop()
    rig.down = True
    mark(rig, job, 2)
    mark(rig, job + 1, 3)
    mark(rig, job, 3, cluster="cluster-b")
    mark(rig, job, 3, host="h-2")
    await polls(rig, 15)
    assert all(map(is_going, pids))
    mark(rig, job, 3)
    await until(lambda: not any(map(alive, pids)), "the run to be killed")
    rig.down = False
    if cut == "the agent":
        await rig.start()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.detail) == (Ending.VANISHED, REPLACED)


async def test_a_run_is_frozen_while_its_folder_cannot_be_read_and_it_is_out_of_contact(rig):
    job = rig.place(STUBBORN)
    pids = await rig.pids(job, 2)
    rig.down = True
    away = rig.work.rename(rig.work.with_name("away"))
    await until(lambda: are_frozen(pids), "the run to be frozen")
    away.rename(rig.work)
    await until(lambda: all(map(is_going, pids)), "the folder's return to thaw it")
    rig.work.rename(away)
    await until(lambda: are_frozen(pids), "the run to be frozen again")
    rig.down = False
    await until(lambda: all(map(is_going, pids)), "contact to thaw it")


async def test_a_poll_that_hangs_freezes_the_run_and_it_never_wakes_beside_the_next(rig):
    job = rig.place("echo pid $$; trap 'touch woke' CONT; while :; do sleep 0.01; done")
    pids = await rig.pids(job)
    await rig.stop()
    with rig.gate.open() as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        await until(lambda: are_frozen(pids), "the run to be frozen")
        mark(rig, job, 2)
    await until(lambda: not alive(pids[0]), "the run to be killed")
    assert not (rig.work / "woke").exists()
    await rig.start()


async def test_a_frozen_run_gets_its_stop_signal_and_its_grace_once_it_may_wake(rig):
    job = rig.place("trap 'echo saved; exit' TERM; echo pid $$; sleep 1000 & wait", grace=60_000)
    pids = await rig.pids(job)
    rig.down = True
    with rig.gate.open() as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        await until(lambda: are_frozen(pids), "the run to be frozen")
        rig.order(job, Order.STOP)
        await rig.idles(heartbeats=10)
        assert are_frozen(pids)
    rig.down = False
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert rig.output(job).endswith("saved\n")


async def test_a_new_run_marks_each_lost_host_and_waits_and_each_marker_goes_alone(
    rig, monkeypatch
):
    monkeypatch.setattr(fencing, "WAIT_SECONDS", 3600)
    job = rig.place("touch ran", run=2, lost_on=("h-2", "h-3"))
    both = [f".tenure-fence-cluster-a-{job}-{host}/2" for host in ("h-2", "h-3")]
    await until(lambda: markers(rig) == both, "the markers")
    confirm(rig, "h-3")
    await until(lambda: markers(rig) == both[1:], "one marker to go")
    await rig.idles()
    assert not (rig.work / "ran").exists()
    confirm(rig)
    assert (await rig.exit_of(job)).exit_code == 0
    await until(lambda: os.listdir(rig.work) == ["ran"], "the other to go")  # noqa: PTH208


async def test_a_later_agent_removes_the_markers_of_a_run_that_it_adopts(rig, monkeypatch):
    monkeypatch.setattr(fencing, "WAIT_SECONDS", 1)
    await rig.pids(rig.place("echo pid $$; sleep 1000", run=2, lost_on=("h-2",)))
    await rig.stop()
    assert markers(rig)
    confirm(rig)
    await rig.start()
    await until(lambda: not any(rig.work.iterdir()), "the marker to go")


async def test_a_lost_host_confirms_its_runs_gone_and_removes_their_markers(rig):
    job = rig.place(STUBBORN)
    pids = await rig.pids(job, 2)
    await rig.stop()
    mark(rig, job, 1)  # This one kills nothing, so the agent must.
    mark(rig, job, 2, host="h-2")
    seen, report = [], rig.report
    rig.report = lambda exit: seen.append(exit.job == job and alive(pids[0])) or report(exit)
    rig.change(joined=None, runs=(), lost_runs=(LostRun(job, 1), LostRun(77, 4)))
    await rig.start()
    gone = {RunExited(*id, HOST.name, Ending.VANISHED) for id in ((job, 1), (77, 4))}
    await until(lambda: set(rig.exits) == gone, "both to be confirmed")
    assert not any(seen)
    left = [f".tenure-fence-cluster-a-{job}-h-2/2"]
    await until(lambda: markers(rig) == left, "its own marker to go")


async def test_a_run_that_cannot_mark_its_folder_is_not_launched(rig):
    (rig.work / ".tenure-fence-cluster-a-1-h-2").touch()
    exit = await rig.exit_of(rig.place("touch ran", run=2, lost_on=("h-2",)))
    assert exit.ending is Ending.LAUNCH_FAILED and "cannot be written in its folder" in exit.detail


def test_a_shell_goes_on_out_of_contact_on_a_host_that_lacks_its_folder(tmp_path):
    shell = Fence(str(tmp_path / "missing"), "c", 1, 1, None, may_be_missing=True)
    assert not shell.is_replaced("h-1")
    with pytest.raises(FileNotFoundError):
        shell._replace(may_be_missing=False).is_replaced("h-1")


def test_markers_are_written_as_the_owner_and_by_one_thread_alone():
    owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    account = owner.pw_name if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ThreadPoolExecutor(1) as thread:
        folder = Path(name)
        folder.chmod(0o1777)
        fence = Fence(name, "c", 1, 2, account, ["h-1"])
        thread.submit(fence.take_account).result()
        thread.submit(fence.write_markers).result()
        assert {path.stat().st_uid for path in folder.rglob("*")} == {owner.pw_uid}
        assert thread.submit(fence._replace(run=1).is_replaced, "h-1").result()
        (folder / "own").touch()
        assert (folder / "own").stat().st_uid == os.geteuid()
