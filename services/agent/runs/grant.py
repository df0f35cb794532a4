"""A run's grant: the GPUs, devices, cores and memory that it gets on its host.

`grant_for` works it out as plain data. `apply_limits` and `limit_gpu_memory` have the kernel and
the driver enforce it, as far as they can, and the supervisor enforces the rest.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from uuid import uuid4

import msgspec
import pynvml
from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Device, HostSpec
from tenure.schemas.roles import RolePart
from tenure.schemas.units import MIB, WHOLE, MiB, Parts
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.accelerators import AMD, NVIDIA, Accelerators, Gpu, MigSlice
from tenure.services.agent.discovery.machine import Core, LocalMachine
from tenure.services.agent.discovery.nvidia import nvml_session
from tenure.services.agent.linux.device_filter import DeviceNumber, device_number
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.supervisor.limits import RunLimits

DRIVER_TIMEOUT_SECONDS = 10.0
# No job inherits these. They describe the submitter's host, and one vendor's hide the other's GPUs.
GRANT_VARIABLES = re.compile(
    r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|TENURE_(\w+_IDS|CPUS|GPU_PART|(GPU_)?MEMORY_MIB)"
)
_DRIVER_TOO_OLD = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NOT_SUPPORTED)

logger = logging.getLogger(__name__)


class RoleGrant(Frozen, frozen=True):
    """One role's part of a grant. Only its variables keep it from the other roles' parts."""

    gpus: tuple[int, ...]  # which of the grant's GPUs and MIG slices, counted from 0
    variables: dict[str, str]


class Grant(Frozen, frozen=True):
    """A limit of 0 means no limit. On a pretend host, a grant has no UUIDs and no cores."""

    gpus: tuple[int, ...] = ()  # indices in the host's spec
    gpu_part: Parts = WHOLE
    devices: tuple[int, ...] = ()  # indices in the host's spec
    gpu_vendor: str = NVIDIA
    gpu_uuids: tuple[str, ...] = ()  # of its GPUs, and then of its MIG slices
    gpu_memory_mib: MiB = 0  # on each GPU
    paths: tuple[str, ...] = ()  # every device file that it needs
    denied: tuple[DeviceNumber, ...] = ()  # the host's other GPUs and devices
    millicpus: Parts = 0
    cores: tuple[int, ...] = ()
    node: int | None = None  # the NUMA node of its cores, if they are all on one
    memory_mib: MiB = 0
    cgroup: str = ""
    variables: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    roles: dict[str, RoleGrant] = {}  # noqa: RUF012

    @property
    def shares_gpus(self) -> bool:
        return bool(self.gpus) and self.gpu_part < WHOLE

    def save(self, file: Path) -> None:
        """Saves it for an agent that adopts the run. That agent can manage without it."""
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
    """`others` are the grants of the host's live runs."""
    found, devices = machine.accelerators, [spec.devices[index] for index in run.devices]
    gpus = [found.gpus[index] for index in run.gpus] if found.gpus else []
    slices = [each for each in found.slices if any(each.uuid == device.id for device in devices)]
    units: list[Gpu | MigSlice] = [*gpus, *slices]
    paths = _device_paths(gpus, slices, devices) | set(found.shared_paths if units else ())
    gpu_nodes = {unit.node for unit in units if unit.node is not None}
    cores = _choose_cores(machine.cores, run.millicpus, gpu_nodes, others)
    nodes = {core.node for core in cores}
    uuids = tuple(unit.uuid for unit in units)
    cgroup = machine.cgroups and machine.cgroups.folder / f"{run.job}.{run.run}-{uuid4().hex[:8]}"
    gpu_memory = spec.gpu_memory_mib * run.gpu_part // WHOLE if run.gpus else 0
    names = list(_gpu_names(run.gpus, uuids, machine))
    return Grant(
        gpus=run.gpus,
        gpu_part=run.gpu_part,
        devices=run.devices,
        gpu_vendor=spec.gpu_vendor,
        gpu_uuids=uuids,
        gpu_memory_mib=gpu_memory,
        paths=tuple(sorted(paths)),
        denied=_denied_devices(spec, machine, paths),
        millicpus=run.millicpus,
        cores=tuple(core.number for core in cores),
        node=nodes.pop() if len(nodes) == 1 else None,
        memory_mib=run.memory_mib,
        cgroup=str(cgroup or ""),
        variables=_gpu_variables(spec.gpu_vendor, names)
        | _device_variables(devices)
        | _amount_variables(run, gpu_memory),
        roles={each.role: _role_grant(run, each, spec, names, uuids) for each in run.roles},
    )


