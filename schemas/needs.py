"""What a job needs of its hosts, beyond a number of GPUs."""

import re
from collections.abc import Iterator
from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.host_lists import find_list_fault, is_listed
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_LABELS, MAX_TEXT_LENGTH
from tenure.schemas.units import WHOLE, MiB, Parts

_KEY = r"[A-Za-z0-9][A-Za-z0-9._/-]*"
_SELECTOR = re.compile(rf"({_KEY})(!?=)([^=]+)|!?{_KEY}(?:\|{_KEY})*")


class Packing(StrEnum):
    PACK = "pack"  # the fullest that fits, so that empty ones stay empty
    SPREAD = "spread"  # the emptiest, so that neighbours are few


class DeviceNeed(Frozen, frozen=True):
    """`count` devices of this name on each host. `labels` are selectors that they must match."""

    name: str
    count: int = 1
    labels: tuple[str, ...] = ()


class Needs(Frozen, frozen=True, cache_hash=True):
    """Amounts are for each GPU or host. A 0 takes the default, in proportion to the job's GPUs.

    `gpu_part` is in thousandths. `hosts` spreads the GPUs evenly over exactly that many. A selector
    in `labels` is `key`, `key|other`, `!key`, `key=a|b` or `key!=a|b`. All hosts of a gang have the
    same value of the label `within`. An `exclusive` job has all of each host: admission rounds its
    size up to that.
    """

    gpu_part: Parts = WHOLE
    gpu_memory_mib: MiB = 0
    millicpus: Parts = 0
    memory_mib: MiB = 0
    hosts: int = 0
    gpu_models: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    devices: tuple[DeviceNeed, ...] = ()
    within: str = ""
    host_packing: Packing | None = None
    gpu_packing: Packing | None = None
    exclusive: bool = False
    roles_apart: bool = False

    @property
    def shares_gpus(self) -> bool:
        return self.gpu_part < WHOLE or self.gpu_memory_mib > 0

    @property
    def is_unpackable(self) -> bool:
        """Whether it spreads or names its hosts, so that it may not be packed beside other jobs."""
        names_host = any(label.startswith("host=") for label in self.labels)
        return self.hosts > 1 or self.host_packing is Packing.SPREAD or names_host

    @property
    def has_amounts(self) -> bool:
        """If not, all that it needs comes with its GPUs, so placement counts only those."""
        is_named = self.millicpus or self.memory_mib or self.devices
        return bool(is_named) or self.shares_gpus or self.exclusive


def label_value(labels: tuple[str, ...], key: str) -> str | None:
    pairs = (label.partition("=") for label in labels)
    return next((value for name, _, value in pairs if name == key), None)


def selects(selector: str, labels: tuple[str, ...]) -> bool:
    """Whether a host or a device with these labels matches the selector."""
    key, relation, values = selector_parts(selector)
    if not relation:
        has_one = any(label_value(labels, each) is not None for each in key.lstrip("!").split("|"))
        return has_one != key.startswith("!")
    value = label_value(labels, key)
    if key == "host" and value is not None:
        return is_listed(value, values.replace("|", ",")) == (relation == "=")
    return (value in values.split("|")) == (relation == "=")


def find_selector_fault(selector: str) -> str | None:
    if not _SELECTOR.fullmatch(selector):
        return f"{selector!r} is not a selector. Write rack=r7, rack=r7|r8, rack!=r7 or rack."
    key, _, values = selector_parts(selector)
    return find_list_fault(values.replace("|", ",")) if key == "host" else None


def selector_parts(selector: str) -> tuple[str, str, str]:
    """The key, then `=` or `!=`, and then the values. One with no values is all key."""
    found = _SELECTOR.fullmatch(selector)
    assert found
    return found[1] or selector, found[2] or "", found[3] or ""


def label_faults(labels: tuple[str, ...]) -> Iterator[str]:
    yield from _list_faults("labels", labels)
    for label in labels:
        if not re.fullmatch(rf"{_KEY}(=[^=|]+)?", label):
            yield f"{label!r} is not a label. Write it like rack=r7, or as one word."


def need_faults(needs: Needs, gpus: int) -> Iterator[str]:
    """What is wrong with these needs on any cluster."""
    for field in ("gpu_memory_mib", "millicpus", "memory_mib", "hosts"):
        if getattr(needs, field) < 0:
            yield f"{field} is negative. Ask for 0 or more."
    if not 0 < needs.gpu_part <= WHOLE:
        yield f"a part of a GPU is from 0.001 to 1, not {needs.gpu_part / WHOLE:g}."
    if needs.gpu_part < WHOLE and needs.gpu_memory_mib:
        yield "it asks for a part of a GPU, and for GPU memory too. Give one of them."
    if needs.shares_gpus and needs.exclusive:
        yield "it asks for a part of a GPU, and for whole hosts too. Give one of them."
    if not gpus and (needs.shares_gpus or needs.gpu_models):
        yield "it describes its GPUs, and asks for none. Give their number."
    if needs.millicpus > MAX_CPUS_PER_HOST * WHOLE:
        yield f"no host has over {MAX_CPUS_PER_HOST:,} CPUs. Ask for fewer on each."
    if needs.hosts and gpus % needs.hosts:
        yield f"{gpus} GPUs do not divide evenly among {needs.hosts} hosts. Change one of them."
    names = tuple(device.name for device in needs.devices)
    selectors = (*needs.labels, *(each for device in needs.devices for each in device.labels))
    yield from _list_faults("GPU models", needs.gpu_models)
    yield from _list_faults("devices", names)
    yield from _list_faults("selectors", (*selectors, needs.within or "none"))
    yield from filter(None, map(find_selector_fault, selectors))
    if needs.within and (needs.within == "host" or not re.fullmatch(_KEY, needs.within)):
        yield f"a gang cannot stay within {needs.within!r}. Name a label's key, such as rack."
    if len(set(names)) < len(names) or any(device.count < 1 for device in needs.devices):
        yield "name each device once, with a count from 1 up."


def _list_faults(what: str, texts: tuple[str, ...]) -> Iterator[str]:
    if len(texts) > MAX_LABELS:
        yield f"there are {len(texts):,} {what}. Use at most {MAX_LABELS}."
    if any(not 0 < len(text) <= MAX_TEXT_LENGTH or not text.isprintable() for text in texts):
        yield f"one of the {what} is empty, unprintable or over {MAX_TEXT_LENGTH} characters."
