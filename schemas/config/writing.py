"""Writes a cluster.toml that reads back equal, leaving out every setting that has its default.

What only an agent can know of a host (its id, address and isolation) is not part of the file.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import tomlkit
from msgspec.structs import fields, replace

from tenure.schemas.config.cluster import Budget, Caps, Config
from tenure.schemas.config.host_tables import default_host
from tenure.schemas.config.values import DURATION_FIELDS, SIZE_SUFFIX, TomlTable
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import DEFAULT_POOL, HostSpec
from tenure.schemas.units import exact_size, format_duration, parse_duration, seconds


def config_text(config: Config, hosts: Sequence[HostSpec] = ()) -> str:
    return "\n".join(_sections(config, hosts))


def _sections(config: Config, hosts: Sequence[HostSpec]) -> Iterator[str]:
    for group in _host_groups(hosts):
        yield tomlkit.dumps({"hosts": [group]})
    yield "[budgets]  # Weights are relative among siblings.\n" + _weight_lines(
        (budget.name, budget.weight) for budget in config.budgets
    )
    for budget in config.budgets:
        if queue := _queue(budget):
            yield tomlkit.dumps({"queues": {budget.name: queue}})
    for pool in config.pools:
        table = _non_defaults(pool, but=("name", "weights", "tiers"))
        yield tomlkit.dumps({"pools": {pool.name: table}})
        if pool.weights:
            heading = tomlkit.dumps({"pools": {pool.name: {"weights": {}}}})
            yield heading + _weight_lines((each.budget, each.weight) for each in pool.weights)
        for tier in pool.tiers:
            table = _non_defaults(tier, but=("host",)) | _hardware(tier.host)
            yield tomlkit.dumps({"pools": {pool.name: {"tiers": [table]}}})
    for name in ("policy", "jobs", "health", "usage", "suspend", "notifications", "sign_in"):
        if table := _non_defaults(getattr(config, name)):
            yield tomlkit.dumps({name: table})


def _weight_lines(weights: Iterable[tuple[str, float]]) -> str:
    # tomlkit's time grows with the square of a table's keys, and there may be thousands.
    return "".join(tomlkit.dumps({name: _toml_value("weight", each)}) for name, each in weights)


def _host_groups(hosts: Sequence[HostSpec]) -> Iterator[TomlTable]:
    """One table for each stretch of hosts that differ only in the number that ends their name."""

    def group_key(host: HostSpec) -> tuple[str, HostSpec]:
        stem = host.name.rpartition("-")[0]
        return stem, replace(host, name="", agent="", address="", isolation="")

    for (stem, hardware), group in groupby(hosts, group_key):
        names = [host.name for host in group]
        is_numbered = names == [f"{stem}-{n}" for n in range(1, len(names) + 1)]
        naming = {"name": stem, "count": len(names)} if is_numbered else {"names": names}
        pool = {} if hardware.pool == DEFAULT_POOL else {"pool": hardware.pool}
        yield {**naming, **pool, **_hardware(hardware)}


def _hardware(host: HostSpec) -> TomlTable:
    default, table = _all_hardware(default_host(host.name, host.gpus)), _all_hardware(host)
    return {"gpus": host.gpus} | {key: each for key, each in table.items() if each != default[key]}


def _all_hardware(host: HostSpec) -> TomlTable:
    plain = ("cpus", "cpus_aside", "gpu_model", "gpu_vendor", "labels", "links")
    return {key: getattr(host, key) for key in plain} | {
        "memory": exact_size(host.memory_mib),
        "gpu_memory": exact_size(host.gpu_memory_mib),
        "devices": [_non_defaults(device) for device in host.devices],
    }


def _queue(budget: Budget) -> TomlTable:
    table = _non_defaults(budget, but=("name", "weight", "caps"))
    if budget.caps is None:
        return table
    # Caps that limit nothing still need one key, or they would read back as no caps.
    return table | (_non_defaults(budget.caps) or {"period": _toml_value("period", Caps().period)})


def _non_defaults(settings: Frozen, but: Collection[str] = ()) -> TomlTable:
    return {
        field.name.removesuffix(SIZE_SUFFIX): _toml_value(field.name, value)
        for field in fields(settings)
        if field.name not in but and (value := getattr(settings, field.name)) != field.default
    }


def _toml_value(field: str, value: Any) -> object:
    if field.endswith(SIZE_SUFFIX):
        return exact_size(value)
    if field in DURATION_FIELDS:
        text = format_duration(value)
        if parse_duration(text) == value:
            return text
        value = seconds(value)
    is_whole = isinstance(value, float) and value.is_integer() and value < 2**53
    return int(value) if is_whole else value
