"""The steps that take a run off its GPUs. tests/outside/real_gpu.py has them with a real driver."""

import os
import struct

import pytest

from tenure.services.agent.supervisor.suspend import cuda_state
from tenure.services.agent.supervisor.suspend.cuda_state import FAILED, LOCKED, RUNNING, UNLOADED
from tests.support.agent.fake_driver import FakeDriver

STEPS = {
    "Lock": (RUNNING, LOCKED),
    "Checkpoint": (LOCKED, UNLOADED),
    "Restore": (UNLOADED, LOCKED),
    "Unlock": (LOCKED, RUNNING),
}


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


def test_a_process_with_the_gpus_files_and_no_cuda_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda_state, "DEVICES", str(tmp_path / "nvidia"))
    with (tmp_path / "nvidia0").open("w"), pytest.raises(SystemExit, match="forked worker"):
        cuda_state.require_no_gpu_files([os.getpid()])
    cuda_state.require_no_gpu_files([os.getpid(), 1, 2**22 + 1])
