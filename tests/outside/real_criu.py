"""Suspending with real CRIU, on a real agent. It needs root, and `deploy/local` fetches CRIU."""

import asyncio
import json
import os
import shlex
import socket
import subprocess

import psutil
import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import Order
from tenure.schemas.config.suspend import SuspendSettings
from tenure.schemas.jobs import Ending
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.runs import suspending
from tenure.services.agent.supervisor.suspend.namespace import PARENT_PID
from tests.support.agent.fake_driver import FakeDriver
from tests.support.agent.launches import place
from tests.support.agent.machines import host_with
from tests.support.agent.rig import AgentRig, kill_processes_in, processes_in, python
from tests.support.criu import path_with_criu, slow_criu
from tests.support.waiting import until

MINUTE = 60_000
# It counts in memory alone, until the test makes the file `go`. Its stop signal makes it say so.
COUNTER = """
import itertools, os, signal, sys, time
ballast = b"x" * (int(sys.argv[1]) << 20)
def stop(*_):
    time.sleep(0.3)
    print("saved")
    sys.exit(75)
signal.signal(signal.SIGTERM, stop)
for number in itertools.count():
    os.write(1, b"%d\\n" % number)
    if os.path.exists("go"):
        sys.exit(7)
    time.sleep(0.005)
"""


def counter(ballast_mib=0):
    return [*python(COUNTER), str(ballast_mib)]