def _role_grant(
    run: AssignedRun, role: RolePart, spec: HostSpec, names: list[object], uuids: Sequence[str]
) -> RoleGrant:
    """`names` and `uuids` are those of the whole run's GPUs and MIG slices."""
    devices = [spec.devices[index] for index in role.devices]
    own = [run.gpus.index(gpu) for gpu in role.gpus]
    own += [uuids.index(device.id) for device in devices if device.id in uuids]
    alone = replace(run, gpus=role.gpus, millicpus=role.millicpus, memory_mib=role.memory_mib)
    of_others = _device_variables(spec.devices[index] for index in run.devices)
    variables = dict.fromkeys(of_others, "") | _device_variables(devices)
    variables |= _gpu_variables(spec.gpu_vendor, (names[index] for index in own))
    return RoleGrant(tuple(own), variables | _amount_variables(alone, 0))


def _choose_cores(
    cores: Sequence[Core], millicpus: Parts, gpu_nodes: Collection[int], others: Iterable[Grant]
) -> list[Core]:
    """Prefers cores that have room, then those on the GPUs' NUMA nodes, then the least used."""
    count = -(-millicpus // WHOLE)
    used: Counter[int] = Counter()
    for other in others:
        used.update({number: other.millicpus // len(other.cores) for number in other.cores})

    def rank(core: Core) -> tuple[bool, bool, int, int]:
        is_full = used[core.number] + millicpus // max(1, count) > WHOLE
        # A run with no GPU takes the last cores of each node in turn, to crowd out no GPU's run.
        position = core.position if gpu_nodes else -core.position
        return is_full, core.node not in gpu_nodes, used[core.number], position

    return sorted(sorted(cores, key=rank)[:count])


def _device_paths(
    gpus: Iterable[Gpu], slices: Iterable[MigSlice], devices: Iterable[Device]
) -> set[str]:
    of_slices = (path for each in slices for path in each.paths)
    return {*(gpu.path for gpu in gpus), *of_slices, *(device.path for device in devices)} - {""}


def filters_gpus(machine: LocalMachine) -> bool:
    """The device filter covers all GPUs or none, since it changes how a run numbers them."""
    found = machine.accelerators
    can_filter = machine.cgroups is not None and machine.cgroups.filters_devices
    return can_filter and all(device_number(gpu.path) for gpu in (*found.gpus, *found.mig_gpus))


def _denied_devices(
    spec: HostSpec, machine: LocalMachine, own_paths: set[str]
) -> tuple[DeviceNumber, ...]:
    if machine.cgroups is None or not machine.cgroups.filters_devices:
        return ()
    found = machine.accelerators if filters_gpus(machine) else Accelerators()
    all_paths = _device_paths((*found.gpus, *found.mig_gpus), found.slices, spec.devices)
    denied = set(map(device_number, all_paths)) - set(map(device_number, own_paths))
    return tuple(sorted(filter(None, denied)))


def _gpu_names(
    indices: Sequence[int], uuids: Sequence[str], machine: LocalMachine
) -> Iterable[object]:
    """Names GPUs by index wherever that is safe, since some frameworks cannot parse a UUID."""
    if len(uuids) > len(indices):  # A MIG slice has no index.
        return uuids
    if filters_gpus(machine):  # The run sees only its own GPUs, and numbers those from 0.
        return range(len(indices))
    return indices if machine.accelerators.indices_match else uuids


def _gpu_variables(vendor: str, names: Iterable[object]) -> dict[str, str]:
    listed = ",".join(map(str, names))
    if vendor != AMD:  # PCI_BUS_ID makes CUDA number the GPUs as NVML does.
        return {"CUDA_VISIBLE_DEVICES": listed, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    # HIP would apply CUDA's variable on top of ROCm's, so it is set only to hide every GPU.
    return {"ROCR_VISIBLE_DEVICES": listed} | ({} if listed else {"CUDA_VISIBLE_DEVICES": ""})


def _device_variables(devices: Iterable[Device]) -> dict[str, str]:
    ids: dict[str, list[str]] = {}
    for device in devices:
        word = re.sub(r"[^A-Z0-9]", "_", device.name.upper())
        ids.setdefault(f"TENURE_{word}_IDS", []).append(device.id)
    return {variable: ",".join(each) for variable, each in ids.items()}


def _amount_variables(run: AssignedRun, gpu_memory: MiB) -> dict[str, str]:
    amounts = {
        "TENURE_CPUS": -(-run.millicpus // WHOLE),  # Jobs use it as a number of threads.
        "TENURE_MEMORY_MIB": run.memory_mib,
        "TENURE_GPU_PART": f"{run.gpu_part / WHOLE:g}" if run.gpus else "",
        "TENURE_GPU_MEMORY_MIB": gpu_memory,
    }
    return {name: str(amount) for name, amount in amounts.items() if amount}


def apply_limits(grant: Grant, machine: LocalMachine) -> RunLimits:
    """Creates the run's cgroup, and returns what its supervisor must do besides. It blocks."""
    if machine.cgroups is not None:
        amounts = grant.millicpus, grant.cores, grant.memory_mib
        machine.cgroups.create(Path(grant.cgroup), *amounts, grant.denied)
    has_hard_limit = machine.cgroups is not None and "memory" in machine.cgroups.controllers
    return RunLimits(grant.cgroup, grant.cores, grant.node, grant.memory_mib, not has_hard_limit)


async def limit_gpu_memory(grant: Grant) -> None:
    """Makes allocations fail beyond the run's part of a GPU. It needs root and a recent driver."""
    if grant.cgroup and grant.shares_gpus and grant.gpu_memory_mib and grant.gpu_vendor == NVIDIA:
        try:
            await BlockingCaller().call(partial(_set_driver_limit, grant), DRIVER_TIMEOUT_SECONDS)
        except TimeoutError:
            _warn_once("it does not answer")
        except pynvml.NVMLError as error:
            if error.value not in _DRIVER_TOO_OLD:
                _warn_once(str(error))


def _set_driver_limit(grant: Grant) -> None:
    cgroup = Path(grant.cgroup)
    cgroup.mkdir(exist_ok=True)
    # The driver keeps the limit in the dmem controller, if there is one. systemd leaves that off.
    for folder in reversed(cgroup.parents):
        if "dmem" in read_text(folder / "cgroup.controllers").split():
            with suppress(OSError):  # The driver then refuses the limit, and that is logged.
                (folder / "cgroup.subtree_control").write_text("+dmem")
    # A soft limit would be added to every ancestor, and stay there after the run's cgroup is gone.
    limits = pynvml.c_nvmlSetMemoryLimits_v1_t(
        nameSpace=os.fsencode(cgroup), softLimit=0, hardLimit=grant.gpu_memory_mib * MIB
    )
    with nvml_session():
        for gpu in map(pynvml.nvmlDeviceGetHandleByUUID, grant.gpu_uuids[: len(grant.gpus)]):
            pynvml.nvmlDeviceSetMemoryLimits_v1(gpu, limits)


@cache
def _warn_once(cause: str) -> None:
    logger.warning(
        "NVIDIA's driver sets no hard limit on the memory of a shared GPU: %s. A run that takes "
        "more than its share is killed only once that is measured. Run the agent as root, with "
        "the cgroup controller dmem if the kernel has it.",
        cause,
    )
