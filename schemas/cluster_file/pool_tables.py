"""Reads each [pools.NAME], with its tiers."""

from tenure.schemas.cluster_file import values
from tenure.schemas.cluster_file.budget_tables import read_weights
from tenure.schemas.cluster_file.host_tables import SHAPE_KEYS, read_shape
from tenure.schemas.cluster_file.values import Table
from tenure.schemas.errors import BadInput
from tenure.schemas.pools import PoolConfig, Tier, Weight


def read_pools(document: Table) -> tuple[PoolConfig, ...]:
    pools = document.get("pools", {})
    if not isinstance(pools, dict) or not all(isinstance(each, dict) for each in pools.values()):
        raise BadInput("pools is not a table of pools. Start each with a line like [pools.h100].")
    return tuple(_pool(name, table) for name, table in pools.items())


def _pool(name: str, table: Table) -> PoolConfig:
    heading, nested = f"pools.{name}", ("weights", "tiers")
    types = values.types_of(PoolConfig, but=("name", *nested))
    given = values.settings(table, types, f"in [{heading}]", beside=nested)
    weights = read_weights(values.table_at(table, "weights", f"{heading}.weights"))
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


def _tier(table: Table, pool: str, where: str) -> Tier:
    given = values.settings(table, values.types_of(Tier, but=("host",)), where, beside=SHAPE_KEYS)
    values.require(table, where, name='"spot"', max_hosts="16")
    return Tier(host=read_shape(table, given["name"], pool, where), **given)
