"""Reads [[hosts]] in cluster.toml. A tier describes its hosts' hardware with the same keys."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any

from msgspec.structs import replace

from tenure.schemas.config import values
from tenure.schemas.config.values import TomlTable
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import (
    DEFAULT_POOL,
    NVLINK,
    Device,
    HostSpec,
    Links,
    find_host_name_fault,
    host_faults,
)
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_DEVICES_PER_HOST, MAX_GPUS_PER_HOST
from tenure.schemas.needs import label_faults, label_value
from tenure.schemas.units import parse_size

DEFAULT_CPUS = 256
DEFAULT_MEMORY = parse_size("2T")
DEFAULT_GPU_MEMORY = parse_size("80G")
MAX_HOSTS = 100_000
VENDORS = ("nvidia", "amd")

HARDWARE_KEYS = (
    *("gpus", "cpus", "memory", "gpu_memory", "gpu_model", "gpu_vendor", "cpus_aside"),
    *("labels", "links", "devices"),
)
# What each group that two GPUs share adds to their closeness. PCIe and NUMA together make 4.
CLOSENESS = {"nvlink": NVLINK, "pcie": 3, "numa": 1}
_GROUP_KEYS = ("name", "count", "names", "pool", "hosts_per", *HARDWARE_KEYS)


def default_host(name: str, gpus: int) -> HostSpec:
    """A host for which the file gives only a name and a number of GPUs."""
    gpu_memory = DEFAULT_GPU_MEMORY if gpus else 0
    return HostSpec(name, gpus, DEFAULT_CPUS, memory_mib=DEFAULT_MEMORY, gpu_memory_mib=gpu_memory)


def read_hosts(document: TomlTable) -> tuple[HostSpec, ...]:
    hosts: dict[str, HostSpec] = {}
    groups = values.tables_at(document, "hosts", "Start each group of hosts with [[hosts]].")
    for number, group in enumerate(groups, 1):
        where = f"in [[hosts]] number {number}"
        for host in _hosts_of_group(group, where):
            if host.name in hosts:
                raise BadInput(f"{host.name} {where} exists already. Give each group its own name.")
            hosts[host.name] = host
        if len(hosts) > MAX_HOSTS:
            raise BadInput(f"there are over {MAX_HOSTS:,} hosts. Lower count {where}.")
    return tuple(hosts.values())


def read_hardware(table: TomlTable, name: str, pool: str, where: str) -> HostSpec:
    values.require(table, where, gpus="8")
    gpus = values.integer(table["gpus"], 0, MAX_GPUS_PER_HOST, f"gpus {where}")
    given = dict(_hardware_fields(table, gpus, where))
    host = replace(default_host(name, gpus), pool=pool, **given)
    if fault := next(host_faults(host), None):
        raise BadInput(f"{where}, {fault}")
    return host


def _hardware_fields(table: TomlTable, gpus: int, where: str) -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        what = f"{key} {where}"
        match key:
            case "cpus" | "cpus_aside":
                yield key, values.integer(value, int(key == "cpus"), MAX_CPUS_PER_HOST, what)
            case "memory" | "gpu_memory":
                yield f"{key}_mib", values.quantity(value, parse_size, what)
            case "gpu_model":
                yield key, values.text(value, what)
            case "gpu_vendor":
                yield key, values.choice(value, VENDORS, what)
            case "labels":
                yield key, _labels(value, what)
            case "links":
                yield key, _links(value, gpus, where)
            case "devices":
                yield key, tuple(_devices(table, where))


def _hosts_of_group(group: TomlTable, where: str) -> Iterator[HostSpec]:
    values.check_keys(group, _GROUP_KEYS, where)
    names = _names(group, where)
    pool = values.text(group.get("pool", DEFAULT_POOL), f"pool {where}")
    hardware = read_hardware(group, group.get("name", names[0]), pool, where)
    sizes = _hosts_per(group.get("hosts_per", {}), hardware, f"hosts_per {where}")
    for index, name in enumerate(names):
        # The label has the group's name, so that two groups never share a rack by accident.
        topology = (
            f"{key}={hardware.name}-{key}{index // size + 1}" for key, size in sizes.items()
        )
        yield replace(hardware, name=name, labels=(*hardware.labels, *topology))


def _names(group: TomlTable, where: str) -> list[str]:
    if "names" in group:
        given = values.array(group["names"], f"names {where}")
        if not given or "name" in group or "count" in group:
            raise BadInput(f"{where}, list the hosts in names, or else give a name and a count.")
        names = checked = [values.text(name, f"names {where}") for name in given]
    else:
        values.require(group, where, name='"h100"')
        if not isinstance(name := group["name"], str):
            raise BadInput(
                f'name {where} is {values.describe(name)}. Use text in quotes, such as "h100".'
            )
        count = values.integer(group.get("count", 1), 1, MAX_HOSTS, f"count {where}")
        names, checked = [f"{name}-{n}" for n in range(1, count + 1)], [name, f"{name}-{count}"]
    if fault := next(filter(None, map(find_host_name_fault, checked)), None):
        raise BadInput(f"{where}, {fault}")
    return names


def _hosts_per(given: object, hardware: HostSpec, what: str) -> dict[str, int]:
    if not isinstance(given, dict):
        raise BadInput(f"{what} is {values.describe(given)}. Write it like {{ rack = 4 }}.")
    if fault := next(label_faults((*hardware.labels, *(f"{key}=1" for key in given))), None):
        raise BadInput(f"{what}: {fault}")
    for key in given:
        if label_value(hardware.labels, key) is not None:
            raise BadInput(f"{what} sets {key}, and so does labels. Keep one.")
    return {key: values.integer(n, 1, MAX_HOSTS, f"{key} of {what}") for key, n in given.items()}


def _labels(given: object, what: str) -> tuple[str, ...]:
    """Either ["rack=r7", "ib"] or { rack = "r7", ib = true }."""
    if not isinstance(given, dict):
        return tuple(values.text(label, what) for label in values.array(given, what))
    return tuple(
        key if value is True else f"{key}={values.text(value, f'{key} of {what}')}"
        for key, value in given.items()
    )


def _devices(host: TomlTable, where: str) -> Iterator[Device]:
    """Devices with no `id` are numbered from 0, separately for each name."""
    remedy = f'Write it like devices = [{{ name = "fpga", count = 2 }}] {where}.'
    where, seen = f"in a device {where}", Counter[str]()
    for table in values.tables_at(host, "devices", remedy):
        types = {"name": str, "id": str, "path": str}
        given = values.settings(table, types, where, beside=("count", "labels"))
        values.require(table, where, name='"fpga"')
        count = values.integer(table.get("count", 1), 1, MAX_DEVICES_PER_HOST, f"count {where}")
        if count > 1 and given.keys() & {"id", "path"}:
            raise BadInput(f"id and path {where} name one device. List each, with no count.")
        labels = _labels(table.get("labels", []), f"labels {where}")
        for _ in range(count):
            yield Device(**{"id": str(seen[given["name"]]), **given}, labels=labels)
            seen[given["name"]] += 1


def _links(given: object, gpus: int, where: str) -> Links:
    """Links are given as groups of GPUs, or as the closeness of every pair."""
    what = f"links {where}"
    if isinstance(given, dict):
        rows = _matrix_of_groups(given, gpus, what)
    else:
        rows = _checked_matrix(given, gpus, what)
    pairs = {rows[a][b] for a, b in combinations(range(gpus), 2)}
    return tuple(map(tuple, rows)) if len(pairs) > 1 else ()


def _matrix_of_groups(table: TomlTable, gpus: int, what: str) -> list[list[int]]:
    values.check_keys(table, CLOSENESS, f"of {what}")
    rows = [[0] * gpus for _ in range(gpus)]
    for kind, given in table.items():
        for group in _gpu_groups(given, gpus, f"{kind} of {what}"):
            for a, b in permutations(group, 2):
                rows[a][b] += CLOSENESS[kind]
    return rows


def _gpu_groups(given: object, gpus: int, what: str) -> list[set[int]]:
    """A list gives the groups. A number splits the GPUs, in order, into groups of that size."""
    if not gpus:
        raise BadInput(f"{what} connects GPUs, and there are none. Remove it.")
    if not isinstance(given, list):
        size = values.integer(given, 1, gpus, what)
        return [set(range(first, min(gpus, first + size))) for first in range(0, gpus, size)]
    groups = (values.array(group, f"a group in {what}") for group in given)
    return [
        {values.integer(gpu, 0, gpus - 1, f"a GPU in {what}") for gpu in each} for each in groups
    ]


def _checked_matrix(given: object, gpus: int, what: str) -> list[list[int]]:
    rows: list[Any] = given if isinstance(given, list) else [given]
    if len(rows) != gpus or any(not isinstance(row, list) or len(row) != gpus for row in rows):
        raise BadInput(
            f"{what} is not {gpus} rows of {gpus} numbers. Give those, or groups of GPUs, "
            "as in links = { nvlink = [[0, 1], [2, 3]], numa = 4 }."
        )
    most = values.LARGEST_SETTING
    matrix = [[values.integer(each, 0, most, f"one of {what}") for each in row] for row in rows]
    for a, b in combinations(range(gpus), 2):
        if matrix[a][b] != matrix[b][a]:
            raise BadInput(f"{what} has two numbers for GPUs {a} and {b}. Make them equal.")
    return matrix
