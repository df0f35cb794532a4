"""Describes this machine as a host: its GPUs, cores, memory and address, and how it limits runs."""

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
OFFERED_MEMORY_PERCENT = 95  # The rest is for the kernel, the agent and the machine's services.
MEMORY_STEP: MiB = 256  # The total varies a little from boot to boot, so it is rounded down.

logger = logging.getLogger(__name__)


class Core(NamedTuple):
    number: int
    node: int  # its NUMA node
    position: int  # from 0 in its node, with the threads of one physical core next to each other


@dataclass
class LocalMachine:
    """The hardware that runs are granted. For a pretend host, it is empty."""

    accelerators: Accelerators = field(default_factory=Accelerators)
    cores: tuple[Core, ...] = ()
    cgroups: Cgroups | None = None

    @property
    def isolation(self) -> str:
        """How runs are kept to their grants, in words."""
        controllers = self.cgroups.controllers if self.cgroups else frozenset()
        by_cgroup = {
            "CPU": "cpu" in controllers,
            "cores": "cpuset" in controllers,
            "memory": "memory" in controllers,
            "devices": bool(self.cgroups and self.cgroups.filters_devices),
        }
        limited = ", ".join(what for what, is_limited in by_cgroup.items() if is_limited)
        methods = {
            f"cgroup v2 ({limited})": bool(limited),
            "affinity": bool(self.cores) and not by_cgroup["cores"],
            "watchdog": not by_cgroup["memory"],
        }
        return ", ".join(method for method, is_used in methods.items() if is_used)

    def set_accelerators(self, spec: HostSpec, found: Accelerators) -> HostSpec:
        """Replaces the machine's GPUs, and returns the spec that a fresh start would offer."""
        old_slices = {each.uuid for each in self.accelerators.slices}
        declared = tuple(device for device in spec.devices if device.id not in old_slices)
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


async def discover_machine(
    declared: HostSpec, url: str, cgroups: Cgroups | None
) -> tuple[HostSpec, LocalMachine]:
    """Fills in whatever the administrator's flags have not declared."""
    try:
        found = await BlockingCaller().call(find_accelerators, DRIVER_TIMEOUT_SECONDS)
    except TimeoutError:  # The host must still join, so that it is found sick and repaired.
        logger.warning("no GPU is offered, since their driver does not answer")
        found = Accelerators()
    machine = LocalMachine(cores=find_cores(os.sched_getaffinity(0)), cgroups=cgroups)
    spec = replace(
        machine.set_accelerators(declared, found),
        cpus=len(machine.cores),
        memory_mib=declared.memory_mib or find_memory(),
        address=declared.address or await asyncio.to_thread(address_towards, url),
        isolation=machine.isolation,
    )
    return spec, machine


def pretend_host(spec: HostSpec) -> HostSpec:
    return replace(spec, address=spec.address or LOOPBACK, isolation=LocalMachine().isolation)


def machine_name() -> str:
    return socket.gethostname().partition(".")[0]


def find_accelerators() -> Accelerators:
    """Given GPUs of both vendors it offers NVIDIA's, since AMD's is often built into the CPU."""
    nvidia = find_nvidia()
    if nvidia.uuids:
        return nvidia
    amd = find_amd()
    return amd if amd.gpus else nvidia


def find_cores(allowed: set[int], sys: Path = SYS) -> tuple[Core, ...]:
    def by_physical_core(core: int) -> tuple[int, int]:
        siblings = read_ranges(sys / f"devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return min(siblings, default=core), core

    node_of = {
        core: int(node.name.removeprefix("node"))
        for node in sys.glob("devices/system/node/node[0-9]*")
        for core in read_ranges(node / "cpulist")
    }
    by_node: dict[int, list[int]] = {}
    for core in sorted(allowed, key=by_physical_core):
        by_node.setdefault(node_of.get(core, 0), []).append(core)
    return tuple(
        Core(core, node, position)
        for node, cores in sorted(by_node.items())
        for position, core in enumerate(cores)
    )


def find_memory(sys: Path = SYS, proc: Path = PROC) -> MiB:
    """The memory to offer. In a container, it is a part of the container's limit."""
    own = Path(read_text(proc / "self/cgroup").rpartition("0::/")[2])
    limits = (read_number(sys / "fs/cgroup" / each / "memory.max") for each in (own, *own.parents))
    total = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *filter(None, limits)])
    offered = total // MIB * OFFERED_MEMORY_PERCENT // 100
    return offered - offered % MEMORY_STEP or offered


def address_towards(url: str) -> str:
    """This machine's address on its route to the API, or else its name. It blocks."""
    try:
        api = urlsplit(url)
        routes = socket.getaddrinfo(api.hostname, api.port or 443, type=socket.SOCK_DGRAM)
        family, kind, protocol, _, address = min(routes, key=lambda route: route[0])  # IPv4 first
        with socket.socket(family, kind, protocol) as route:
            route.connect(address)  # With UDP this only chooses the route, and sends nothing.
            ours: str = route.getsockname()[0]
    except (OSError, ValueError):
        return socket.gethostname()
    # If the API is on this machine, the name that others reach it by is this host's too.
    is_named = ip_address(ours).is_loopback and api.hostname != "localhost"
    return (api.hostname or ours) if is_named else ours
