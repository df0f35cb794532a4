"""Reads the load and the memory of AMD's GPUs from the kernel."""

from collections.abc import Collection
from pathlib import Path

from tenure.services.agent.discovery.amd import KFD, KfdGpu, kfd_gpus
from tenure.services.agent.discovery.kernel_files import SYS, number_in, text_of
from tenure.services.agent.usage.probe import Reading, Tenant


class AmdProbe:
    def __init__(self, sys: Path = SYS) -> None:
        self._sys = sys

    def read(self, shared: Collection[int]) -> list[Reading]:
        return [
            Reading(
                number_in(gpu.card / "gpu_busy_percent"),
                number_in(gpu.card / "mem_info_vram_used"),
                self._tenants(gpu) if index in shared else None,
            )
            for index, gpu in enumerate(kfd_gpus(self._sys))
        ]

    def _tenants(self, gpu: KfdGpu) -> tuple[Tenant, ...]:
        """The kernel gives each one's memory, but not its load."""
        files = self._sys.glob(f"{KFD}/proc/[0-9]*/vram_{text_of(gpu.folder / 'gpu_id')}")
        sizes = {int(file.parent.name): number_in(file) for file in files}
        return tuple(Tenant(pid, None, size) for pid, size in sorted(sizes.items()) if size)
