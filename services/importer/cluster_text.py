"""Writes a proposed cluster as cluster.toml, for a person to edit."""

import json
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import asdict

from tenure.schemas.cluster_file import DEFAULT_CPUS, ClusterFile
from tenure.schemas.config import DURATION_FIELDS, Policy
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import format_duration, parse_duration, seconds


def cluster_lines(cluster: ClusterFile) -> Iterator[str]:
    yield from _host_lines(cluster.hosts)
    yield from ("", "[budgets]  # Weights are relative among siblings.")
    for budget in cluster.config.budgets:
        yield f"{_value(budget.name)} = {_value(budget.weight)}"
    if settings := list(_policy_lines(cluster.config.policy)):
        yield from ("", "[policy]", *settings)


def _host_lines(hosts: tuple[HostSpec, ...]) -> Iterator[str]:
    shapes = Counter((host.gpus, host.cpus) for host in hosts)
    for (gpus, cpus), count in sorted(shapes.items(), reverse=True):
        name = f"gpu{gpus}-cpu{cpus}" if len(shapes) > 1 else "gpu" if gpus else "cpu"
        yield from ("", "[[hosts]]", f'name = "{name}"', f"count = {count}", f"gpus = {gpus}")
        if cpus != DEFAULT_CPUS:
            yield f"cpus = {cpus}"


def _policy_lines(policy: Policy) -> Iterator[str]:
    for name, value in asdict(policy).items():
        if value != getattr(Policy(), name):
            yield f"{name} = {_duration(value) if name in DURATION_FIELDS else _value(value)}"


def _duration(duration: int) -> str:
    words = format_duration(duration)
    return _value(words if parse_duration(words) == duration else seconds(duration))


def _value(value: object) -> str:
    """JSON spells printable text, numbers and switches as TOML does."""
    if isinstance(value, float) and value.is_integer() and value < 2**53:
        value = int(value)
    return json.dumps(value, ensure_ascii=False)
