"""Root suspends another account's job: that of TEST_ACCOUNT, or else `nobody`.

`in_qemu.py` runs this on another kernel, with a root that has every capability.
"""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import Order
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.linux.cgroups import Cgroups, remove_cgroup
from tenure.services.agent.runs import suspend_trial, suspending
from tenure.services.agent.supervisor.suspend import images
from tenure.services.agent.supervisor.suspend.images import Manifest
from tenure.services.agent.supervisor.suspend.namespace import PARENT_PID, RESTORER_PID
from tests.outside.real_criu import MINUTE, Rig
from tests.support.agent.machines import host_with
from tests.support.agent.rig import kill_processes_in
from tests.support.criu import path_with_criu, slow_criu
from tests.support.waiting import until

ACCOUNT = pwd.getpwnam(os.environ.get("TEST_ACCOUNT", "nobody"))
AS_OWNER = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}
PATIENCE_SECONDS = 300  # An emulated machine is slow.
# After the code that comes before it, it counts, and says who it is.
COUNTER = """
for number in itertools.count():
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    powers = (status[name].strip() for name in ("CapPrm", "CapInh", "CapAmb"))
    print(number, *status["Uid"].split(), *powers, time.monotonic())
    time.sleep(0.05)
"""
IMPORTS = "import ctypes, itertools, mmap, os, socket, time\n"
# It is what a named semaphore is: a file that is mapped under a deleted name, and has another.
REMAPPED = """
file = os.open("d/file", os.O_RDWR)
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), mmap.PROT_READ, mmap.MAP_SHARED, file, None)
os.close(file); os.link("d/file", "other-name"); os.unlink("d/file")
"""
USES = {
    "read": "file = open('d/file')",
    "written": "file = open('d/file', 'r+')",
    "mapped": "ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), 1, 1, os.open('d/file', 0), None)"
    "; os.closerange(3, 9)",
    "executable": "os.posix_spawn('d/sleep', ['sleep', '1000'], {})",
    "folder": "os.chdir('d')",
    "deleted": "file = open('d/deleted', 'w'); os.unlink('d/deleted')",
    "fifo": "file = os.open('d/fifo', os.O_RDWR)",
    "socket": "s = socket.socket(socket.AF_UNIX); s.bind(os.path.abspath('d/socket')); s.listen()",
}

pytestmark = pytest.mark.timeout(4 * PATIENCE_SECONDS)


class OwnersRig(Rig):
    async def start_with_trial(self, *host, **options):
        """Returns why the host cannot suspend, if it cannot."""
        self.change(joined=None)
        await self.start(*host, as_owner=True, wait=False, **options)
        host = await until(lambda: self.assignment.joined, "the host to join", PATIENCE_SECONDS)
        return host.suspend_fault

    async def counts(self, job):
        await until(lambda: "\n2 " in self.output(job), "it to count", PATIENCE_SECONDS)

    async def count_after(self, code="", dump_time=5 * MINUTE):
        argv = [sys.executable, "-I", "-S", "-u", "-c", IMPORTS + code + COUNTER]
        job = self.place(argv, user=ACCOUNT.pw_name, dump_time=dump_time)
        await self.counts(job)
        return job

    async def suspend(self, code="", **terms):
        return await self.preempt(await self.count_after(code, **terms))

    async def resume(self, exit):
        """Preempts the next run once it has counted. Returns its exit, and both runs' output."""
        assert exit.image, (exit, self.output(exit.job))
        earlier, job = self.next_run(exit), exit.job
        counted = lambda: self.output(job).rpartition("]")[2].count("\n") > 3  # noqa: E731
        await until(counted, "it to count", PATIENCE_SECONDS)
        return await self.preempt(job), earlier + self.output(job)


def can_run(program):
    return subprocess.run(["test", "-x", program], **AS_OWNER).returncode == 0


def owners_processes(rig, job, run):
    below = psutil.Process(rig.folder_of(job, run).read().supervisor).children(recursive=True)
    return [each for each in below if each.uids().real == ACCOUNT.pw_uid]


def bounding_set(pid):
    return Path(f"/proc/{pid}/status").read_text().partition("CapBnd:")[2].split()[0]