class Rig(AgentRig):
    """It moves a job from run to run, as the scheduler would."""

    wanted = None  # the images that the API says are still needed, if not all

    async def wanted_images(self, host, images):
        return [each for each in images if self.wanted is None or each in self.wanted]

    async def begin(self, command, says="3\n", **fields):
        job = place(self, command, **{"dump_time": MINUTE} | fields)
        await self.says(job, says)
        return job

    async def preempt(self, job):
        self.order(job, Order.PREEMPT)
        return await self.exit_of(job)

    def next_run(self, exit, **terms):
        """Returns the output of the run that has ended."""
        (run,) = self.assignment.runs
        self.release(exit.job)
        self.reports.clear()
        self.fully_uploaded.clear()
        output = self.outputs.pop(exit.job, b"").decode()
        terms = {"run": run.run + 1, "order": Order.RUN, "image": exit.image} | terms
        self.change(runs=(replace(run, **terms),))
        return output

    async def finish(self, job):
        (self.work / "go").touch()
        return await self.exit_of(job)

    async def configure(self, **settings):
        self.change(suspend=SuspendSettings(**settings))
        await self.idles()

    @property
    def images(self):
        folder = self.assignment.suspend.folder or self.state
        return sorted((self.state / folder / suspending.IMAGES).glob("*-*"))


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", slow_criu(tmp_path, path_with_criu()))
    monkeypatch.setattr(suspending, "SWEEP_EVERY_SECONDS", 0.1)
    rig = Rig(tmp_path)
    try:
        await rig.start()
        assert rig.assignment.joined.suspend_fault == ""
        yield rig
        await rig.stop()
        assert (rig.state / "launcher.log").read_text() == ""
    finally:
        kill_processes_in(tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64M", "none", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def is_unbroken(output):
    return output.split() == [str(number) for number in range(len(output.split()))]


def assert_signalled(rig, exit, cause):
    """The run was unharmed, got its signal and its grace, and its owner is told why."""
    assert (exit.ending, exit.exit_code, exit.image) == (Ending.STOPPED, 75, None)
    assert "so it got its stop signal" in exit.detail and cause in exit.detail
    assert cause in rig.output(exit.job) and rig.output(exit.job).endswith("saved\n")
    assert not rig.folder_of(exit.job).criu.exists()


async def assert_starts_afresh(rig, job, cause):
    await rig.says(job, "]\n0\n1\n")
    exit = await rig.finish(job)
    assert (exit.ending, exit.exit_code, exit.was_restored) == (Ending.EXITED, 7, False)
    assert "so it started afresh" in exit.detail and cause in exit.detail
    assert is_unbroken(rig.output(job).rpartition("]")[2])


@pytest.mark.parametrize("file", ["", "out.txt"])
async def test_a_run_goes_on_through_three_suspensions_with_its_output_unbroken(rig, file):
    job, output = await rig.begin(counter(), output=file), ""
    for run in (1, 2, 3):
        exit = await rig.preempt(job)
        assert (exit.ending, exit.exit_code, exit.detail) == (Ending.STOPPED, None, "")
        assert (exit.image.run, exit.was_restored) == (run, run > 1)
        assert exit.image.host_kind == rig.assignment.joined.suspend_kind
        assert str(rig.work) not in [each.info["cwd"] for each in processes_in(rig.work.parent)]
        assert len(rig.images) == 1
        assert rig.images[0].parent.stat().st_mode & 0o077 == 0
        output += rig.next_run(exit)
        await rig.says(job, "\n")
    exit = await rig.finish(job)
    assert (exit.ending, exit.exit_code, exit.was_restored) == (Ending.EXITED, 7, True)
    output += rig.output(job)
    assert is_unbroken(output) and not rig.images
    assert not file or (rig.work / file).read_text() == output


async def test_orphans_and_terminals_come_back_every_time(rig):
    orphan = shlex.join(python("import os; os.openpty()\n" + COUNTER))
    job = await rig.begin(f"({orphan} 0 &); until [ -e go ]; do sleep 0.05; done")
    output = ""
    for _ in range(3):
        output += rig.next_run(await rig.preempt(job))
        await rig.says(job, "\n")
    assert (await rig.finish(job)).was_restored and is_unbroken(output + rig.output(job))


async def test_each_rank_comes_back_and_a_restored_one_gets_its_stop_signal(rig):
    job = await rig.begin(counter(), gpus=(0, 1), per_gpu=True)
    await until(lambda: rig.output(job).split().count("3") == 2)
    rig.next_run(await rig.preempt(job))
    await rig.says(job, "\n")
    rig.order(job, Order.STOP)
    exit = await rig.exit_of(job)
    assert (exit.exit_code, exit.was_restored, exit.image) == (75, True, None)
    assert rig.output(job).count("saved") == 2


async def test_a_restored_process_finds_its_new_run_in_a_file(rig):
    show = 'echo $TENURE_RUN; cat "$TENURE_RUN_FILE" > /dev/stdout'
    job = await rig.begin(f"echo 3; until [ -e go ]; do sleep 0.05; done; {show}", gpus=(0,))
    rig.next_run(await rig.preempt(job), gpus=(5,))
    await rig.finish(job)
    first, now = rig.output(job).split("\n")
    now = json.loads(now)
    assert (first, now["TENURE_RUN"], now["CUDA_VISIBLE_DEVICES"]) == ("1", "2", "5")


@pytest.mark.parametrize(
    "command",
    [
        "exit 3",
        "kill -TERM $$; sleep 60",
        "kill -9 0",
        "cat /proc/$$/comm; grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; pwd; cat",
        "(sleep 0.1; echo late) & exit 0",
        "setsid sleep 600 & echo left",
        ["no-such-program"],
    ],
)
async def test_a_job_behaves_alike_in_its_namespace(rig, command):
    jobs = [place(rig, command, dump_time=time) for time in (0, MINUTE)]
    plain, inside = [replace(await rig.exit_of(job), job=0) for job in jobs]
    assert inside == plain and rig.output(jobs[1]) == rig.output(jobs[0])


async def test_a_run_with_a_timer_gets_its_signal_unless_it_is_always_suspended(rig):
    timer = "from tenure.services.client.checkpoints import CheckpointTimer as T; t = T()"
    command = [counter()[0], "-u", "-c", timer + COUNTER, "0"]
    exit = await rig.preempt(await rig.begin(command))
    assert (exit.exit_code, exit.used_timer, exit.image, exit.detail) == (75, True, None, "")
    rig.next_run(exit, always_suspends=True)
    await rig.says(exit.job, "3\n")
    rig.next_run(await rig.preempt(exit.job), always_suspends=False)
    await rig.says(exit.job, "0\n")
    exit = await rig.preempt(exit.job)  # The timer is still seen in the restored process.
    assert (exit.was_restored, exit.used_timer, exit.exit_code) == (True, True, 75)


async def test_a_dump_that_fails_gives_way_to_the_signal(rig):
    """CRIU cannot dump a connection to a Unix socket outside the run."""
    connect = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('socket')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(rig.work / "socket"))
        server.listen()
        job = await rig.begin([*python(connect + COUNTER), "0"])
        with server.accept()[0]:
            exit = await rig.preempt(job)
    assert_signalled(rig, exit, "CRIU failed")
    assert "CRIU says" in rig.output(job) and not rig.images


