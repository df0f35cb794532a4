"""Finds what this machine has to offer."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import pynvml
from msgspec.structs import replace

from tenure.schemas.hosts import HostSpec
from tenure.services.agent.errands import Errands

DRIVER_PATIENCE_SECONDS = 120.0

logger = logging.getLogger(__name__)


class Gpu(NamedTuple):
    model: str


class Devices(Protocol):
    def gpus(self) -> list[Gpu]:
        """The GPUs that a job can open. CUDA numbers these, and no others, from 0."""


class NvidiaDevices:
    def gpus(self) -> list[Gpu]:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                logger.warning("no GPU is offered, since NVIDIA's driver says: %s", error)
            return []
        try:
            found = map(self._open, range(pynvml.nvmlDeviceGetCount()))
            return [gpu for gpu in found if gpu]
        except pynvml.NVMLError as error:
            logger.warning("no GPU is offered, since they cannot be counted: %s", error)
            return []
        finally:
            pynvml.nvmlShutdown()

    def _open(self, index: int) -> Gpu | None:
        try:
            return Gpu(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError as error:
            logger.warning("GPU %d is not offered, since it cannot be opened: %s", index, error)
            return None


def machine_name() -> str:
    return socket.gethostname().partition(".")[0]


def with_gpus(spec: HostSpec, gpus: Sequence[Gpu]) -> HostSpec:
    models = Counter(gpu.model for gpu in gpus).most_common()
    return replace(spec, gpus=len(gpus), gpu_model=", ".join(model for model, _ in models))


async def this_machine(name: str | None = None, devices: Devices | None = None) -> HostSpec:
    try:
        gpus = await Errands().do((devices or NvidiaDevices()).gpus, DRIVER_PATIENCE_SECONDS)
    except TimeoutError:  # The host must still join, to be found sick and repaired.
        logger.warning("no GPU is offered, since NVIDIA's driver does not answer")
        gpus = []
    cpus = len(os.sched_getaffinity(0))
    return with_gpus(HostSpec(machine_name() if name is None else name, 0, cpus), gpus)
