"""Makes ready what a run is to start in, and takes it down afterwards."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import pynvml

from tenure.schemas.units import MIB
from tenure.services.agent.cgroups.tree import remove
from tenure.services.agent.confinement.grant import Grant
from tenure.services.agent.discovery.accelerators import NVIDIA
from tenure.services.agent.discovery.nvml import opened
from tenure.services.agent.disk import Disk
from tenure.services.agent.errands import Errands
from tenure.services.agent.machine import Machine
from tenure.services.agent.supervision.limits import Limits

DRIVER_PATIENCE_SECONDS = 10.0


def enclose(grant: Grant, machine: Machine) -> Limits:
    """Give what is left for the run's supervisor to do. This blocks."""
    if machine.cgroups is not None:
        amounts = grant.millicpus, grant.cores, grant.memory_mib
        machine.cgroups.create(Path(grant.cgroup), *amounts, grant.denied)
    has_hard_limit = machine.cgroups is not None and "memory" in machine.cgroups.controllers
    return Limits(grant.cgroup, grant.cores, grant.node, grant.memory_mib, not has_hard_limit)


async def take_down(grant: Grant, disk: Disk) -> None:
    if grant.cgroup:
        await disk.do(remove, Path(grant.cgroup))


async def limit_gpu_memory(grant: Grant) -> None:
    """Have allocations past the run's share fail. Only a recent driver can, and only for root."""
    if grant.cgroup and grant.shares_gpus and grant.gpu_memory_mib and grant.gpu_vendor == NVIDIA:
        with suppress(TimeoutError):
            await Errands().do(partial(_ask_driver, grant), DRIVER_PATIENCE_SECONDS)


def _ask_driver(grant: Grant) -> None:
    Path(grant.cgroup).mkdir(exist_ok=True)
    size = grant.gpu_memory_mib * MIB
    limits = pynvml.c_nvmlSetMemoryLimits_v1_t(os.fsencode(grant.cgroup), size, size)
    with suppress(pynvml.NVMLError), opened():
        for uuid in grant.gpu_uuids[: len(grant.gpus)]:
            pynvml.nvmlDeviceSetMemoryLimits_v1(pynvml.nvmlDeviceGetHandleByUUID(uuid), limits)