@pytest.mark.parametrize("dump_time", [1, 100, 250])
async def test_a_late_dump_is_called_off_wherever_it_has_got_to(rig, dump_time):
    """No machine dumps and hashes a gigabyte in that time."""
    job = await rig.begin(counter(1024), dump_time=dump_time)
    assert_signalled(rig, await rig.preempt(job), "it took longer than")


async def test_a_full_folder_gives_way_to_the_signal(small_disk, rig):
    await rig.configure(folder=str(small_disk))
    exit = await rig.preempt(await rig.begin(counter(80)))
    assert_signalled(rig, exit, "folder of images: No space left on device")
    assert not rig.images


async def test_a_full_state_folder_gives_way_to_the_signal(small_disk, rig):
    await rig.stop()
    rig.state = small_disk / "state"
    await rig.start()
    exit = await rig.preempt(await rig.begin(counter(80)))
    assert_signalled(rig, exit, "nearly full")


async def test_a_shared_folder_is_of_another_kind_and_works_alike(small_disk, rig):
    kind = rig.assignment.joined.suspend_kind
    await rig.configure(folder=str(small_disk))
    exit = await rig.preempt(await rig.begin(counter()))
    assert exit.image.host_kind != kind and rig.images[0].is_relative_to(small_disk)
    output = rig.next_run(exit)
    assert (await rig.finish(exit.job)).was_restored and not rig.images
    assert is_unbroken(output + rig.output(exit.job))


async def test_an_image_is_bounded_in_size(rig):
    await rig.configure(max_image_mib=30)
    assert_signalled(rig, await rig.preempt(await rig.begin(counter(40))), "larger than 30")


async def test_a_job_that_is_cancelled_in_mid_dump_gets_its_signal(rig):
    (hold := rig.work.parent / "hold").touch()
    job = await rig.begin(counter())
    rig.order(job, Order.PREEMPT)
    await until(rig.work.with_name("held").exists)
    rig.order(job, Order.STOP)
    await rig.idles()
    hold.unlink()
    assert_signalled(rig, await rig.exit_of(job), "told to stop meanwhile")


def flip_a_bit(image):
    with max(image.iterdir(), key=lambda file: file.stat().st_size).open("r+b") as pages:
        first = pages.read(1)[0]
        pages.seek(0)
        pages.write(bytes([first ^ 1]))


def link_to_a_copy(image):
    (image / "files.img").rename(image.with_name("copy"))
    (image / "files.img").symlink_to(image.with_name("copy"))


@pytest.mark.parametrize(
    "alter", [flip_a_bit, link_to_a_copy, lambda image: (image / "extra.img").touch()]
)
async def test_an_altered_image_is_never_given_to_criu(rig, alter):
    exit = await rig.preempt(await rig.begin(counter()))
    alter(*rig.images)
    (calls := rig.work.with_name("calls")).unlink()
    rig.next_run(exit)
    await assert_starts_afresh(rig, exit.job, "does not match the digest")
    assert not calls.exists()


async def test_a_restore_that_fails_gives_way_to_a_fresh_start(rig):
    exit = await rig.preempt(await rig.begin(f"exec {shlex.join(counter())} 3> data"))
    (rig.work / "data").unlink()
    rig.next_run(exit)
    await assert_starts_afresh(rig, exit.job, "CRIU failed")
    assert "data" in rig.output(exit.job) and not rig.images


@pytest.mark.parametrize("ending", ["restored", "not restored", "unwanted"])
async def test_the_link_to_a_file_whose_name_was_deleted_goes_with_the_image(rig, ending):
    folder = rig.work / ("long" * 40)  # Its path's length takes two bytes in the image.
    folder.mkdir()
    command = f"exec 3> data 4> a 5> {folder}/a; ln a b; ln {folder}/a c; rm a {folder}/a; "
    exit = await rig.preempt(await rig.begin(f"{command} exec {shlex.join(counter())}"))
    assert len(list(rig.work.rglob("link_remap.*"))) == 2
    if ending == "unwanted":
        rig.wanted = []
        await until(lambda: not rig.images)
    else:
        if ending == "not restored":
            (rig.work / "data").unlink()
        rig.next_run(exit)
        assert (await rig.finish(exit.job)).was_restored == (ending == "restored")
    assert not list(rig.work.rglob("link_remap.*"))


async def test_an_image_is_restored_at_most_once(rig):
    exit = await rig.preempt(await rig.begin(counter()))
    rig.next_run(exit)
    await rig.says(exit.job, "\n")
    rig.order(exit.job, Order.STOP)
    assert (await rig.exit_of(exit.job)).was_restored
    rig.next_run(exit)
    await assert_starts_afresh(rig, exit.job, "its image is gone")


