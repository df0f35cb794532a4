"""Reads a whole cluster.toml."""

from pathlib import Path

from tenure.schemas.cluster_file import values
from tenure.schemas.cluster_file.budget_tables import read_budgets
from tenure.schemas.cluster_file.host_tables import read_hosts
from tenure.schemas.cluster_file.pool_tables import read_pools
from tenure.schemas.cluster_file.values import Table
from tenure.schemas.commands import JobSettings
from tenure.schemas.config import Config, Policy, find_fault
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Health, Usage
from tenure.schemas.hosts import HostSpec
from tenure.schemas.toml_file import parse_toml, read_toml

_TABLES = ("hosts", "budgets", "queues", "pools", "policy", "jobs", "health", "usage")
_HOW_TO_WRITE = (
    'Set each key once, and quote names and durations, as in "language/eval" = 30 and '
    "window = \"7d\". Put a command that has a backslash in 'single quotes'."
)


class ClusterFile(Frozen, frozen=True):
    """What the file says, with each group of hosts spelled out: h100-1, h100-2 and so on."""

    config: Config
    hosts: tuple[HostSpec, ...]


def read_cluster_file(path: Path | str, *, may_be_empty: bool = True) -> ClusterFile:
    document = read_toml(Path(path), _HOW_TO_WRITE)
    if not (document or may_be_empty):
        raise BadInput(f"{path} is empty. Give a file with the cluster's budgets and settings.")
    return _checked(document, path)


def parse_cluster_file(text: str, name: str) -> ClusterFile:
    """`name` is what an error calls it."""
    return _checked(parse_toml(text, Path(name), _HOW_TO_WRITE), name)


def _checked(document: Table, path: Path | str) -> ClusterFile:
    try:
        return _cluster(document)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _cluster(document: Table) -> ClusterFile:
    values.check_keys(document, _TABLES, "at the top")
    config = Config(
        budgets=read_budgets(document),
        policy=_policy(_settings(document, "policy", Policy)),
        health=Health(**_settings(document, "health", Health)),
        usage=Usage(**_settings(document, "usage", Usage)),
        pools=read_pools(document),
        jobs=JobSettings(**_settings(document, "jobs", JobSettings)),
    )
    if fault := find_fault(config):
        raise BadInput(fault)
    return ClusterFile(config, read_hosts(document))


def _settings(document: Table, name: str, kind: type[Frozen]) -> Table:
    return values.settings(values.table_at(document, name), values.types_of(kind), f"in [{name}]")


def _policy(settings: Table) -> Policy:
    given = Policy(**settings)
    settings.setdefault(
        "default_min_runtime", min(given.default_min_runtime, given.max_min_runtime)
    )
    return Policy(**settings)
