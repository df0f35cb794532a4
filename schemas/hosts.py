"""What a host offers, and the states that it can be in."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import (
    MAX_CPUS_PER_HOST,
    MAX_DEVICES_PER_HOST,
    MAX_GPUS_PER_HOST,
    MAX_TEXT_LENGTH,
)
from tenure.schemas.needs import label_faults
from tenure.schemas.units import LARGEST_SIZE, WHOLE, MiB, Parts

DEFAULT_POOL = "default"

# The closeness of each pair of a host's GPUs. Each NVLink adds NVLINK, and PCIe adds 0 to 5.
Links = tuple[tuple[int, ...], ...]
NVLINK = 1000


class Device(Frozen, frozen=True):
    """Such as an FPGA or a MIG slice. A job is told its `id`, and may open its `path`."""

    name: str
    id: str
    labels: tuple[str, ...] = ()
    path: str = ""


class CpusAndMemory(NamedTuple):
    cpus: int
    memory_mib: MiB

    def is_less_than(self, millicpus: Parts, memory_mib: MiB) -> bool:
        return millicpus > self.cpus * WHOLE or memory_mib > self.memory_mib


class HostSpec(Frozen, frozen=True):
    """A host as its agent describes it.

    `agent` is an id that changes when the agent loses its state folder. A memory of 0 is unknown.
    `links` holds the closeness of each pair of GPUs, and is empty if all pairs are alike.
    `cpus_aside` are set aside for jobs with no GPU. `isolation` names the way in which the agent
    confines a run to what it was given.
    """

    name: str
    gpus: int
    cpus: int
    gpu_model: str = ""
    agent: str = ""
    pool: str = DEFAULT_POOL
    memory_mib: MiB = 0
    gpu_memory_mib: MiB = 0
    labels: tuple[str, ...] = ()
    links: Links = ()
    devices: tuple[Device, ...] = ()
    cpus_aside: int | None = None
    gpu_vendor: str = "nvidia"
    address: str = ""
    isolation: str = ""
    only_account: str = ""  # the one account whose jobs it runs, if its agent is not root
    refuses_root: bool = False
    # A run that is suspended here can be restored on any host with the same kind. With none, this
    # host suspends nothing.
    suspend_kind: str = ""
    suspends_gpus: bool = False  # whether it also suspends runs that have GPUs
    has_real_gpus: bool = False  # A run with several of those is suspended only on request.
    suspend_fault: str = ""  # why it suspends nothing, or no run with GPUs

    def runs_jobs_of(self, account: str) -> bool:
        return self.only_account in ("", account) and not (self.refuses_root and account == "root")

    def can_suspend(self, with_gpus: bool) -> bool:
        return bool(self.suspend_kind) and (self.suspends_gpus or not with_gpus)

    def supply(self, with_gpus: bool) -> CpusAndMemory:
        """The CPUs and memory that are for jobs with GPUs, or else for jobs without.

        They are kept apart so that a job with no GPU can never leave a GPU without CPUs. Only a
        job with all the GPUs may have more, and it then *takes the host*.
        """
        aside = self.cpus_aside if self.gpus else self.cpus
        if aside is None:
            aside = max(1, min(self.cpus // 2, max(8, self.cpus // 8)))
        cpus = max(1, self.cpus - aside) if with_gpus else aside
        return CpusAndMemory(cpus, self.memory_mib * cpus // self.cpus)


def is_gpu_model(name: str, model: str) -> bool:
    """By whole words, so that an A100 is no A10."""
    return _words(model) in _words(name)


def _words(text: str) -> str:
    return f" {' '.join(''.join(c if c.isalnum() else ' ' for c in text.lower()).split())} "


class Condition(StrEnum):
    """What a host's checks say of it, from best to worst."""

    WELL = "well"
    DEGRADED = "degraded"  # Its runs may go on, but it should get no new ones.
    DEAD = "dead"  # Its runs cannot make progress.


class HostState(StrEnum):
    READY = "ready"
    DRAINING = "draining"
    DRAINED = "drained"
    REPAIRING = "repairing"
    BROKEN = "broken"
    LOST = "lost"


class Cause(StrEnum):
    """Why a host is drained. It is ready again once no cause is left."""

    OPERATOR = "operator"
    MAINTENANCE = "maintenance"
    FAULT = "fault"
    SHRINK = "shrink"  # Its pool gives it back.
    RECLAIM = "reclaim"  # Its provider takes it back, as a spot machine's may.
    SUSPECT = "suspect"  # It seems sick. It takes no new run, and keeps those that it has.
    CHECK = "check"  # It is to run the site's idle checks.


class Pairing(Frozen, frozen=True):
    """A host's part in a pair check: its own rank, 0 or 1, and where to meet the other host."""

    rank: int
    peer: str
    peer_address: str
    port: int


def find_host_name_fault(host: str) -> str | None:
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", host):
        return None
    return f"{host[:130]!r} is not a host name. Use up to 128 letters, digits, '.', '_' and '-'."


def host_faults(spec: HostSpec) -> Iterator[str]:
    """Everything that is wrong with a host's description, other than its name."""
    if not (0 <= spec.gpus <= MAX_GPUS_PER_HOST and 1 <= spec.cpus <= MAX_CPUS_PER_HOST):
        yield (
            f"it offers {spec.gpus} GPUs and {spec.cpus} CPUs. A host has 0 to "
            f"{MAX_GPUS_PER_HOST} GPUs and 1 to {MAX_CPUS_PER_HOST} CPUs."
        )
    if not 0 <= (spec.cpus_aside or 0) <= spec.cpus:
        yield f"it sets {spec.cpus_aside} CPUs aside. Use 0 to {spec.cpus}, which is all it has."
    if not all(0 <= size <= LARGEST_SIZE for size in (spec.memory_mib, spec.gpu_memory_mib)):
        yield "its memory is out of range."
    if find_host_name_fault(spec.pool):
        yield f"{spec.pool[:130]!r} is not a pool name. Use letters, digits, '.', '_' and '-'."
    if spec.links and {len(spec.links), *map(len, spec.links)} != {spec.gpus}:
        yield f"its links are not {spec.gpus} rows of {spec.gpus}, one for each pair of GPUs."
    if len(spec.devices) > MAX_DEVICES_PER_HOST:
        yield f"it has {len(spec.devices):,} devices. Offer at most {MAX_DEVICES_PER_HOST}."
    if len(spec.address) > MAX_TEXT_LENGTH or not spec.address.isprintable():
        yield "its address is not a host name or an IP address."
    for labels in (spec.labels, *(device.labels for device in spec.devices)):
        yield from label_faults(labels)
    for device in spec.devices:
        if find_host_name_fault(device.name) or not (device.id and device.id.isprintable()):
            yield f"a device is named {device.name[:40]!r}. Use one word, and give it an id."
