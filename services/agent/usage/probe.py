"""Reads the load and the memory of this machine's GPUs, without ever waiting long for them."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Protocol

import pynvml

from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.amd import KFD, KfdGpu, kfd_gpus
from tenure.services.agent.discovery.nvidia import Handle, if_known, is_in_mig_mode, nvml_session
from tenure.services.agent.linux.kernel_files import SYS, read_number, read_text
from tenure.services.agent.reconciler import RunId

READ_SECONDS = 10.0
RECENT_SECONDS = 2.0  # A process's load is the mean of the driver's samples in this time.

logger = logging.getLogger(__name__)


class GpuProcess(NamedTuple):
    """A process on a GPU. `load` is in percent of the whole GPU. None is unknown."""

    pid: int
    load: int | None
    memory_bytes: int | None
    run: RunId | None = None


class GpuReading(NamedTuple):
    """Of one GPU. `load` is in percent. None is unknown."""

    load: int | None = None
    memory_bytes: int | None = None
    tenants: tuple[GpuProcess, ...] | None = None


class Probe(Protocol):
    def read(self, shared: Collection[int]) -> list[GpuReading]:
        """Each GPU that is offered, with the tenants of the `shared`. It may never return."""


class NvmlProbe:
    def read(self, shared: Collection[int]) -> list[GpuReading]:
        found: list[GpuReading] = []
        with suppress(pynvml.NVMLError), nvml_session():  # The health checks tell of a sick driver.
            for index in range(pynvml.nvmlDeviceGetCount()):
                gpu = if_known(pynvml.nvmlDeviceGetHandleByIndex, index)
                if gpu is not None and not is_in_mig_mode(gpu):
                    tenants = if_known(_tenants, gpu) if len(found) in shared else None
                    found.append(GpuReading(if_known(_load, gpu), _memory(gpu), tenants))
        return found


def _load(gpu: Handle) -> int:
    return min(int(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu), 100)


def _memory(gpu: Handle) -> int | None:
    # Where a GPU is a NUMA node, as on GH200 and GB200, Linux manages its memory. The driver then
    # counts pages that outlived their process as used, though the next process can have them.
    if if_known(pynvml.nvmlDeviceGetNumaNodeId, gpu) is not None:
        by_pid = if_known(_memory_by_pid, gpu)
        if by_pid is not None and None not in by_pid.values():
            return sum(by_pid.values())
    # Old drivers have only the first version, which counts the driver's own reserve as used.
    ask = partial(if_known, pynvml.nvmlDeviceGetMemoryInfo, gpu)
    memory = ask(pynvml.nvmlMemory_v2) or ask()
    return int(memory.used) if memory else None


def _memory_by_pid(gpu: Handle) -> dict[int, int | None]:
    # The names with no version raise what is no NVMLError if the driver is old.
    computing = pynvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu)
    drawing = if_known(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, gpu) or []
    return {process.pid: process.usedGpuMemory for process in (*drawing, *computing)}


def _tenants(gpu: Handle) -> tuple[GpuProcess, ...]:
    memory, loads = _memory_by_pid(gpu), _loads_by_pid(gpu)
    return tuple(
        GpuProcess(pid, None if loads is None else loads.get(pid, 0), used)
        for pid, used in memory.items()
    )


def _loads_by_pid(gpu: Handle) -> dict[int, int] | None:
    since_microseconds = int((time.time() - RECENT_SECONDS) * 1e6)
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(gpu, since_microseconds)
    except pynvml.NVMLError as error:
        return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None  # Nothing ran.
    loads = defaultdict(list)
    for sample in samples:
        loads[sample.pid].append(sample.smUtil)
    return {pid: round(fmean(each)) for pid, each in loads.items()}


class ProbeReader:
    """Reads a probe off the loop. While one read hangs, it starts no other."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._errands = BlockingCaller()
        self._turn = asyncio.Lock()
        self._hangs = False

    async def read(self, gpus: int, shared: Collection[int] = ()) -> list[GpuReading]:
        try:
            async with self._turn:
                found = await self._errands.do(partial(self._probe.read, shared), READ_SECONDS)
            self._hangs = False
        except TimeoutError:
            if not self._hangs:
                logger.warning("the GPUs' driver does not answer. Until it does, load is unknown.")
            found, self._hangs = [], True
        # With a GPU missing, nobody can say which reading is of which.
        return found if len(found) == gpus else [GpuReading()] * gpus


# MERGED: Reads the load and the memory of AMD's GPUs from the kernel.


class AmdProbe:
    def __init__(self, sys: Path = SYS) -> None:
        self._sys = sys

    def read(self, shared: Collection[int]) -> list[GpuReading]:
        return [
            GpuReading(
                read_number(gpu.card / "gpu_busy_percent"),
                read_number(gpu.card / "mem_info_vram_used"),
                self._tenants(gpu) if index in shared else None,
            )
            for index, gpu in enumerate(kfd_gpus(self._sys))
        ]

    def _tenants(self, gpu: KfdGpu) -> tuple[GpuProcess, ...]:
        """The kernel gives each one's memory, but not its load."""
        files = self._sys.glob(f"{KFD}/proc/[0-9]*/vram_{read_text(gpu.folder / 'gpu_id')}")
        sizes = {int(file.parent.name): read_number(file) for file in files}
        return tuple(GpuProcess(pid, None, size) for pid, size in sorted(sizes.items()) if size)
