"""Finds what this machine has to offer."""

import logging
import os
import socket
from collections import Counter
from typing import NamedTuple, Protocol

import pynvml

from tenure.schemas.hosts import HostSpec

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


def this_machine(name: str | None = None, devices: Devices | None = None) -> HostSpec:
    gpus = (devices or NvidiaDevices()).gpus()
    models = Counter(gpu.model for gpu in gpus)
    return HostSpec(
        name=socket.gethostname().partition(".")[0] if name is None else name,
        gpus=len(gpus),
        cpus=len(os.sched_getaffinity(0)),
        gpu_model=", ".join(model for model, _ in models.most_common()),
    )
