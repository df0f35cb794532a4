"""Reads cluster.toml. Every error names the file, the table, the key and the remedy.

[budgets] holds only weights, and a budget's other settings are in [queues]. [[hosts]] is read in
`host_tables.py`.
"""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.config import values
from tenure.schemas.config.cluster import (
    Budget,
    Caps,
    Config,
    JobSettings,
    Policy,
    QueueOrder,
    find_config_fault,
    is_within,
)
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.config.host_tables import HARDWARE_KEYS, read_hardware, read_hosts
from tenure.schemas.config.notifications import NotificationSettings
from tenure.schemas.config.pools import PoolConfig, Tier, Weight
from tenure.schemas.config.sign_in import SignInSettings
from tenure.schemas.config.suspend import SuspendSettings
from tenure.schemas.config.values import TomlTable
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec
from tenure.schemas.system.toml_files import parse_toml, read_toml
from tenure.schemas.wording import did_you_mean

_TABLES = (
    *("hosts", "budgets", "queues", "pools", "policy", "jobs", "health", "usage", "suspend"),
    *("notifications", "sign_in"),
)
_CAP_TYPES = values.types_of(Caps)
_QUEUE_TYPES = {"purpose": str, "closed": bool, "order": QueueOrder, **_CAP_TYPES}
_QUEUE_TYPES |= dict.fromkeys(("member_groups", "manager_groups"), tuple[str, ...])
_SYNTAX_HINT = (
    'Set each key once, and quote names and durations, as in "language/eval" = 30 and '
    "window = \"7d\". Put a command that has a backslash in 'single quotes'."
)


class ClusterFile(Frozen, frozen=True):
    """What the file says, with each group of hosts spelled out: h100-1, h100-2 and so on."""

    config: Config
    hosts: tuple[HostSpec, ...]


def read_cluster_file(path: Path | str, *, may_be_empty: bool = True) -> ClusterFile:
    document = read_toml(Path(path), _SYNTAX_HINT)
    if not (document or may_be_empty):
        raise BadInput(f"{path} is empty. Give a file with the cluster's budgets and settings.")
    return _checked(document, path)


def parse_cluster_file(text: str, name: str) -> ClusterFile:
    """`name` stands for the file in error messages."""
    return _checked(parse_toml(text, Path(name), _SYNTAX_HINT), name)


def _checked(document: TomlTable, path: Path | str) -> ClusterFile:
    try:
        return _cluster(document)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _cluster(document: TomlTable) -> ClusterFile:
    values.check_keys(document, _TABLES, "at the top")
    config = Config(
        budgets=_budgets(document),
        policy=_policy(_settings(document, "policy", Policy)),
        health=Health(**_settings(document, "health", Health)),
        suspend=SuspendSettings(**_settings(document, "suspend", SuspendSettings)),
        usage=Usage(**_settings(document, "usage", Usage)),
        pools=_pools(document),
        jobs=JobSettings(**_settings(document, "jobs", JobSettings)),
        notifications=NotificationSettings(
            **_settings(document, "notifications", NotificationSettings)
        ),
        sign_in=SignInSettings(**_settings(document, "sign_in", SignInSettings)),
    )
    if fault := find_config_fault(config):
        raise BadInput(fault)
    return ClusterFile(config, read_hosts(document))


def _settings(document: TomlTable, name: str, kind: type[Frozen]) -> TomlTable:
    return values.settings(values.table_at(document, name), values.types_of(kind), f"in [{name}]")


def _policy(settings: TomlTable) -> Policy:
    """A cap on the minimum runtime that is below the default lowers the default too."""
    given = Policy(**settings)
    default = min(given.default_min_runtime, given.max_min_runtime)
    return Policy(**{"default_min_runtime": default, **settings})


def _budgets(document: TomlTable) -> tuple[Budget, ...]:
    weights = _weights(values.table_at(document, "budgets"))
    budgets = [Budget(name, weight) for name, weight in weights] or Config().budgets
    queues, names = values.table_at(document, "queues"), [budget.name for budget in budgets]
    for name in queues:
        if name not in names:
            raise BadInput(
                f"[queues] names {name!r}, which is not in [budgets]. "
                f'{did_you_mean(name, names)}Write a heading like [queues."{names[-1]}"].'
            )
    read = [_with_queue(budget, queues) for budget in budgets]
    closed = [budget.name for budget in read if budget.closed]  # Each closes its whole subtree.
    return tuple(replace(b, closed=any(is_within(b.name, c) for c in closed)) for b in read)


def _weights(table: TomlTable) -> Iterator[tuple[str, float]]:
    for name, weight in table.items():
        if isinstance(weight, dict):
            raise BadInput(_table_as_weight_fault(name, weight))
        yield name, values.number(weight, f"budget {name!r} has the weight")


def _table_as_weight_fault(name: str, table: TomlTable) -> str:
    if table.keys() & {"weight", *_QUEUE_TYPES}:
        return (
            f'budget {name!r} is a table. Give it a weight alone, as in "{name}" = 30, '
            f'and put its purpose, order and caps under [queues."{name}"].'
        )
    return (
        f"budget {name!r} is a table, since its name has an unquoted dot. Give each budget "
        f'one line with its path in quotes, as in "{name}/{next(iter(table), "eval")}" = 30.'
    )


def _with_queue(budget: Budget, queues: TomlTable) -> Budget:
    heading = f'queues."{budget.name}"'
    table = values.table_at(queues, budget.name, heading)
    given = values.settings(table, _QUEUE_TYPES, f"in [{heading}]")
    caps = {key: value for key, value in given.items() if key in _CAP_TYPES}
    others = {key: value for key, value in given.items() if key not in _CAP_TYPES}
    return replace(budget, caps=Caps(**caps) if caps else None, **others)


def _pools(document: TomlTable) -> tuple[PoolConfig, ...]:
    pools = document.get("pools", {})
    if not isinstance(pools, dict) or not all(isinstance(each, dict) for each in pools.values()):
        raise BadInput("pools is not a table of pools. Start each with a line like [pools.h100].")
    return tuple(_pool(name, table) for name, table in pools.items())


def _pool(name: str, table: TomlTable) -> PoolConfig:
    heading, nested = f"pools.{name}", ("weights", "tiers")
    types = values.types_of(PoolConfig, but=("name", *nested))
    given = values.settings(table, types, f"in [{heading}]", beside=nested)
    weights = _weights(values.table_at(table, "weights", f"{heading}.weights"))
    tiers = values.tables_at(table, "tiers", f"Start each tier with [[{heading}.tiers]].")
    return PoolConfig(
        name,
        weights=tuple(Weight(*each) for each in weights),
        tiers=tuple(
            _tier(tier, name, f"in [[{heading}.tiers]] number {number}")
            for number, tier in enumerate(tiers, 1)
        ),
        **given,
    )


def _tier(table: TomlTable, pool: str, where: str) -> Tier:
    types = values.types_of(Tier, but=("host",))
    given = values.settings(table, types, where, beside=HARDWARE_KEYS)
    values.require(table, where, name='"spot"', max_hosts="16")
    return Tier(host=read_hardware(table, given["name"], pool, where), **given)