def fill(folder, uid):
    """The owner's folder and root's have files of the same names, sizes and modes."""
    folder.mkdir(mode=0o700)
    (folder / "file").write_text("data")
    shutil.copy(shutil.which("sleep"), folder / "sleep")
    os.mkfifo(folder / "fifo")
    for path in (folder, *folder.iterdir()):
        path.chmod(0o700)
        os.chown(path, uid, -1)


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(suspend_trial, "TRIAL_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(suspending, "SWEEP_EVERY_SECONDS", 0.1)
    if not can_run(sys.executable):  # It may be in root's home.
        monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
    with tempfile.TemporaryDirectory() as name:  # Only root can enter pytest's own folders.
        Path(name).chmod(0o755)
        monkeypatch.setenv("PATH", slow_criu(Path(name), path_with_criu()))
        rig = OwnersRig(Path(name))
        os.chown(rig.work, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        fill(rig.work / "d", ACCOUNT.pw_uid)
        try:
            assert await rig.start_with_trial() == ""
            yield rig
            await rig.stop()
            assert (rig.state / "launcher.log").read_text() == ""
        finally:
            kill_processes_in(name)


@pytest.fixture
def cgroups():
    """It has no controllers, which a machine may have given to cgroup v1."""
    tree = next(each for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2")
    folder = tempfile.mkdtemp(prefix="tenure-test-", dir=tree.mountpoint)
    yield Cgroups(Path(folder), frozenset(), filters_devices=False)
    remove_cgroup(folder)


def swap(path, target):
    path.rename(path.with_name("moved"))
    path.symlink_to(target)
    os.lchown(path, ACCOUNT.pw_uid, ACCOUNT.pw_gid)


async def assert_not_restored(rig, exit, cause):
    """The fresh start may then fail of the same path, as the job would have by itself."""
    assert exit.image, (exit, rig.output(exit.job))
    job = exit.job
    rig.next_run(exit)
    await until(lambda: rig.output(job).endswith("\n"), "it to start", PATIENCE_SECONDS)
    assert "so it started afresh" in rig.output(job) and cause in rig.output(job), rig.output(job)
    rig.order(job, Order.STOP)
    assert not (await rig.exit_of(job)).was_restored


async def test_a_job_goes_on_as_its_owner_with_all_that_it_had_open(rig):
    others = """
import multiprocessing, threading
held = os.openpty(), socket.socketpair(), multiprocessing.Lock(), os.memfd_create("memory")
server, shared = socket.create_server(("127.0.0.1", 0)), mmap.mmap(-1, 4096)
connection = socket.create_connection(server.getsockname()), server.accept()
os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)  # It leaves a zombie.
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
"""
    uses = [use.replace("file =", f"{name} =") for name, use in USES.items() if name != "folder"]
    exit = await rig.suspend("\n".join(sorted(uses, key=lambda use: "mmap" not in use)) + others)
    (image,) = rig.images
    assert (image.stat().st_uid, image.stat().st_mode & 0o077) == (0, 0)
    exit, output = await rig.resume(exit)
    assert exit.was_restored, output
    exit, later = await rig.resume(exit)
    assert exit.was_restored, later
    lines = [line.rpartition(" ")[0] for line in (output + rig.output(exit.job)).splitlines()]
    identity = " ".join([str(ACCOUNT.pw_uid)] * 4 + ["0" * 16] * 3)
    assert lines == [f"{number} {identity}" for number in range(len(lines))]


async def test_a_restored_runs_clock_does_not_count_the_wait(rig):
    exit, _ = await rig.resume(await rig.suspend())
    await rig.idles(40)
    _, output = await rig.resume(exit)
    assert time.monotonic() - float(output.split()[-1]) > 2
    times = [float(line.split()[-1]) for line in output.splitlines()]
    assert times == sorted(times)


@pytest.mark.parametrize("use", USES)
async def test_a_restore_does_not_follow_a_link_to_what_the_owner_may_not_use(rig, use):
    fill(closed := rig.work.with_name("closed"), 0)
    exit = await rig.suspend(USES[use])
    swap(rig.work / "d", closed)
    before = closed.stat().st_mtime_ns
    await assert_not_restored(rig, exit, "Permission denied")
    assert closed.stat().st_mtime_ns == before  # Nothing was made there, even for a moment.


async def test_a_job_starts_afresh_if_a_link_leads_to_a_file_that_it_may_only_read(rig):
    (roots := rig.work.with_name("roots")).touch(mode=0o644)
    code = "if os.environ['TENURE_RUN'] == '1': os.open('own', os.O_RDWR | os.O_CREAT, 0o644)"
    exit = await rig.suspend(code)
    swap(rig.work / "own", roots)
    exit, output = await rig.resume(exit)
    assert not exit.was_restored and "Permission denied" in output and "]\n0 " in output


async def test_a_restored_job_does_not_get_the_memory_of_criu(rig):
    exit = await rig.suspend("file = os.open('own', os.O_RDWR | os.O_CREAT, 0o600)")
    swap(rig.work / "own", f"/proc/{RESTORER_PID}/mem")
    await assert_not_restored(rig, exit, "own")


async def test_a_second_proc_fails_a_restore_and_the_trial(rig, tmp_path):
    exit = await rig.suspend()
    (proc := tmp_path / "proc").mkdir()
    subprocess.run(["mount", "-t", "proc", "proc", proc], check=True)
    try:
        await assert_not_restored(rig, exit, f"a second /proc, at {proc}")
        rig.release(exit.job)
        await rig.stop()
        (passed,) = rig.state.rglob("suspends")
        passed.unlink()
        assert f"a second /proc, at {proc}" in await rig.start_with_trial()
    finally:
        subprocess.run(["umount", "--lazy", proc], check=True)


@pytest.mark.parametrize(
    "tag",
    [b"\x48", b"\x50", b"\x58", b"\x98\x01"],
    ids=["inheritable", "permitted", "effective", "ambient"],
)
async def test_an_image_with_a_capability_is_never_given_to_criu(rig, tag):
    """Only a second thread has it, and the digest matches, as if the dump had written it."""
    thread = "import _thread; _thread.start_new_thread(time.sleep, (1000,))"
    exit = await rig.suspend(thread)
    (image,) = rig.images
    core, empty_set = max(image.glob("core-???.img")), (tag + b"\0") * 2
    before, found, after = core.read_bytes().rpartition(empty_set)
    assert found
    core.write_bytes(before + empty_set[:-1] + b"\1" + after)
    digest = images._digest(image, None, 0, lambda: False)
    (calls := rig.work.with_name("calls")).write_text("")
    calls.chmod(0o666)
    exit = replace(exit, image=replace(exit.image, digest=digest))
    await assert_not_restored(rig, exit, "its image gives a process capabilities")
    assert calls.read_text() == ""


async def test_a_restore_has_one_capability_and_leaves_the_bounding_set_alone(rig):
    exit = await rig.suspend()
    (seen := rig.work / "seen").touch()
    seen.chmod(0o666)
    spy = f"#!/bin/sh\ngrep CapPrm /proc/self/status >> {seen}\n"
    rig.work.with_name("programs").joinpath("hook").write_text(spy)
    rig.next_run(exit)
    await rig.says(exit.job, "\n")
    assert set(seen.read_text().split()) == {"CapPrm:", f"{1 << 40:016x}"}
    for process in owners_processes(rig, exit.job, run=2):
        assert bounding_set(process.pid) == bounding_set(os.getpid())
    assert (await rig.preempt(exit.job)).was_restored


async def test_a_job_that_has_changed_its_securebits_starts_afresh(rig):
    exit = await rig.suspend("ctypes.CDLL(None).prctl(8, 1, 0, 0, 0)  # PR_SET_KEEPCAPS")
    await assert_not_restored(rig, exit, "PR_SET_SECUREBITS")


async def test_every_process_of_the_owners_is_in_the_runs_cgroup(cgroups, rig):
    await rig.stop()
    spec, machine = host_with(Accelerators(), cgroups=cgroups)
    assert await rig.start_with_trial(spec, machine=machine) == ""
    job = await rig.count_after()
    for run in (1, 2):
        await until(lambda run=run: len(owners_processes(rig, job, run)) == 3)
        (cgroup,) = cgroups.folder.glob(f"{job}.{run}-*")
        inside = set(map(int, (cgroup / "cgroup.procs").read_text().split()))
        assert {each.pid for each in owners_processes(rig, job, run)} == inside
        exit = await rig.preempt(job)
        assert exit.image and exit.was_restored == (run == 2)
        if run == 1:
            rig.next_run(exit)
            await rig.says(job, "\n")
    await until(lambda: not list(cgroups.folder.glob("*/")), "the cgroups to be removed")


async def test_the_owner_can_neither_change_nor_replace_the_hook(rig):
    (hold := rig.work.with_name("hold")).touch()
    job = await rig.count_after()
    rig.order(job, Order.PREEMPT)
    work = rig.folder_of(job).criu / "work"
    await until(lambda: list(work.glob("image/*")), "the dump to begin", PATIENCE_SECONDS)
    for command in ("echo >> hook", "chmod 777 hook", "mv hook moved", "chmod 777 ."):
        result = subprocess.run(command, shell=True, cwd=work, capture_output=True, **AS_OWNER)
        assert result.returncode, command
    hold.unlink()
    assert (await rig.exit_of(job)).image


@pytest.mark.parametrize("owner", [ACCOUNT.pw_uid, 0])
async def test_the_links_of_an_image_are_removed_as_its_owner(rig, owner):
    (folder := rig.work.with_name("folder")).mkdir()
    (link := folder / "link_remap.1").touch()
    os.chown(folder, owner, -1)
    await rig.suspend()
    (image,) = rig.images
    Manifest.read(image)._replace(links={str(link): link.stat().st_ino}).write(image)
    rig.wanted = []
    await until(lambda: not rig.images)
    assert link.exists() == (owner == 0)


async def test_a_dump_links_nothing_where_the_owner_may_not_write(rig):
    (roots := rig.work.with_name("roots")).mkdir(mode=0o755)
    code = f"{REMAPPED}import shutil; shutil.rmtree('d'); os.symlink('{roots}', 'd')"
    exit = await rig.suspend(code)
    assert exit.image is None and "remap" in rig.output(exit.job)
    assert not list(roots.iterdir())


@pytest.mark.parametrize(
    "code",
    [
        "ctypes.CDLL(None).prctl(4, 0)  # It forbids tracing.",
        "file = open('d/file'); os.link('d/file', 'other-name'); os.unlink('d/file')",
        "allow = ctypes.c_uint64(0x7FFF0000 << 32 | 6); prctl = ctypes.CDLL(None).prctl\n"
        "prctl(38, 1, 0, 0, 0); prctl(22, 2, (ctypes.c_uint64 * 2)(1, ctypes.addressof(allow)))",
    ],
    ids=["untraceable", "deleted-name", "seccomp"],
)
async def test_what_only_root_could_restore_gets_its_signal(rig, code):
    exit = await rig.suspend(code)
    assert (exit.image, exit.exit_code) == (None, 143) and "CRIU failed" in exit.detail


async def test_a_late_dump_is_called_off_and_the_run_is_unharmed(rig):
    exit = await rig.suspend("ballast = b'x' * (512 << 20)", dump_time=200)
    assert (exit.image, exit.exit_code) == (None, 143) and "it took longer" in exit.detail


async def test_a_job_that_writes_to_the_pipe_of_exit_codes_keeps_its_own_ending(rig):
    exit = await rig.suspend(f"""
def write_and_exit(*_):
    os.write(os.open("/proc/{PARENT_PID}/fd/1", os.O_WRONLY), b"no numbers\\n1 2 3\\n")
    os._exit(7)
import signal; signal.signal(signal.SIGTERM, write_and_exit)""")
    rig.next_run(exit)
    await until(lambda: rig.output(exit.job), "it to count", PATIENCE_SECONDS)
    rig.order(exit.job, Order.STOP)
    exit = await rig.exit_of(exit.job)
    assert (exit.was_restored, exit.exit_code) == (True, 7)
