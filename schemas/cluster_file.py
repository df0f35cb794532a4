"""Reads cluster.toml, the one format for a live cluster and a simulation."""

import tomllib
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from msgspec.structs import fields

from tenure.schemas.config import DURATION_FIELDS, Budget, Config, Policy, find_fault
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Health, Usage
from tenure.schemas.hosts import HostSpec, find_name_fault
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_GPUS_PER_HOST
from tenure.schemas.text_file import read_lines
from tenure.schemas.units import Millis, parse_duration, parse_size

DEFAULT_CPUS = 256
DEFAULT_MEMORY = parse_size("2T")
DEFAULT_GPU_MEMORY = parse_size("80G")
MAX_HOSTS = 100_000
LARGEST_SETTING = 10**9
MAX_WEIGHT = 1e300  # so that a sum of siblings is still a number

Table = dict[str, Any]


class ClusterFile(Frozen, frozen=True):
    """What the file says, with each group of hosts spelled out: h100-1, h100-2 and so on."""

    config: Config
    hosts: tuple[HostSpec, ...]


def read_cluster_file(path: Path | str) -> ClusterFile:
    text = "".join(line.rstrip("\r\n") + "\n" for line in read_lines(Path(path)))
    try:
        return _cluster(tomllib.loads(text))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path} is not valid TOML: {error}. Set each key once, "
            'and quote names and durations, as in "language/eval" = 30 and window = "7d". '
            "Put a command that has a backslash in 'single quotes'."
        ) from None


def _cluster(document: Table) -> ClusterFile:
    _check_keys(document, ("hosts", "budgets", "policy", "health", "usage"), "at the top")
    budgets = tuple(_budgets(_table(document, "budgets"))) or Config().budgets
    health = Health(**_settings(document, "health", Health))
    usage = Usage(**_settings(document, "usage", Usage))
    config = Config(budgets, _policy(_settings(document, "policy", Policy)), health, usage)
    if fault := find_fault(config):
        raise BadInput(fault)
    return ClusterFile(config, _hosts(document.get("hosts", [])))


def _hosts(groups: object) -> tuple[HostSpec, ...]:
    if not isinstance(groups, list) or not all(isinstance(group, dict) for group in groups):
        raise BadInput("hosts is not a list of tables. Start each group of hosts with [[hosts]].")
    hosts: dict[str, HostSpec] = {}
    for number, group in enumerate(groups, 1):
        where = f"in [[hosts]] number {number}"
        for host in _host_group(group, where):
            if host.name in hosts:
                raise BadInput(f"{host.name} {where} exists already. Give each group its own name.")
            hosts[host.name] = host
        if len(hosts) > MAX_HOSTS:
            raise BadInput(f"there are over {MAX_HOSTS:,} hosts. Lower count {where}.")
    return tuple(hosts.values())


def _host_group(group: Table, where: str) -> list[HostSpec]:
    _check_keys(group, ("name", "count", "gpus", "cpus"), where)
    for key, example in (("name", '"h100"'), ("gpus", "8")):
        if key not in group:
            raise BadInput(f"{key} is missing {where}. Add it, as in {key} = {example}.")
    name = group["name"]
    if not isinstance(name, str):
        raise BadInput(f'name {where} is {_shown(name)}. Use text in quotes, such as "h100".')
    count = _whole(group.get("count", 1), 1, MAX_HOSTS, f"count {where}")
    gpus = _whole(group["gpus"], 0, MAX_GPUS_PER_HOST, f"gpus {where}")
    cpus = _whole(group.get("cpus", DEFAULT_CPUS), 1, MAX_CPUS_PER_HOST, f"cpus {where}")
    if fault := find_name_fault(name) or find_name_fault(f"{name}-{count}"):
        raise BadInput(f"{where}, {fault}")
    sizes = {"memory_mib": DEFAULT_MEMORY, "gpu_memory_mib": DEFAULT_GPU_MEMORY if gpus else 0}
    return [HostSpec(f"{name}-{n}", gpus, cpus, **sizes) for n in range(1, count + 1)]  # type: ignore[arg-type]


def _budgets(table: Table) -> Iterator[Budget]:
    for name, weight in table.items():
        if isinstance(weight, dict):
            child = next(iter(weight), "eval")
            raise BadInput(
                f"budget {name!r} is a table, as an unquoted dot makes it. Give each budget "
                f'one line with its path in quotes, as in "{name}/{child}" = 30.'
            )
        if type(weight) not in (int, float) or abs(weight) > MAX_WEIGHT:
            raise BadInput(
                f"budget {name!r} has the weight {_shown(weight)}. Use a plain number, such as 50."
            )
        yield Budget(name, float(weight))


def _settings(document: Table, name: str, kind: type[Frozen]) -> Table:
    table, types = _table(document, name), {field.name: field.type for field in fields(kind)}
    _check_keys(table, types, f"in [{name}]")
    return {key: _setting(value, key, types[key], name) for key, value in table.items()}


def _setting(value: object, key: str, kind: object, table: str) -> object:
    what = f"{key} in [{table}]"
    if key in DURATION_FIELDS:
        return _duration(value, what)
    if get_origin(kind) is tuple:
        if not isinstance(value, list):
            raise BadInput(f"{what} is {_shown(value)}. Put it in a list, between [ and ].")
        return tuple(_setting(each, key, get_args(kind)[0], table) for each in value)
    if kind is bool:
        return _switch(value, what)
    if kind in (int, int | None):
        return _whole(value, 0, LARGEST_SETTING, what)
    if not isinstance(value, str):
        raise BadInput(f"{what} holds {_shown(value)}. Use text in quotes.")
    return value


def _policy(settings: Table) -> Policy:
    given = Policy(**settings)
    settings.setdefault(
        "default_min_runtime", min(given.default_min_runtime, given.max_min_runtime)
    )
    return Policy(**settings)


def _table(document: Table, key: str) -> Table:
    table = document.get(key, {})
    if not isinstance(table, dict):
        raise BadInput(f"{key} is not a table. Write [{key}] on a line, and its keys below.")
    return table


def _check_keys(table: Table, known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            nearest = get_close_matches(key.lower(), known, n=1)
            guess = f"Did you mean {nearest[0]}? " if nearest else ""
            raise BadInput(f"{key!r} is no key {where}. {guess}The keys are {', '.join(known)}.")


def _whole(value: object, least: int, most: int, what: str) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not least <= value <= most:
        bare = ", with no quotes" if isinstance(value, str) else ""
        raise BadInput(
            f"{what} is {_shown(value)}. Use a whole number from {least} to {most:,}{bare}."
        )
    return value


def _switch(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"{what} is {_shown(value)}. Use true or false, with no quotes.")
    return value


def _duration(value: object, what: str) -> Millis:
    try:
        return parse_duration(value if isinstance(value, str) else _shown(value))
    except BadInput as error:
        raise BadInput(f"{what}: {error}") from None


def _shown(value: object) -> str:
    """A value much as TOML spells it."""
    if isinstance(value, str):
        return f"the text {value[:40]!r}"
    return str(value).lower() if isinstance(value, bool) else str(value)[:40]
