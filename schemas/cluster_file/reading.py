"""Reads a whole cluster.toml."""

import tomllib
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
from tenure.schemas.text_file import read_lines

_TABLES = ("hosts", "budgets", "queues", "pools", "policy", "jobs", "health", "usage")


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
