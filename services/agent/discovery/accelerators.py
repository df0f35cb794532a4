"""A machine's GPUs as plain data, whoever made them."""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

from tenure.schemas.hosts import Links
from tenure.schemas.units import MiB

NVIDIA = "nvidia"
AMD = "amd"


class Gpu(NamedTuple):
    """`node` is its NUMA node. What is unknown is empty, 0 or None."""

    model: str
    uuid: str
    memory_mib: MiB = 0
    path: str = ""
    node: int | None = None


class MigSlice(NamedTuple):
    """A MIG slice. `paths` are its GPU's device file, and those of its own capabilities."""

    name: str
    uuid: str
    paths: tuple[str, ...] = ()
    node: int | None = None


class Accelerators(NamedTuple):
    """`gpus` are offered whole, and `divided` are in MIG mode.

    `indices_hold` if the vendor's runtime numbers `gpus` as they are listed here. Whoever uses
    any GPU must be able to open the `shared_paths`.
    """

    vendor: str = NVIDIA
    gpus: tuple[Gpu, ...] = ()
    links: Links = ()
    divided: tuple[Gpu, ...] = ()
    slices: tuple[MigSlice, ...] = ()
    indices_hold: bool = True
    shared_paths: tuple[str, ...] = ()

    @property
    def uuids(self) -> set[str]:
        return {gpu.uuid for gpu in (*self.gpus, *self.divided)}


def links_of(count: int, closeness: Callable[[int, int], int]) -> Links:
    """A pair is as close as the less hopeful of the two says. Empty if all pairs are alike."""
    said = {pair: closeness(*pair) for pair in permutations(range(count), 2)}
    agreed = {(one, other): min(said[one, other], said[other, one]) for one, other in said}
    if len(set(agreed.values())) <= 1:
        return ()
    return tuple(
        tuple(agreed.get((one, other), 0) for other in range(count)) for one in range(count)
    )
