"""Writes a cluster.toml that reads back equal, and leaves out what is the default.

What only an agent can know of a host (its id, address and isolation) is not part of the file.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec.structs import fields, replace

from tenure.schemas.config.cluster import DURATION_FIELDS, Budget, Caps, Config
from tenure.schemas.config.host_tables import default_host
from tenure.schemas.config.pools import PoolConfig
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.config.values import SIZE_SUFFIX, TomlTable
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import DEFAULT_POOL, HostSpec
from tenure.schemas.units import Millis, exact_size, format_duration, parse_duration, seconds


def cluster_lines(cluster: ClusterFile) -> Iterator[str]:
    config = cluster.config
    for group in _host_groups(cluster.hosts):
        yield from _section("[[hosts]]", group)
    yield from ("", "[budgets]  # Weights are relative among siblings.")
    yield from (f"{_value(budget.name)} = {_value(budget.weight)}" for budget in config.budgets)
    for budget in config.budgets:
        if queue := _queue(budget):
            yield from _section(f"[queues.{_value(budget.name)}]", queue)
    for pool in config.pools:
        yield from _pool_lines(pool)
    for name in ("policy", "jobs", "health", "usage"):
        if changed := _changed(getattr(config, name)):
            yield from _section(f"[{name}]", changed)


def config_text(config: Config) -> str:
    return "\n".join(cluster_lines(ClusterFile(config, ()))).lstrip() + "\n"


def _host_groups(hosts: tuple[HostSpec, ...]) -> Iterator[TomlTable]:
    def likeness(host: HostSpec) -> tuple[str, HostSpec]:
        stem = host.name.rpartition("-")[0]
        return stem, replace(host, name="", agent="", address="", isolation="")

    for (stem, shape), group in groupby(hosts, likeness):
        names = [host.name for host in group]
        is_numbered = names == [f"{stem}-{n}" for n in range(1, len(names) + 1)]
        naming = {"name": stem, "count": len(names)} if is_numbered else {"names": names}
        pool = {} if shape.pool == DEFAULT_POOL else {"pool": shape.pool}
        yield {**naming, **pool, **_shape(shape)}


def _shape(host: HostSpec) -> TomlTable:
    usual, table = _keys_of(default_host(host.name, host.gpus)), _keys_of(host)
    return {"gpus": host.gpus} | {key: value for key, value in table.items() if value != usual[key]}


def _keys_of(host: HostSpec) -> TomlTable:
    plain = ("cpus", "cpus_aside", "gpu_model", "gpu_vendor", "labels", "links")
    return {key: getattr(host, key) for key in plain} | {
        "memory": exact_size(host.memory_mib),
        "gpu_memory": exact_size(host.gpu_memory_mib),
        "devices": [_changed(device) for device in host.devices],
    }


def _queue(budget: Budget) -> TomlTable:
    table = _changed(budget, but=("name", "weight", "caps"))
    if budget.caps is None:
        return table
    return table | (_changed(budget.caps) or {"period": _duration(Caps().period)})


def _pool_lines(pool: PoolConfig) -> Iterator[str]:
    heading = f"pools.{_key(pool.name)}"
    yield from _section(f"[{heading}]", _changed(pool, but=("name", "weights", "tiers")))
    if pool.weights:
        weights = {each.budget: each.weight for each in pool.weights}
        yield from _section(f"[{heading}.weights]", weights)
    for tier in pool.tiers:
        yield from _section(f"[[{heading}.tiers]]", _changed(tier, ("host",)) | _shape(tier.host))


def _changed(settings: Frozen, but: Collection[str] = ()) -> TomlTable:
    return {
        field.name.removesuffix(SIZE_SUFFIX): _spelled(field.name, value)
        for field in fields(settings)
        if field.name not in but and (value := getattr(settings, field.name)) != field.default
    }


def _spelled(field: str, value: Any) -> object:
    if field.endswith(SIZE_SUFFIX):
        return exact_size(value)
    return _duration(value) if field in DURATION_FIELDS else value


def _section(heading: str, table: TomlTable) -> Iterator[str]:
    yield from ("", heading, *_pairs(table))


def _pairs(table: Mapping[str, object]) -> Iterator[str]:
    return (f"{_key(key)} = {_value(value)}" for key, value in table.items())


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _duration(duration: Millis) -> str | float:
    words = format_duration(duration)
    return words if parse_duration(words) == duration else seconds(duration)


def _value(value: object) -> str:
    """JSON spells numbers, switches and text as TOML does, but for the character DEL."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float) and value.is_integer() and value < 2**53:
        value = int(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
