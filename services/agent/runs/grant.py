"""A run's part of its host as plain data: what it is told, what it may open, and its limits."""

import logging
import os
import re
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import msgspec
import pynvml

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Device, HostSpec
from tenure.schemas.units import MIB, WHOLE, MiB, Parts
from tenure.services.agent.blocking_call import BlockingCaller, IoThreads
from tenure.services.agent.discovery.accelerators import AMD, NVIDIA, Accelerators, Gpu, MigSlice
from tenure.services.agent.discovery.machine import Core, LocalMachine
from tenure.services.agent.discovery.nvidia import nvml_session
from tenure.services.agent.linux.cgroups import remove_cgroup
from tenure.services.agent.linux.device_filter import DeviceNumber, device_number
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.supervisor.limits import RunLimits

# No job inherits these: they describe another place, and one vendor's would hide the other's GPUs.
GRANT_VARIABLES = re.compile(
    r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|TENURE_(\w+_IDS|CPUS|GPU_PART|(GPU_)?MEMORY_MIB)"
)


class Grant(Frozen, frozen=True):
    """A limit of 0 is none. On a pretend host there are no UUIDs of GPUs, and no cores.

    `gpus` and `devices` are indices in the host's spec. `gpu_uuids` are of its GPUs and then of
    its MIG slices. `paths` are all the device files that it needs. `gpu_memory_mib` is for each
    GPU. `node` is the NUMA node of its cores, if they are all on one.
    """

    gpus: tuple[int, ...] = ()
    gpu_part: Parts = WHOLE
    devices: tuple[int, ...] = ()
    gpu_vendor: str = NVIDIA
    gpu_uuids: tuple[str, ...] = ()
    gpu_memory_mib: MiB = 0
    paths: tuple[str, ...] = ()
    denied: tuple[DeviceNumber, ...] = ()
    millicpus: Parts = 0
    cores: tuple[int, ...] = ()
    node: int | None = None
    memory_mib: MiB = 0
    cgroup: str = ""
    variables: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)

    @property
    def shares_gpus(self) -> bool:
        return bool(self.gpus) and self.gpu_part < WHOLE

    def save(self, file: Path) -> None:
        """For the agent that adopts the run, which can make do without."""
        with suppress(OSError), file.open("wb", buffering=0) as stream:
            stream.write(msgspec.json.encode(self))

    @classmethod
    def load(cls, file: Path, gpus: tuple[int, ...]) -> "Grant":
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls(gpus)


def grant_for(
    run: AssignedRun, spec: HostSpec, machine: LocalMachine, others: Iterable[Grant]
) -> Grant:
    """`others` are of the runs that the host holds already."""
    found, devices = machine.accelerators, [spec.devices[index] for index in run.devices]
    gpus = [found.gpus[index] for index in run.gpus] if found.gpus else []
    slices = [each for each in found.slices if any(each.uuid == device.id for device in devices)]
    units: list[Gpu | MigSlice] = [*gpus, *slices]
    paths = _paths(gpus, slices, devices) | set(found.shared_paths if units else ())
    near = {unit.node for unit in units if unit.node is not None}
    taken = ((other.cores, other.millicpus) for other in others)
    cores = choose_cores(machine.cores, run.millicpus, near, taken)
    nodes = {core.node for core in cores}
    uuids = tuple(unit.uuid for unit in units)
    name = f"{run.job}.{run.run}-{uuid.uuid4().hex[:8]}" if machine.cgroups else ""
    gpu_memory = spec.gpu_memory_mib * run.gpu_part // WHOLE if run.gpus else 0
    return Grant(
        gpus=run.gpus,
        gpu_part=run.gpu_part,
        devices=run.devices,
        gpu_vendor=spec.gpu_vendor,
        gpu_uuids=uuids,
        gpu_memory_mib=gpu_memory,
        paths=tuple(sorted(paths)),
        denied=_denied(spec, machine, paths),
        millicpus=run.millicpus,
        cores=tuple(core.number for core in cores),
        node=nodes.pop() if len(nodes) == 1 else None,
        memory_mib=run.memory_mib,
        cgroup=str(machine.cgroups.folder / name) if machine.cgroups else "",
        variables=_visible(spec.gpu_vendor, _gpu_names(run.gpus, uuids, machine))
        | _device_ids(devices)
        | _amounts(run, gpu_memory),
    )


def _paths(gpus: Iterable[Gpu], slices: Iterable[MigSlice], devices: Iterable[Device]) -> set[str]:
    of_slices = (path for each in slices for path in each.paths)
    return {*(gpu.path for gpu in gpus), *of_slices, *(device.path for device in devices)} - {""}


def _filters_gpus(machine: LocalMachine) -> bool:
    """All of them or none, since the filter changes how they are numbered."""
    found = machine.accelerators
    can_filter = machine.cgroups is not None and machine.cgroups.filters_devices
    return can_filter and all(device_number(gpu.path) for gpu in (*found.gpus, *found.divided))


def _denied(spec: HostSpec, machine: LocalMachine, own: set[str]) -> tuple[DeviceNumber, ...]:
    if machine.cgroups is None or not machine.cgroups.filters_devices:
        return ()
    found = machine.accelerators if _filters_gpus(machine) else Accelerators()
    every = _paths((*found.gpus, *found.divided), found.slices, spec.devices)
    return tuple(
        sorted(filter(None, set(map(device_number, every)) - set(map(device_number, own))))
    )


