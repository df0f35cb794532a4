"""This machine: what it has, how it can confine a run, and the host that it is offered as."""

import asyncio
import logging
import os
import socket
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from tenure.schemas.hosts import Device, HostSpec
from tenure.schemas.loopback import LOOPBACK
from tenure.services.agent.cgroups.tree import Cgroups
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.discovery.address import address_towards
from tenure.services.agent.discovery.amd import find_amd
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.discovery.processors import Core, find_cores, find_memory
from tenure.services.agent.errands import Errands

DRIVER_PATIENCE_SECONDS = 120.0

logger = logging.getLogger(__name__)


@dataclass
class Machine:
    """That of a pretend host has nothing."""

    accelerators: Accelerators = field(default_factory=Accelerators)
    cores: tuple[Core, ...] = ()
    cgroups: Cgroups | None = None

    @property
    def isolation(self) -> str:
        controllers = self.cgroups.controllers if self.cgroups else frozenset()
        by_cgroup = {
            "CPU": "cpu" in controllers,
            "cores": "cpuset" in controllers,
            "memory": "memory" in controllers,
            "devices": bool(self.cgroups and self.cgroups.filters_devices),
        }
        held = ", ".join(what for what, is_held in by_cgroup.items() if is_held)
        ways = {
            f"cgroup v2 ({held})": bool(held),
            "affinity": bool(self.cores) and not by_cgroup["cores"],
            "watchdog": not by_cgroup["memory"],
        }
        return ", ".join(way for way, is_used in ways.items() if is_used)

    def refit(self, spec: HostSpec, found: Accelerators) -> HostSpec:
        """Take up other GPUs, and give the host that a fresh start would offer."""
        former = {each.uuid for each in self.accelerators.slices}
        declared = tuple(device for device in spec.devices if device.id not in former)
        self.accelerators = found
        models = Counter(gpu.model for gpu in found.gpus).most_common()
        return replace(
            spec,
            gpus=len(found.gpus),
            gpu_model=", ".join(model for model, _ in models),
            gpu_memory_mib=min((gpu.memory_mib for gpu in found.gpus), default=0),
            gpu_vendor=found.vendor,
            links=found.links,
            devices=(*(Device(each.name, each.uuid) for each in found.slices), *declared),
        )


def machine_name() -> str:
    return socket.gethostname().partition(".")[0]


def find_accelerators() -> Accelerators:
    """A machine with both vendors' offers NVIDIA's: the other is most often built into its CPU."""
    nvidia = find_nvidia()
    if nvidia.uuids:
        return nvidia
    amd = find_amd()
    return amd if amd.gpus else nvidia


async def this_machine(
    declared: HostSpec, url: str, cgroups: Cgroups | None
) -> tuple[HostSpec, Machine]:
    """Fill in what an administrator has left open."""
    try:
        found = await Errands().do(find_accelerators, DRIVER_PATIENCE_SECONDS)
    except TimeoutError:  # The host must still join, to be found sick and repaired.
        logger.warning("no GPU is offered, since their driver does not answer")
        found = Accelerators()
    machine = Machine(cores=find_cores(os.sched_getaffinity(0)), cgroups=cgroups)
    spec = replace(
        machine.refit(declared, found),
        cpus=len(machine.cores),
        memory_mib=declared.memory_mib or find_memory(),
        address=declared.address or await asyncio.to_thread(address_towards, url),
        isolation=machine.isolation,
    )
    return spec, machine


def pretended(spec: HostSpec) -> HostSpec:
    return replace(spec, address=spec.address or LOOPBACK, isolation=Machine().isolation)
