"""Reads the load and the memory of this machine's GPUs, without ever waiting long for them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import pynvml

from tenure.services.agent.errands import Errands

READ_SECONDS = 10.0

logger = logging.getLogger(__name__)


class Reading(NamedTuple):
    """Of one GPU. `load` is in percent. None is unknown."""

    load: int | None = None
    memory_bytes: int | None = None


class Probe(Protocol):
    def read(self) -> list[Reading]:
        """Each GPU that a job can open, as CUDA numbers them. It blocks, and may never return."""


class NvmlProbe:
    """It holds NVML open only while it reads: a GPU that is held open cannot be reset."""

    def read(self) -> list[Reading]:
        found = []
        with suppress(pynvml.NVMLError):  # To tell of a sick driver is the health checks' job.
            pynvml.nvmlInit()
            try:
                for index in range(pynvml.nvmlDeviceGetCount()):
                    with suppress(pynvml.NVMLError):
                        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                        found.append(Reading(_known(_load, gpu), _memory(gpu)))
            finally:
                pynvml.nvmlShutdown()
        return found


def _known(ask: Callable[..., int], *arguments: Any) -> int | None:
    try:
        return ask(*arguments)
    except pynvml.NVMLError:
        return None


def _load(gpu: Any) -> int:
    return min(int(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu), 100)


def _memory(gpu: Any) -> int | None:
    def used(version: int | None) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(gpu, version).used)

    # Old drivers have only the first version, which counts the driver's own reserve as used.
    exact = _known(used, pynvml.nvmlMemory_v2)
    return _known(used, None) if exact is None else exact


class Gauge:
    """Reads a probe off the loop. While one read hangs, it starts no other."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._errands = Errands()
        self._hangs = False

    async def read(self, gpus: int) -> list[Reading]:
        try:
            found, self._hangs = await self._errands.do(self._probe.read, READ_SECONDS), False
        except TimeoutError:
            if not self._hangs:
                logger.warning("NVIDIA's driver does not answer. Until it does, load is unknown.")
            found, self._hangs = [], True
        # With a GPU missing, nobody can say which reading is of which.
        return found if len(found) == gpus else [Reading()] * gpus
