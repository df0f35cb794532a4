"""What people write in files: keys with their defaults, and columns."""

import json
import re

import pytest
from msgspec.structs import fields

from tenure.schemas.config.cluster import DURATION_FIELDS, Caps
from tenure.schemas.config.reading import parse_cluster_file
from tenure.schemas.errors import BadInput
from tenure.schemas.units import format_duration, format_size
from tenure.services.cli.commands.budgets import people_sources
from tenure.services.cli.commands.jobs import job_file
from tenure.services.importer import usage_file
from tenure.services.simulator import faults, history, trace
from tenure.services.simulator.stability.cell import Cell
from tenure.services.simulator.stability.predictions import PredictedFigures

LEAST = """
hosts = [{ name = "h", gpus = 8 }]
pools.NAME.tiers = [{ name = "t", gpus = 8, max_hosts = 1 }]
"""
NEEDED = {"name", "gpus", "max_hosts"}


def describe():
    yield from _cluster_file()
    yield from (f"a job file has {key}" for key in job_file.KEYS)
    for field in fields(Cell):
        yield f"[[prediction]] {field.name} = {json.dumps(field.default)}"
    yield from (f"[[prediction]] {key}" for key in PredictedFigures.__struct_fields__)
    for name, needed, optional in (
        ("trace.csv", trace.REQUIRED_COLUMNS, trace.OPTIONAL_COLUMNS),
        ("faults.csv", faults.COLUMNS, faults.OPTIONAL_COLUMNS),
        ("people.csv", people_sources.COLUMNS, people_sources.OPTIONAL_COLUMNS),
        ("history.csv", history.COLUMNS, ()),
        ("usage.csv", usage_file.COLUMNS, ()),
    ):
        yield f"{name} needs {', '.join(needed)}"
        yield from (f"{name} may have {column}" for column in optional)


def _cluster_file():
    least = parse_cluster_file(LEAST, "cluster.toml")
    config, (tier,) = least.config, least.config.pools[0].tiers
    holders = {
        "": (),
        "[[hosts]]": least.hosts,
        "[[hosts]]\nname = 'h'\ngpus = 8\n[[hosts.devices]]": (),
        "[queues.default]": (config.budgets[0], Caps()),
        "[pools.NAME]": config.pools,
        "[[pools.NAME.tiers]]": (tier, tier.host),
        **{f"[{name}]": [getattr(config, name)] for name in ("policy", "jobs", "health", "usage")},
    }
    for start, records in holders.items():
        heading = start.rpartition("\n")[2] or "cluster.toml has"
        yield from (f"{heading} {key}{_default(key, records)}" for key in _keys_after(start))


def _keys_after(start):
    """The reader lists a table's keys when it meets an unknown one."""
    with pytest.raises(BadInput) as refusal:
        parse_cluster_file(f"{start}\nunknown = 1\n", "cluster.toml")
    return re.search(r"The keys are (.*)\.", str(refusal.value))[1].split(", ")


def _default(key, records):
    for record in () if key in {*NEEDED, "tiers"} else records:
        if hasattr(record, f"{key}_mib"):
            return f' = "{format_size(getattr(record, f"{key}_mib"))}"'
        if (value := getattr(record, key, None)) is not None:
            return f" = {json.dumps(format_duration(value) if key in DURATION_FIELDS else value)}"
    return ""
