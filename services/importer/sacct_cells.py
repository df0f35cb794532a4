"""Reads Slurm's spellings of durations, counts and resources."""

import re
from functools import lru_cache
from typing import NamedTuple

from tenure.schemas.units import DAY, HOUR, MINUTE, SECOND, Millis
from tenure.services.importer.dump_file import Unreadable

NO_DURATION = frozenset(("", "unlimited", "partition_limit", "invalid", "unknown", "none"))

_DURATION = re.compile(r"(?:(?:([0-9]{1,4})-)?([0-9]{1,5}):)?([0-9]{1,2}):([0-9]{2})(?:\.[0-9]+)?")
_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,2})?)(k?)")
_OLD_GRES = re.compile(r"(?:gres[:/])?gpu(?::[^:(]*[a-z][^:(]*)?(?:[:=]([0-9]{1,6}))?(?:\(.*)?")


class Resources(NamedTuple):
    """In all, over a job's hosts. Each is 0 where the row does not say."""

    gpus: int
    cpus: int
    hosts: int


@lru_cache(maxsize=1 << 16)
def read_duration(column: str, cell: str, raw: str, raw_unit: Millis) -> Millis | None:
    """From `[days-]hours:minutes:seconds`, or from the plain number of the column's Raw twin."""
    if raw.lower() not in NO_DURATION:
        return _count(f"{column}Raw", raw.lower()) * raw_unit
    if cell.lower() in NO_DURATION:
        return None
    if not (parts := _DURATION.fullmatch(cell)):
        raise Unreadable(f"{column} is {cell[:40]!r}, and not a duration such as 1-02:30:00")
    units = (DAY, HOUR, MINUTE, SECOND)
    return sum(int(part or 0) * unit for part, unit in zip(parts.groups(), units, strict=True))


@lru_cache(maxsize=1 << 12)
def read_resources(tres: str, all_gres: str, host_gres: str, cpus: str, hosts: str) -> Resources:
    """Slurm before 20.11 may have the GPUs only in its GRES columns, for the job or for a host."""
    pairs = (each.strip().partition("=") for each in tres.lower().split(",") if each)
    amounts = {name: amount for name, _, amount in pairs}
    host_count = _count("the count of nodes", amounts.get("node", hosts.lower()))
    return Resources(
        _tres_gpus(amounts) or _gres_gpus(all_gres) or _gres_gpus(host_gres) * (host_count or 1),
        _count("the count of CPUs", amounts.get("cpu", cpus.lower())),
        host_count,
    )


def _tres_gpus(amounts: dict[str, str]) -> int:
    """`gres/gpu` is the total. Without it, the models such as `gres/gpu:h100` add up to that."""
    typed = [name for name in amounts if name.startswith("gres/gpu:")]
    names = ["gres/gpu"] if "gres/gpu" in amounts else typed
    return sum(_count(name[:40], amounts[name]) for name in names)


def _gres_gpus(gres: str) -> int:
    matches = (_OLD_GRES.fullmatch(each) for each in gres.lower().split(","))
    return sum(int(match[1] or 1) for match in matches if match)


def _count(what: str, text: str) -> int:
    if not (count := _COUNT.fullmatch(text or "0")):
        raise Unreadable(f"{what} is {text[:40]!r}, and not a whole number")
    return round(float(count[1]) * (1024 if count[2] else 1))
