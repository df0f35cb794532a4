"""Runs the jobs of `tenure accept` over a stand-in for libcuda and NCCL.

    python fake_cuda.py FOLDER ARGUMENTS...

It has two GPUs, and writes what each process uses to FOLDER/PID, where `DriverWithTenants` finds
it. A file there named `miscounts` spoils every sum.
"""

import ctypes
import json
import os
import runpy
import sys
import time
from array import array
from pathlib import Path

UUIDS = [f"GPU-00000000-0000-0000-0000-00000000000{gpu}" for gpu in range(2)]
CUDA_JOB = Path(__file__).parents[3] / "services/cli/commands/accept/cuda_job.py"


class FakeCuda:
    """An allocation is one number, which stands for all its words. Other calls just succeed."""

    def __init__(self, folder, job):
        self._folder, self._job = folder, job
        self._gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").replace(",", " ").split()
        self._words, self._reduced, self._size = [], [], 0

    def __getattr__(self, name):
        return lambda *_: 0

    def cuDeviceGetCount(self, count):
        count._obj.value = len(self._gpus)

    def cuDeviceGetUuid(self, raw, gpu):
        raw[15] = int(self._gpus[gpu])

    def cuMemAlloc_v2(self, words, size):
        words._obj.value, self._size = len(self._words), size.value
        self._words.append(0)

    def cuMemsetD32_v2(self, words, fill, count):
        self._words[words.value] = fill

    def cuLaunchKernel(self, *_):
        self._words[0] += self._job["ADDITIONS"] + (self._folder / "miscounts").exists()
        (new := self._folder / f"{os.getpid()}.new").write_text(
            json.dumps([int(self._gpus[0]), self._size, time.time()])
        )
        new.rename(new.with_suffix(""))
        time.sleep(0.05)

    def cuMemcpyDtoH_v2(self, copy, words, size):
        copy.raw = (array("I", [self._words[words.value]]) * self._job["WORDS"]).tobytes()

    def ncclAllReduce(self, words, *_):
        self._reduced.append(self._words[words.value])

    def ncclGroupEnd(self):
        self._words = [sum(self._reduced)] * len(self._words)

    def ncclGetVersion(self, version):
        version._obj.value = 22809


if __name__ == "__main__":
    job = runpy.run_path(str(CUDA_JOB))
    library = FakeCuda(Path(sys.argv[1]), job)
    ctypes.CDLL = lambda _: library
    job["main"](*sys.argv[2:])
