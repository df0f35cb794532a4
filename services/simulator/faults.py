"""Reads faults.csv: when a simulation's hosts fail, and its tiers run out or reclaim hosts."""

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.config.pools import MAX_TIER_HOSTS, PoolConfig, Tier
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Condition
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.units import MINUTE, Millis
from tenure.services.simulator.trace import read_duration, read_time

COLUMNS = ("host", "start", "repair", "kind")
OPTIONAL_COLUMNS = ("notice", "count")
DEFAULT_NOTICE = 2 * MINUTE


class Shortage(StrEnum):
    OUT_OF_STOCK = "out_of_stock"
    RECLAIMED = "reclaimed"


KINDS: dict[str, Condition | Shortage] = {
    kind.value: kind for kind in (Condition.DEGRADED, Condition.DEAD, *Shortage)
}


class HostFault(Frozen, frozen=True, order=True):
    """The host returns to service `repair` after it is empty."""

    start: Millis
    host: str
    kind: Condition
    repair: Millis


class TierFault(Frozen, frozen=True, order=True):
    """It has no stock from `start` to `until`. At `start` it reclaims up to `count` hosts."""

    start: Millis
    tier: str
    until: Millis
    count: int = 0
    notice: Millis = DEFAULT_NOTICE


class FaultPlan(NamedTuple):
    """Both lists are in order of start."""

    of_hosts: list[HostFault]
    of_tiers: list[TierFault]


def tier_name(pool: PoolConfig, tier: Tier) -> str:
    """`POOL-TIER`, as in faults.csv and in the names of its hosts."""
    return pool.host_prefix(tier).removesuffix("-")


def read_faults(path: Path | str, cluster: ClusterFile) -> FaultPlan:
    numbers = "start", "repair", "count", "notice"
    table = TableFile(Path(path), COLUMNS, OPTIONAL_COLUMNS, numbers=numbers)
    faults = FaultPlan([], [])
    hosts = dict.fromkeys(host.name for host in cluster.hosts)
    tiers = [tier_name(pool, tier) for pool in cluster.config.pools for tier in pool.tiers]
    for name, start, repair, word, notice, count in table:
        name, kind = table.text("host", name), _kind(table, word)
        when, length = read_time(table, "start", start), read_duration(table, "repair", repair)
        if isinstance(kind, Condition):
            if name not in hosts:
                raise table.fault(_no_host(name, list(hosts), tiers))
            faults.of_hosts.append(HostFault(when, name, kind, length))
        elif name not in tiers:
            raise table.fault(_no_tier(name, kind, tiers))
        else:
            terms = _reclaim(table, count, notice) if kind is Shortage.RECLAIMED else ()
            faults.of_tiers.append(TierFault(when, name, when + length, *terms))
    return FaultPlan(sorted(faults.of_hosts), sorted(faults.of_tiers))


def _kind(table: TableFile, cell: str) -> Condition | Shortage:
    word = table.text("kind", cell)
    if kind := KINDS.get("_".join(word.lower().replace("-", " ").split())):
        return kind
    raise table.fault(
        f"kind is {word[:40]!r}. Use degraded or dead, or for a tier {' or '.join(Shortage)}."
    )


def _reclaim(table: TableFile, count: str, notice: str) -> tuple[int, Millis]:
    most = MAX_TIER_HOSTS
    return (
        table.whole_number("count", count, 1, most, "hosts") if count.strip() else most,
        read_duration(table, "notice", notice) if notice.strip() else DEFAULT_NOTICE,
    )


def _no_host(name: str, hosts: list[str], tiers: list[str]) -> str:
    message = f"the cluster has no host {name[:40]!r}."
    if hosts:
        message += f" Its hosts are {hosts[0]} to {hosts[-1]}."
    if tiers:
        message += f" For a tier's hosts, name the tier, as in {tiers[0]}, with the kind reclaimed."
    return message


def _no_tier(name: str, kind: Shortage, tiers: list[str]) -> str:
    remedy = f"Its tiers are {', '.join(tiers)}" if tiers else "Use degraded or dead"
    return f"only a tier can be {kind}, and the cluster has no tier {name[:40]!r}. {remedy}."
