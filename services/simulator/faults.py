"""Reads faults.csv: what a simulation's hosts and tiers suffer."""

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
USUAL_NOTICE = 2 * MINUTE


class Shortage(StrEnum):
    OUT_OF_STOCK = "out_of_stock"
    RECLAIMED = "reclaimed"


KINDS: dict[str, Condition | Shortage] = {
    kind.value: kind for kind in (Condition.DEGRADED, Condition.DEAD, *Shortage)
}


class HostFault(Frozen, frozen=True, order=True):
    """A host's row. It returns `repair` after it is empty."""

    start: Millis
    host: str
    kind: Condition
    repair: Millis


class TierFault(Frozen, frozen=True, order=True):
    """A tier's row. It has no stock for a time, and takes back up to `count` hosts at its start."""

    start: Millis
    tier: str
    until: Millis
    count: int = 0
    notice: Millis = USUAL_NOTICE


class FaultPlan(NamedTuple):
    """Each in order of their start."""

    of_hosts: list[HostFault]
    of_tiers: list[TierFault]


def full_name(pool: PoolConfig, tier: Tier) -> str:
    """As its hosts' names begin."""
    return pool.host_prefix(tier).removesuffix("-")


def read_faults(path: Path | str, cluster: ClusterFile) -> FaultPlan:
    table, faults = TableFile(Path(path), COLUMNS, OPTIONAL_COLUMNS), FaultPlan([], [])
    hosts = dict.fromkeys(host.name for host in cluster.hosts)
    tiers = [full_name(pool, tier) for pool in cluster.config.pools for tier in pool.tiers]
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
        read_duration(table, "notice", notice) if notice.strip() else USUAL_NOTICE,
    )


def _no_host(name: str, hosts: list[str], tiers: list[str]) -> str:
    said = f"the cluster has no host {name[:40]!r}."
    if hosts:
        said += f" Its hosts are {hosts[0]} to {hosts[-1]}."
    if tiers:
        said += f" For a tier's hosts, name the tier, as in {tiers[0]}, with the kind reclaimed."
    return said


def _no_tier(name: str, kind: Shortage, tiers: list[str]) -> str:
    remedy = f"Its tiers are {', '.join(tiers)}" if tiers else "Use degraded or dead"
    return f"only a tier can be {kind}, and the cluster has no tier {name[:40]!r}. {remedy}."
