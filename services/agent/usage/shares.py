"""Tells a run's use of a shared GPU from its neighbours'. It has no I/O and no clock."""

from collections.abc import Sequence

from tenure.schemas.units import MIB, WHOLE, Parts
from tenure.services.agent.confinement.grant import Grant
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.usage.probe import Reading


def share_of(gpu: Reading, run: RunId, part: Parts) -> Reading:
    """The load is in percent of the run's part, so one that uses all of that has 100."""
    load, memory = _own_use(gpu, run)
    if gpu.load == 0:  # Then nobody worked, whoever they are.
        load = 0
    return Reading(None if load is None else min(100, load * WHOLE // part), memory)


def find_excess(gpus: Sequence[Reading], run: RunId, grant: Grant) -> str | None:
    if not grant.shares_gpus or not grant.gpu_memory_mib:
        return None
    for index, gpu in enumerate(gpus):
        used = (_own_use(gpu, run)[1] or 0) // MIB
        if index in grant.gpus and used > grant.gpu_memory_mib:
            return (
                f"it used {used:,} MiB of GPU {index}'s memory, over its "
                f"{grant.gpu_memory_mib:,} MiB; ask for more with --gpu-memory"
            )
    return None


def _own_use(gpu: Reading, run: RunId) -> tuple[int | None, int | None]:
    if gpu.tenants is None:
        return None, None
    own = [tenant for tenant in gpu.tenants if tenant.run == run]
    if not own and any(tenant.run is None for tenant in gpu.tenants):
        return None, None  # It may be among those, as when the agent sees other pids than NVML.
    return _total([each.load for each in own]), _total([each.memory_bytes for each in own])


def _total(amounts: Sequence[int | None]) -> int | None:
    return None if None in amounts else sum(filter(None, amounts))
