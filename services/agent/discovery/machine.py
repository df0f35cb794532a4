"""This machine: what it has, how it can confine a run, and the host that it is offered as."""

from __future__ import annotations

import asyncio
import logging
import os
import socket
from collections import Counter
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from tenure.schemas.hosts import Device, HostSpec
from tenure.schemas.system.loopback import LOOPBACK
from tenure.schemas.units import MIB, MiB
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.discovery.amd import find_amd
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.linux.cgroups import Cgroups
from tenure.services.agent.linux.kernel_files import PROC, SYS, read_number, read_ranges, read_text

DRIVER_TIMEOUT_SECONDS = 120.0

logger = logging.getLogger(__name__)


@dataclass
class LocalMachine:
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


async def discover_machine(
    declared: HostSpec, url: str, cgroups: Cgroups | None
) -> tuple[HostSpec, LocalMachine]:
    """Fill in what an administrator has left open."""
    try:
        found = await BlockingCaller().do(find_accelerators, DRIVER_TIMEOUT_SECONDS)
    except TimeoutError:  # The host must still join, to be found sick and repaired.
        logger.warning("no GPU is offered, since their driver does not answer")
        found = Accelerators()
    machine = LocalMachine(cores=find_cores(os.sched_getaffinity(0)), cgroups=cgroups)
    spec = replace(
        machine.refit(declared, found),
        cpus=len(machine.cores),
        memory_mib=declared.memory_mib or find_memory(),
        address=declared.address or await asyncio.to_thread(address_towards, url),
        isolation=machine.isolation,
    )
    return spec, machine


def pretended(spec: HostSpec) -> HostSpec:
    return replace(spec, address=spec.address or LOOPBACK, isolation=LocalMachine().isolation)


# MERGED: The cores and the memory that the agent may hand out.

OFFERED_PERCENT = 95  # The rest is for the kernel, the agent and the machine's services.
MEMORY_STEP: MiB = 256  # The total moves a little from boot to boot.


class Core(NamedTuple):
    """`place` counts from 0 in each NUMA node, with the threads of one core next to each other."""

    number: int
    node: int
    place: int


def find_cores(allowed: set[int], sys: Path = SYS) -> tuple[Core, ...]:
    def first_thread(core: int) -> tuple[int, int]:
        siblings = read_ranges(sys / f"devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return min(siblings, default=core), core

    node_of = {
        core: int(node.name.removeprefix("node"))
        for node in sys.glob("devices/system/node/node[0-9]*")
        for core in read_ranges(node / "cpulist")
    }
    by_node: dict[int, list[int]] = {}
    for core in sorted(allowed, key=first_thread):
        by_node.setdefault(node_of.get(core, 0), []).append(core)
    return tuple(
        Core(core, node, place)
        for node, cores in sorted(by_node.items())
        for place, core in enumerate(cores)
    )


def find_memory(sys: Path = SYS, proc: Path = PROC) -> MiB:
    """In a container, the container's."""
    own = Path(read_text(proc / "self/cgroup").rpartition("0::/")[2])
    limits = (
        read_number(sys / "fs/cgroup" / group / "memory.max") for group in (own, *own.parents)
    )
    total = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *filter(None, limits)])
    offered = total // MIB * OFFERED_PERCENT // 100
    return offered - offered % MEMORY_STEP or offered


# MERGED: Finds the address by which other hosts reach this one.


def address_towards(url: str) -> str:
    """Ours on the route to the API, or else our name. It blocks, and sends the API nothing."""
    try:
        api = urlsplit(url)
        routes = socket.getaddrinfo(api.hostname, api.port or 443, type=socket.SOCK_DGRAM)
        family, kind, protocol, _, address = min(routes, key=lambda route: route[0])  # IPv4 first
        with socket.socket(family, kind, protocol) as route:
            route.connect(address)
            ours: str = route.getsockname()[0]
    except (OSError, ValueError):
        return socket.gethostname()
    # The API is on this machine, so the name that others know it by is ours too.
    is_named = ip_address(ours).is_loopback and api.hostname != "localhost"
    return (api.hostname or ours) if is_named else ours
