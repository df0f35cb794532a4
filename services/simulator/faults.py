"""Reads faults.csv: the host faults that a simulation suffers."""

from collections.abc import Sequence
from pathlib import Path

from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import Millis
from tenure.services.simulator.table_file import TableFile
from tenure.services.simulator.trace import read_duration, read_time

COLUMNS = ("host", "start", "repair", "kind")
KINDS = {kind.value: kind for kind in (Condition.DEGRADED, Condition.DEAD)}


class Fault(Frozen, frozen=True, order=True):
    """One row. The host returns `repair` after it is empty."""

    start: Millis
    host: str
    kind: Condition
    repair: Millis


def read_faults(path: Path | str, hosts: Sequence[HostSpec]) -> list[Fault]:
    """The faults in order of their start."""
    table, names, faults = TableFile(Path(path), COLUMNS), {host.name for host in hosts}, []
    for host, start, repair, kind in table:
        host, kind = table.text("host", host), table.text("kind", kind)
        if host not in names:
            raise table.fault(
                f"the cluster has no host {host[:40]!r}. "
                f"Its hosts are {hosts[0].name} to {hosts[-1].name}."
            )
        if kind.lower() not in KINDS:
            raise table.fault(f"kind is {kind[:40]!r}. Use {' or '.join(KINDS)}.")
        when, length = read_time(table, "start", start), read_duration(table, "repair", repair)
        faults.append(Fault(when, host, KINDS[kind.lower()], length))
    return sorted(faults)
