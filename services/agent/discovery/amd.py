"""Finds AMD's GPUs and their links, from the topology that the `kfd` driver shows in /sys."""

from pathlib import Path
from typing import NamedTuple

from tenure.schemas.hosts import NVLINK
from tenure.schemas.units import MIB
from tenure.services.agent.discovery.accelerators import AMD, Accelerators, Gpu, link_matrix
from tenure.services.agent.linux.kernel_files import SYS, read_number, read_table, read_text

KFD = "class/kfd/kfd"
_VIDEO_MEMORY = (1, 2)  # These heap types are the public and private parts of VRAM.
_XGMI = 11  # This type of link is AMD's counterpart of NVLink.


class KfdGpu(NamedTuple):
    folder: Path  # its node in the topology
    card: Path  # its PCI device
    properties: dict[str, int]


def kfd_gpus(sys: Path = SYS) -> list[KfdGpu]:
    """Lists GPUs in ROCm's order. One that this process may not use has no readable properties."""
    nodes = sorted(sys.glob(f"{KFD}/topology/nodes/[0-9]*"), key=lambda node: int(node.name))
    tables = ((node, read_table(node / "properties")) for node in nodes)
    return [
        KfdGpu(node, sys / f"class/drm/renderD{table['drm_render_minor']}/device", table)
        for node, table in tables
        if table.get("simd_count") and "drm_render_minor" in table
    ]


def find_amd(sys: Path = SYS) -> Accelerators:
    found = kfd_gpus(sys)
    gpus = tuple(map(_describe, found))
    peers = [_peers(gpu) for gpu in found]

    def closeness(one: int, other: int) -> int:
        is_linked = int(found[other].folder.name) in peers[one]
        return NVLINK * is_linked + (gpus[one].node == gpus[other].node)

    return Accelerators(AMD, gpus, link_matrix(len(gpus), closeness), shared_paths=("/dev/kfd",))


def _describe(gpu: KfdGpu) -> Gpu:
    banks = map(read_table, gpu.folder.glob("mem_banks/*/properties"))
    sizes = [each["size_in_bytes"] for each in banks if each.get("heap_type") in _VIDEO_MEMORY]
    return Gpu(
        model=read_text(gpu.card / "product_name") or f"AMD {read_text(gpu.folder / 'name')}",
        uuid=f"GPU-{gpu.properties.get('unique_id', 0):016x}",
        memory_mib=sum(sizes) // MIB,
        path=f"/dev/dri/renderD{gpu.properties['drm_render_minor']}",
        node=read_number(gpu.card / "numa_node"),
    )


def _peers(gpu: KfdGpu) -> set[int]:
    links = map(read_table, gpu.folder.glob("io_links/*/properties"))
    return {link["node_to"] for link in links if link.get("type") == _XGMI}
