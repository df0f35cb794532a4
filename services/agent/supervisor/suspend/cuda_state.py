"""A program that moves a run's CUDA state into its processes' own memory, or back to the GPUs.

    cuda_state unload ROOM_MIB MOST_MIB UUID...
    cuda_state reload

It runs in the run's namespaces, where /proc has only the run. It exits with 1, and says why, if it
fails. `reload` undoes as much of `unload` as was done.
"""

import ctypes as c
import os
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pynvml

from tenure.schemas.units import MIB

DEVICES = "/dev/nvidia"
RUNNING, LOCKED, UNLOADED, FAILED = range(4)  # CUprocessState
ARGUMENTS_BYTES = 64  # Each call takes a structure of this size, in which zeros are the defaults.
LOCK_MILLISECONDS = 10_000  # A lock waits for the calls and kernels that are under way.


class Driver:
    def __init__(self, library: c.CDLL) -> None:
        if not hasattr(library, "cuCheckpointProcessLock"):
            sys.exit("NVIDIA's driver is older than 570")
        self._library = library

    def has_started_cuda(self, pid: int) -> bool:
        return not self._library.cuCheckpointProcessGetRestoreThreadId(pid, c.byref(c.c_int()))

    def unload(self, pids: Sequence[int]) -> None:
        """All are locked first, since one process's kernels may wait for another's."""
        for pid in pids:
            self._call("Lock", pid, struct.pack("I", LOCK_MILLISECONDS))
        for pid in pids:
            self._call("Checkpoint", pid)

    def reload(self, pids: Sequence[int]) -> None:
        states = {pid: struct.unpack_from("i", self._call("GetState", pid))[0] for pid in pids}
        if FAILED in states.values():
            sys.exit("the driver has lost a process's state")
        for pid, state in states.items():
            if state == UNLOADED:
                self._library.cuInit(0)  # A restore needs that, unless the GPU is kept persistent.
                self._call("Restore", pid)
        for pid, state in states.items():
            if state != RUNNING:
                self._call("Unlock", pid)

    def _call(self, action: str, pid: int, arguments: bytes = b"") -> bytes:
        buffer = c.create_string_buffer(arguments, ARGUMENTS_BYTES)
        if code := getattr(self._library, f"cuCheckpointProcess{action}")(pid, buffer):
            words = c.c_char_p()
            self._library.cuGetErrorString(code, c.byref(words))
            cause = words.value.decode() if words.value else f"error {code}"
            sys.exit(f"the driver's call {action} failed: {cause}")
        return buffer.raw


def require_room(room_mib: int, most_mib: int, uuids: Sequence[str]) -> None:
    """A run can be using no more than its part, `most_mib`, nor more than is in use on its GPUs."""
    used_mib = most_mib
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        gpus = map(pynvml.nvmlDeviceGetHandleByUUID, uuids)
        used = sum(pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in gpus)
        used_mib = min(most_mib, used // MIB)
        pynvml.nvmlShutdown()
    if used_mib > room_mib:
        sys.exit(
            f"it holds {used_mib:,} MiB there, and max_image and the host's free memory leave room "
            f"for {room_mib:,}"
        )


def require_no_gpu_files(pids: Iterable[int]) -> None:
    """`pids` have not started CUDA. The driver leaves their GPU files open, and CRIU then fails."""
    for link in (link for pid in pids for link in _descriptors(pid)):
        with suppress(OSError):  # It has been closed.
            if str(link.readlink()).startswith(DEVICES):
                sys.exit(
                    "a process that does not use CUDA has them open, such as a data loader's "
                    "forked worker or a monitor"
                )


def _descriptors(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/fd").iterdir())
    except OSError:  # It has ended, or is the run's init, which is root's.
        return []


def main(action: str, *arguments: str) -> None:
    driver = Driver(c.CDLL("libcuda.so.1"))
    pids = {int(each.name) for each in Path("/proc").glob("[0-9]*")} - {os.getpid()}
    with_cuda = sorted(filter(driver.has_started_cuda, pids))
    if action == "unload":
        if with_cuda:
            require_room(int(arguments[0]), int(arguments[1]), arguments[2:])
        require_no_gpu_files(pids.difference(with_cuda))
        driver.unload(with_cuda)
    else:
        driver.reload(with_cuda)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(error.strerror or str(error))