async def test_an_image_goes_when_no_job_wants_it_or_when_it_is_too_old(rig):
    await rig.configure(keep_images=MINUTE)
    for _ in range(3):
        rig.release((await rig.preempt(await rig.begin(counter()))).job)
    old, _, kept = rig.images
    os.utime(old, (0, 0))
    rig.wanted = [(1, 1), (3, 1)]
    await until(lambda: rig.images == [kept])


async def test_a_folder_that_cannot_be_used_is_named_until_it_can(rig, tmp_path):
    kind = rig.assignment.joined.suspend_kind
    await rig.configure(folder=str(tmp_path / "late"))
    await until(lambda: "late/tenure-images cannot be used" in rig.assignment.joined.suspend_fault)
    assert not rig.assignment.joined.suspend_kind
    (tmp_path / "late").mkdir()
    await until(lambda: rig.assignment.joined.suspend_kind not in ("", kind))
    (tmp_path / "late" / suspending.IMAGES).chmod(0o755)
    await until(lambda: "must belong to root" in rig.assignment.joined.suspend_fault)


@pytest.mark.parametrize(("gpus", "fault"), [(2, "no cgroup"), (1, "a trial with a GPU")])
async def test_a_run_with_real_gpus_is_not_dumped_unless_a_trial_has_passed(
    rig, monkeypatch, gpus, fault
):
    """The GPUs are fake, so no program can use them."""
    FakeDriver(monkeypatch, gpus)
    spec, machine = host_with(find_nvidia())
    await rig.stop()
    await rig.start(spec, machine=machine)
    spec = rig.assignment.joined
    assert spec.suspend_kind and not spec.suspends_gpus and fault in spec.suspend_fault
    exit = await rig.preempt(await rig.begin(counter(), gpus=(0,)))
    assert (exit.exit_code, exit.image) == (75, None)
    assert (await rig.preempt(await rig.begin(counter()))).image


async def test_a_run_that_ends_during_a_failed_dump_keeps_its_ending(rig, tmp_path):
    """Otherwise a job that has finished would be queued, and run twice."""
    late = f"#!/bin/sh\ntouch {rig.work}/go\nwhile [ -e /proc/{PARENT_PID} ]; do sleep 0.02; done\n"
    job = await rig.begin(counter())
    (tmp_path / "programs/criu").write_text(late)
    exit = await rig.preempt(job)
    assert (exit.ending, exit.exit_code, exit.detail) == (Ending.EXITED, 7, "")


async def test_nothing_of_a_restored_run_outlives_its_supervisor_and_launcher(rig):
    job = await rig.begin(counter())
    rig.next_run(await rig.preempt(job))
    await rig.says(job, "\n")
    supervisor = psutil.Process(rig.folder_of(job, 2).read().supervisor)
    left = supervisor.children(recursive=True)
    for process in (supervisor.parent(), supervisor):
        process.kill()
    assert (await rig.exit_of(job)).ending is Ending.VANISHED
    await asyncio.to_thread(psutil.wait_procs, left, 30)
    assert not any(each.is_running() and each.status() != "zombie" for each in left)


async def test_a_restored_run_that_hangs_has_its_own_stacks_saved_and_none_of_tenures(rig):
    code = "import os, time\nwhile not os.path.exists('go'): print(3); time.sleep(0.05)\n"
    code += "def all_reduce(): time.sleep(1000)\nall_reduce()"
    job = await rig.begin(python(code), stall_timeout=3000)
    rig.next_run(await rig.preempt(job))
    (rig.work / "go").touch()
    exit = await rig.exit_of(job)
    assert exit.was_restored and exit.stalled
    assert "all_reduce (" in rig.output(job) and rig.output(job).count("\nProcess ") == 1


async def test_a_run_that_was_frozen_out_of_contact_is_not_restored_frozen(rig):
    """The order to preempt arrives with the contact that lets the run thaw."""
    job = await rig.begin(counter())
    supervisor = psutil.Process(rig.folder_of(job).read().supervisor)
    processes = supervisor.children(recursive=True)
    rig.down = True
    rig.work.rename(rig.work.with_name("away"))
    await until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes))
    rig.order(job, Order.PREEMPT)
    await rig.idles()
    rig.down = False
    exit = await rig.exit_of(job)
    rig.work.mkdir()
    output = rig.next_run(exit)
    await rig.says(job, "\n")
    assert is_unbroken(output + rig.output(job))