def _gpu_names(
    indices: Sequence[int], uuids: Sequence[str], machine: LocalMachine
) -> Iterable[object]:
    """Indices wherever they are right, since some frameworks fail to parse a UUID."""
    if len(uuids) > len(indices):  # A MIG slice has no index.
        return uuids
    if _filters_gpus(machine):  # The run finds only its own, and counts those from 0.
        return range(len(indices))
    return indices if machine.accelerators.indices_hold else uuids


def _visible(vendor: str, names: Iterable[object]) -> dict[str, str]:
    listed = ",".join(map(str, names))
    if vendor != AMD:
        return {"CUDA_VISIBLE_DEVICES": listed, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # NVML's order
    # HIP would apply CUDA's variable on top of ROCm's.
    return {"ROCR_VISIBLE_DEVICES": listed} | ({} if listed else {"CUDA_VISIBLE_DEVICES": ""})


def _device_ids(devices: Iterable[Device]) -> dict[str, str]:
    ids: dict[str, list[str]] = {}
    for device in devices:
        word = re.sub(r"[^A-Z0-9]", "_", device.name.upper())
        ids.setdefault(f"TENURE_{word}_IDS", []).append(device.id)
    return {variable: ",".join(each) for variable, each in ids.items()}


def _amounts(run: AssignedRun, gpu_memory: MiB) -> dict[str, str]:
    amounts = {
        "TENURE_CPUS": -(-run.millicpus // WHOLE),  # It is used as a number of threads.
        "TENURE_MEMORY_MIB": run.memory_mib,
        "TENURE_GPU_PART": f"{run.gpu_part / WHOLE:g}" if run.gpus else "",
        "TENURE_GPU_MEMORY_MIB": gpu_memory,
    }
    return {name: str(amount) for name, amount in amounts.items() if amount}


# MERGED: Chooses a run's cores. It has no I/O.


def choose_cores(
    cores: Sequence[Core],
    millicpus: Parts,
    near: Collection[int],
    taken: Iterable[tuple[Sequence[int], Parts]],
) -> list[Core]:
    """The least used on the NUMA nodes `near`, but a free core elsewhere before a full one there.

    `taken` is the cores and the CPU of each run that the host holds.
    """
    count = -(-millicpus // WHOLE)
    used: Counter[int] = Counter()
    for numbers, amount in taken:
        used.update({number: amount // len(numbers) for number in numbers})

    def rank(core: Core) -> tuple[bool, bool, int, int]:
        is_full = used[core.number] + millicpus // max(1, count) > WHOLE
        # A run with no GPU takes from the far end of every node alike, to crowd no GPU's.
        return is_full, core.node not in near, used[core.number], core.place * (1 if near else -1)

    return sorted(sorted(cores, key=rank)[:count])


# MERGED: Makes ready what a run is to start in, and takes it down afterwards.

DRIVER_PATIENCE_SECONDS = 10.0
# A driver that is older than the feature is no fault.
NO_SUCH_FEATURE = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NOT_SUPPORTED)

logger = logging.getLogger(__name__)


def apply_limits(grant: Grant, machine: LocalMachine) -> RunLimits:
    """Give what is left for the run's supervisor to do. This blocks."""
    if machine.cgroups is not None:
        amounts = grant.millicpus, grant.cores, grant.memory_mib
        machine.cgroups.create(Path(grant.cgroup), *amounts, grant.denied)
    has_hard_limit = machine.cgroups is not None and "memory" in machine.cgroups.controllers
    return RunLimits(grant.cgroup, grant.cores, grant.node, grant.memory_mib, not has_hard_limit)


async def take_down(grant: Grant, disk: IoThreads) -> None:
    if grant.cgroup:
        await disk.do(remove_cgroup, Path(grant.cgroup))


async def limit_gpu_memory(grant: Grant) -> None:
    """Have allocations past the run's share fail. Only a recent driver can, and only for root."""
    if grant.cgroup and grant.shares_gpus and grant.gpu_memory_mib and grant.gpu_vendor == NVIDIA:
        try:
            await BlockingCaller().do(partial(_ask_driver, grant), DRIVER_PATIENCE_SECONDS)
        except TimeoutError:
            _warn_once("it does not answer")
        except pynvml.NVMLError as error:
            if error.value not in NO_SUCH_FEATURE:
                _warn_once(str(error))


def _ask_driver(grant: Grant) -> None:
    cgroup = Path(grant.cgroup)
    cgroup.mkdir(exist_ok=True)
    _enable_dmem_above(cgroup)
    # No soft limit: the driver adds that to every ancestor, where it outlives the run's cgroup.
    limits = pynvml.c_nvmlSetMemoryLimits_v1_t(
        nameSpace=os.fsencode(cgroup), softLimit=0, hardLimit=grant.gpu_memory_mib * MIB
    )
    with nvml_session():
        for uuid in grant.gpu_uuids[: len(grant.gpus)]:
            pynvml.nvmlDeviceSetMemoryLimits_v1(pynvml.nvmlDeviceGetHandleByUUID(uuid), limits)


def _enable_dmem_above(cgroup: Path) -> None:
    """A kernel that has this controller keeps the limit in it. systemd does not hand it down."""
    for folder in reversed(cgroup.parents):
        if "dmem" in read_text(folder / "cgroup.controllers").split():
            with suppress(OSError):  # The driver then refuses the limit, and that is logged.
                (folder / "cgroup.subtree_control").write_text("+dmem")


@cache
def _warn_once(cause: str) -> None:
    logger.warning(
        "NVIDIA's driver sets no hard limit on the memory of a shared GPU: %s. A run that takes "
        "more than its share is killed only once that is measured. Run the agent as root, with "
        "the cgroup controller dmem if the kernel has it.",
        cause,
    )
