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

import pytest

from tenure.schemas.assignment import Order
from tenure.services.agent.runs import suspend_trial, suspending
from tenure.services.agent.supervisor.suspend.images import Manifest
from tenure.services.agent.supervisor.suspend.namespace import PARENT_PID, RESTORER_PID
from tests.outside.real_criu import MINUTE, Rig
from tests.support.agent.rig import kill_processes_in
from tests.support.criu import path_with_criu
from tests.support.waiting import until

ACCOUNT = pwd.getpwnam(os.environ.get("TEST_ACCOUNT", "nobody"))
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
    async def counts(self, job):
        await until(lambda: "\n2 " in self.output(job), "it to count", PATIENCE_SECONDS)

    async def suspend(self, code="", dump_time=5 * MINUTE):
        argv = [sys.executable, "-I", "-S", "-u", "-c", IMPORTS + code + COUNTER]
        job = self.place(argv, user=ACCOUNT.pw_name, dump_time=dump_time)
        await self.counts(job)
        return await self.preempt(job)

    async def resume(self, exit):
        """Preempts the next run once it has counted. Returns its exit, and both runs' output."""
        assert exit.image, (exit, self.output(exit.job))
        earlier, job = self.next_run(exit), exit.job
        counted = lambda: self.output(job).rpartition("]")[2].count("\n") > 3  # noqa: E731
        await until(counted, "it to count", PATIENCE_SECONDS)
        return await self.preempt(job), earlier + self.output(job)


def can_run(program):
    as_owner = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}
    return subprocess.run(["test", "-x", program], **as_owner).returncode == 0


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
    monkeypatch.setenv("PATH", path_with_criu())
    monkeypatch.setattr(suspend_trial, "TRIAL_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(suspending, "SWEEP_EVERY_SECONDS", 0.1)
    if not can_run(sys.executable):  # It may be in root's home.
        monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
    with tempfile.TemporaryDirectory() as name:  # Only root can enter pytest's own folders.
        Path(name).chmod(0o755)
        rig = OwnersRig(Path(name))
        os.chown(rig.work, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        fill(rig.work / "d", ACCOUNT.pw_uid)
        try:
            await rig.start(as_owner=True, wait=False)
            host = await until(lambda: rig.assignment.joined, "the host to join", PATIENCE_SECONDS)
            assert host.suspend_fault == "", host.suspend_fault
            yield rig
            await rig.stop()
            assert (rig.state / "launcher.log").read_text() == ""
        finally:
            kill_processes_in(name)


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
