"""The steps that take a run off its GPUs. tests/outside/real_gpu.py has them with a real driver."""

import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tenure.services.agent.supervisor.suspend import cuda_state, inherited_files
from tenure.services.agent.supervisor.suspend.cuda_state import FAILED, LOCKED, RUNNING, UNLOADED
from tests.support.agent.fake_driver import FakeDriver

STEPS = {
    "Lock": (RUNNING, LOCKED),
    "Checkpoint": (LOCKED, UNLOADED),
    "Restore": (UNLOADED, LOCKED),
    "Unlock": (LOCKED, RUNNING),
}
# The child waits in a read, with a signal blocked, and then says what it has and can still do.
FORKER = """
import mmap, os, signal, sys
device, other = open(sys.argv[1], "r+b"), open(sys.executable, "rb")
memory = mmap.mmap(device.fileno(), 0)
if os.fork():
    sys.exit(os.wait()[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print(os.getpid(), flush=True)
line = input()
print(line, os.path.realpath(f"/proc/self/fd/{device.fileno()}").endswith("[eventfd]"))
print(other.read(4)[1:], signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGUSR1})
"""


class Library:
    """Like the driver, it takes each step from one state only. `refused` is a step and a pid."""

    def __init__(self, refused=None):
        self.states = {1: RUNNING, 2: RUNNING}
        self._refused = refused

    def __getattr__(self, name):
        def step(pid, arguments):
            before, after = STEPS[action := name.removeprefix("cuCheckpointProcess")]
            if self.states[pid] != before or (action, pid) == self._refused:
                return 801
            self.states[pid] = after
            return 0

        return step

    def cuCheckpointProcessGetState(self, pid, state):
        struct.pack_into("i", state, 0, self.states[pid])

    def cuGetErrorString(self, code, words):
        words._obj.value = b"operation not supported"

    def cuInit(self, flags):
        pass


def test_processes_are_unloaded_and_reloaded():
    driver = cuda_state.Driver(library := Library())
    driver.unload([1, 2])
    assert library.states == {1: UNLOADED, 2: UNLOADED}
    driver.reload([1, 2])
    assert library.states == {1: RUNNING, 2: RUNNING}


@pytest.mark.parametrize("refused", [("Lock", 1), ("Lock", 2), ("Checkpoint", 2)])
def test_an_unloading_that_fails_half_way_is_undone(refused):
    driver = cuda_state.Driver(library := Library(refused))
    with pytest.raises(SystemExit, match=f"{refused[0]} failed: operation not supported"):
        driver.unload([1, 2])
    driver.reload([1, 2])
    assert library.states == {1: RUNNING, 2: RUNNING}


def test_a_process_whose_state_is_lost_fails_the_reloading():
    (library := Library()).states[2] = FAILED
    with pytest.raises(SystemExit, match="lost"):
        cuda_state.Driver(library).reload([1, 2])


def test_a_driver_without_these_calls_is_refused():
    with pytest.raises(SystemExit, match="older than 570"):
        cuda_state.Driver(object())


def test_the_host_needs_room_for_the_memory_in_use_and_not_for_the_whole_gpu(monkeypatch):
    FakeDriver(monkeypatch).gpus[1].tenants = {7: (0, 5000 * 2**20)}
    cuda_state.require_room(6000, 81920, ["GPU-1"])
    cuda_state.require_room(4000, 2000, ["GPU-1"])  # The rest is a neighbour's.
    with pytest.raises(SystemExit, match=r"it holds 5,000 MiB there.* room for 4,000"):
        cuda_state.require_room(4000, 81920, ["GPU-1"])


def test_only_a_forked_process_is_made_to_drop_the_gpus_files(tmp_path, monkeypatch):
    (device := tmp_path / "nvidia0").write_bytes(bytes(4096))
    monkeypatch.setattr(inherited_files, "DEVICES", str(tmp_path / "nvidia"))
    argv, pipe = [sys.executable, "-c", FORKER, device], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as parent:
        child = int(parent.stdout.readline())
        with pytest.raises(SystemExit, match="does not use CUDA"):
            cuda_state.release_inherited_files([child, parent.pid])
        assert inherited_files.descriptors(child)
        cuda_state.release_inherited_files([child])
        assert not inherited_files.descriptors(child)
        assert str(device) not in Path(f"/proc/{child}/maps").read_text()
        assert inherited_files.descriptors(parent.pid)
        assert parent.communicate("awake\n")[0] == "awake True\nb'ELF' True\n"
    assert parent.returncode == 0
