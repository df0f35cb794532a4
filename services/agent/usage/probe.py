"""Reads the load and memory of this machine's GPUs. In every reading, None means unknown."""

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

READ_TIMEOUT_SECONDS = 10.0
RECENT_SECONDS = 2.0  # A process's load is the mean of the driver's samples over this long.

logger = logging.getLogger(__name__)


class GpuProcess(NamedTuple):
    pid: int
    load: int | None  # in percent of the whole GPU
    memory_bytes: int | None
    run: RunId | None = None


class GpuReading(NamedTuple):
    load: int | None = None  # in percent
    memory_bytes: int | None = None
    processes: tuple[GpuProcess, ...] | None = None


class Probe(Protocol):
    def read(self, shared: Collection[int]) -> list[GpuReading]:
        """Reads each offered GPU, and the processes on the `shared` ones. It may never return."""


class ProbeReader:
    """Reads a probe off the event loop, with a timeout. While a read hangs, no other starts."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._caller = BlockingCaller()
        self._lock = asyncio.Lock()
        self._is_hung = False

    async def read(self, gpus: int, shared: Collection[int] = ()) -> list[GpuReading]:
        read = partial(self._probe.read, shared)
        try:
            async with self._lock:
                readings = await self._caller.call(read, READ_TIMEOUT_SECONDS)
            self._is_hung = False
        except TimeoutError:
            if not self._is_hung:
                logger.warning("the GPUs' driver does not answer. Until it does, load is unknown.")
            readings, self._is_hung = [], True
        # If a GPU is missing, the readings cannot be matched to the host's indices.
        return readings if len(readings) == gpus else [GpuReading()] * gpus


class AmdProbe:
    def __init__(self, sys: Path = SYS) -> None:
        self._sys = sys

    def read(self, shared: Collection[int]) -> list[GpuReading]:
        return [
            GpuReading(
                read_number(gpu.card / "gpu_busy_percent"),
                read_number(gpu.card / "mem_info_vram_used"),
                self._processes(gpu) if index in shared else None,
            )
            for index, gpu in enumerate(kfd_gpus(self._sys))
        ]

    def _processes(self, gpu: KfdGpu) -> tuple[GpuProcess, ...]:
        """The kernel gives each process's memory, but not its load."""
        files = self._sys.glob(f"{KFD}/proc/[0-9]*/vram_{read_text(gpu.folder / 'gpu_id')}")
        sizes = {int(file.parent.name): read_number(file) for file in files}
        return tuple(GpuProcess(pid, None, size) for pid, size in sorted(sizes.items()) if size)


class NvmlProbe:
    def read(self, shared: Collection[int]) -> list[GpuReading]:
        readings: list[GpuReading] = []
        with suppress(pynvml.NVMLError), nvml_session():  # The health checks report a sick driver.
            for index in range(pynvml.nvmlDeviceGetCount()):
                gpu = if_known(pynvml.nvmlDeviceGetHandleByIndex, index)
                if gpu is not None and not is_in_mig_mode(gpu):
                    processes = if_known(_processes, gpu) if len(readings) in shared else None
                    readings.append(GpuReading(if_known(_load, gpu), _memory(gpu), processes))
        return readings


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
    query = partial(if_known, pynvml.nvmlDeviceGetMemoryInfo, gpu)
    memory = query(pynvml.nvmlMemory_v2) or query()
    return int(memory.used) if memory else None


def _memory_by_pid(gpu: Handle) -> dict[int, int | None]:
    # On an old driver, the names without `_v3` raise an error that is not an NVMLError.
    compute = pynvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu)
    graphics = if_known(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, gpu) or []
    return {process.pid: process.usedGpuMemory for process in (*graphics, *compute)}


def _processes(gpu: Handle) -> tuple[GpuProcess, ...]:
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
        return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None  # NOT_FOUND: none ran.
    loads = defaultdict(list)
    for sample in samples:
        loads[sample.pid].append(sample.smUtil)
    return {pid: round(fmean(each)) for pid, each in loads.items()}
