"""A machine's GPUs as plain data, whoever made them. An unknown value is empty, 0 or None."""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

from tenure.schemas.hosts import Links
from tenure.schemas.units import MiB

NVIDIA = "nvidia"
AMD = "amd"


class Gpu(NamedTuple):
    model: str
    uuid: str
    memory_mib: MiB = 0
    path: str = ""  # its device file
    node: int | None = None  # its NUMA node


class MigSlice(NamedTuple):
    name: str
    uuid: str
    paths: tuple[str, ...] = ()  # its GPU's device file, and those of its own capabilities
    node: int | None = None


class Accelerators(NamedTuple):
    vendor: str = NVIDIA
    gpus: tuple[Gpu, ...] = ()  # These are offered whole.
    links: Links = ()
    mig_gpus: tuple[Gpu, ...] = ()  # These are in MIG mode, and are offered only as `slices`.
    slices: tuple[MigSlice, ...] = ()
    indices_match: bool = True  # CUDA or ROCm numbers `gpus` as they are listed here.
    shared_paths: tuple[str, ...] = ()  # A process needs these device files to use any GPU.

    @property
    def uuids(self) -> set[str]:
        return {gpu.uuid for gpu in (*self.gpus, *self.mig_gpus)}


def link_matrix(count: int, closeness: Callable[[int, int], int]) -> Links:
    """Gives each pair the lower closeness of its two directions. Empty if all pairs are alike."""
    one_way = {pair: closeness(*pair) for pair in permutations(range(count), 2)}
    both_ways = {(a, b): min(one_way[a, b], one_way[b, a]) for a, b in one_way}
    if len(set(both_ways.values())) <= 1:
        return ()
    return tuple(tuple(both_ways.get((a, b), 0) for b in range(count)) for a in range(count))
