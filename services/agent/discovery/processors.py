"""The cores and the memory that the agent may hand out."""

import os
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.units import MIB, MiB
from tenure.services.agent.discovery.kernel_files import PROC, SYS, list_in, number_in, text_of

OFFERED_PERCENT = 95  # The rest is for the kernel, the agent and the machine's services.
MEMORY_STEP: MiB = 256  # The total moves a little from boot to boot.


class Core(NamedTuple):
    """`place` counts from 0 in each NUMA node, with the threads of one core next to each other."""

    number: int
    node: int
    place: int


def find_cores(allowed: set[int], sys: Path = SYS) -> tuple[Core, ...]:
    def first_thread(core: int) -> tuple[int, int]:
        siblings = list_in(sys / f"devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return min(siblings, default=core), core

    node_of = {
        core: int(node.name.removeprefix("node"))
        for node in sys.glob("devices/system/node/node[0-9]*")
        for core in list_in(node / "cpulist")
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
    own = Path(text_of(proc / "self/cgroup").rpartition("0::/")[2])
    limits = (number_in(sys / "fs/cgroup" / group / "memory.max") for group in (own, *own.parents))
    total = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *filter(None, limits)])
    offered = total // MIB * OFFERED_PERCENT // 100
    return offered - offered % MEMORY_STEP or offered
