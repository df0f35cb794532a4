"""Finds NVIDIA's GPUs, their links and their MIG slices, through NVML.

Every NVML call blocks, and on a sick GPU may never return. Make them through a `BlockingCaller`.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pynvml

from tenure.schemas.hosts import NVLINK, Links
from tenure.schemas.units import MIB
from tenure.services.agent.discovery.accelerators import Accelerators, Gpu, MigSlice, link_matrix
from tenure.services.agent.linux.kernel_files import PROC, read_table

Handle = Any  # pynvml has no type for a GPU's handle.

SHARED_PATHS = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
_SWITCH = "a switch"  # This stands in for a bus id when an NVLink leads to an NVSwitch.
_PCIE_NEARNESS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: 5,
    pynvml.NVML_TOPOLOGY_SINGLE: 4,
    pynvml.NVML_TOPOLOGY_MULTIPLE: 3,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: 2,
    pynvml.NVML_TOPOLOGY_NODE: 1,
}

logger = logging.getLogger(__name__)


@contextmanager
def nvml_session() -> Iterator[None]:
    """Keep it short: a GPU cannot be reset while NVML has it open."""
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def if_known(query: Callable[..., Any], *arguments: object) -> Any:
    """Returns None if this GPU or this driver cannot answer the query."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def is_in_mig_mode(gpu: Handle) -> bool:
    current, _pending = if_known(pynvml.nvmlDeviceGetMigMode, gpu) or (None, None)
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def find_nvidia(proc: Path = PROC) -> Accelerators:
    try:
        with nvml_session():
            return _list_gpus(read_table(proc / "driver/nvidia-caps/mig-minors"))
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            logger.warning("no GPU is offered, since NVIDIA's driver says: %s", error)
        return Accelerators()


def _list_gpus(capabilities: dict[str, int]) -> Accelerators:
    whole: list[tuple[Handle, Gpu]] = []
    in_mig_mode: list[tuple[Handle, Gpu]] = []
    any_is_sick = False
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            (in_mig_mode if is_in_mig_mode(handle) else whole).append((handle, _describe(handle)))
        except pynvml.NVMLError as error:
            logger.warning("GPU %d is not offered, since it cannot be opened: %s", index, error)
            # CUDA skips a forbidden GPU, as in a container, but may give a sick one an index.
            any_is_sick |= error.value != pynvml.NVML_ERROR_NO_PERMISSION
    return Accelerators(
        gpus=tuple(gpu for _, gpu in whole),
        links=_links([handle for handle, _ in whole]),
        mig_gpus=tuple(gpu for _, gpu in in_mig_mode),
        slices=tuple(each for pair in in_mig_mode for each in _slices(*pair, capabilities)),
        indices_match=not (any_is_sick or in_mig_mode),
        shared_paths=SHARED_PATHS,
    )


def _describe(gpu: Handle) -> Gpu:
    memory = if_known(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    minor = if_known(pynvml.nvmlDeviceGetMinorNumber, gpu)
    return Gpu(
        model=pynvml.nvmlDeviceGetName(gpu),
        uuid=pynvml.nvmlDeviceGetUUID(gpu),
        memory_mib=memory.total // MIB if memory else 0,
        path="" if minor is None else f"/dev/nvidia{minor}",
        node=_numa_node(gpu),
    )


def _numa_node(gpu: Handle) -> int | None:
    masks = if_known(pynvml.nvmlDeviceGetMemoryAffinity, gpu, 1, pynvml.NVML_AFFINITY_SCOPE_NODE)
    mask: int = masks[0] if masks else 0
    return (mask & -mask).bit_length() - 1 if mask else None


def _links(gpus: Sequence[Handle]) -> Links:
    buses = [_bus(if_known(pynvml.nvmlDeviceGetPciInfo, gpu)) for gpu in gpus]
    ends = [Counter(filter(None, _far_ends(gpu))) for gpu in gpus]

    def closeness(one: int, other: int) -> int:
        switched = min(ends[one][_SWITCH], ends[other][_SWITCH])
        level = if_known(pynvml.nvmlDeviceGetTopologyCommonAncestor, gpus[one], gpus[other])
        return NVLINK * (ends[one][buses[other]] + switched) + _PCIE_NEARNESS.get(level, 0)

    return link_matrix(len(gpus), closeness)


def _far_ends(gpu: Handle) -> Iterator[str]:
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if if_known(pynvml.nvmlDeviceGetNvLinkState, gpu, link) != pynvml.NVML_FEATURE_ENABLED:
            continue
        kind = if_known(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, gpu, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            yield _SWITCH
        else:
            yield _bus(if_known(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, gpu, link))


def _bus(pci: "pynvml.nvmlPciInfo_t | None") -> str:
    return f"{pci.domain}:{pci.bus}:{pci.device}" if pci else ""


def _slices(handle: Handle, gpu: Gpu, capabilities: dict[str, int]) -> Iterator[MigSlice]:
    for index in range(if_known(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        try:
            part = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
            name, uuid = pynvml.nvmlDeviceGetName(part), pynvml.nvmlDeviceGetUUID(part)
        except pynvml.NVMLError:  # No slice has this index.
            continue
        minors = [capabilities[key] for key in _capabilities(gpu, part) if key in capabilities]
        paths = gpu.path, *(f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in minors)
        yield MigSlice(_slice_name(name), uuid, tuple(filter(None, paths)), gpu.node)


def _slice_name(model: str) -> str:
    """`NVIDIA A100-SXM4-80GB MIG 1g.10gb+me` gives `mig-1g.10gb-me`."""
    return "mig-" + re.sub(r"[^a-z0-9.]+", "-", model.rpartition("MIG ")[2].lower())


def _capabilities(gpu: Gpu, part: Handle) -> tuple[str, str]:
    instance = if_known(pynvml.nvmlDeviceGetGpuInstanceId, part)
    compute = if_known(pynvml.nvmlDeviceGetComputeInstanceId, part)
    folder = f"gpu{gpu.path.removeprefix('/dev/nvidia')}/gi{instance}"
    return f"{folder}/access", f"{folder}/ci{compute}/access"
