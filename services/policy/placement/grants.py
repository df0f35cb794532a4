"""What a job is given on a host: what it asked for, or else what comes with its slots."""

from tenure.projections.folds.slots import Slots, indices_of
from tenure.projections.folds.stakes import Mask
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest, Member
from tenure.schemas.needs import DeviceNeed, Needs, selects
from tenure.schemas.units import WHOLE, Parts


def gpu_part_on(spec: HostSpec, needs: Needs) -> Parts:
    if needs.gpu_memory_mib:
        return -(-needs.gpu_memory_mib * WHOLE // spec.gpu_memory_mib)
    return needs.gpu_part


def devices_for(spec: HostSpec, need: DeviceNeed) -> list[int]:
    return [
        index
        for index, device in enumerate(spec.devices)
        if device.name == need.name and all(selects(each, device.labels) for each in need.labels)
    ]


def grant(request: JobRequest, slots: Slots, mask: Mask, devices: tuple[int, ...] = ()) -> Member:
    needs, indices = request.needs, tuple(indices_of(mask))
    part, supply = gpu_part_on(slots.spec, needs), slots.supply
    parts, all_parts = len(indices) * part, slots.size * WHOLE
    millicpus = needs.millicpus or supply.cpus * WHOLE * parts // all_parts
    memory = needs.memory_mib or supply.memory_mib * parts // all_parts
    gpus, cpus = (indices, ()) if request.gpus else ((), indices)
    return Member(slots.host, gpus, cpus, part, millicpus, memory, devices)
