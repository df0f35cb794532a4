"""Reads the cells of a Slurm dump that are not dates: ids, durations, counts and resources."""

import re
from functools import lru_cache
from typing import NamedTuple

from tenure.schemas.system.table_numbers import plain_number
from tenure.schemas.units import DAY, HOUR, MINUTE, SECOND, Millis
from tenure.services.importer.history import UnreadableRow
from tenure.services.importer.sacct_rows import SacctRow

CUT = "+"  # sacct ends a cell with this if it is too wide for its column.
NO_DURATION = frozenset(
    ("", "unlimited", "partition_limit", "partition+", "invalid", "unknown", "none")
)

_DURATION = re.compile(r"(?:(?:([0-9]{1,4})-)?([0-9]{1,5}):)?([0-9]{1,2}):([0-9]{2})(?:\.[0-9]+)?")
_GROUPED_ID = re.compile(r"[1-9][0-9]{0,2}([^\w+])[0-9]{3}(?:\1[0-9]{3})*")
_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,2})?)(k?)")
_EXPONENT = re.compile(r"[1-9]\.([0-9]+)e\+?0?([0-8])")
_GRES = re.compile(r"(?:gres[:/])?gpu(?::[^:(]*[a-z][^:(]*)?(?:[:=]([0-9]{1,6}))?(?:\(.*)?")


class Resources(NamedTuple):
    """Totals over a job's hosts. Each is 0 if the row does not say."""

    gpus: int
    cpus: int
    hosts: int


def job_id(row: SacctRow) -> str:
    """Without a spreadsheet's marks for thousands. `12.345` is a step's id, if it has no user."""
    job = row.jobid or row.jobidraw
    if (grouped := _GROUPED_ID.fullmatch(job)) and (row.user or job.count(".") != 1):
        return job.replace(grouped[1], "")
    return job


def cut_short(column: str, cell: str) -> UnreadableRow:
    return UnreadableRow(
        f"{column} is {cell[-40:]!r}, which sacct cut short to fit its column. Give sacct "
        f"--parsable2, or a width such as {column}%200"
    )


def resources(row: SacctRow) -> Resources:
    cpus, hosts = row.alloccpus or row.ncpus or row.reqcpus, row.allocnodes or row.nnodes
    return _parse_resources(row.alloctres or row.reqtres, row.allocgres, row.reqgres, cpus, hosts)


@lru_cache(maxsize=1 << 16)
def parse_duration(column: str, cell: str, raw: str, raw_unit: Millis) -> Millis | None:
    """Read `[days-]hours:minutes:seconds`, or the number in a column such as ElapsedRaw."""
    if raw.lower() not in NO_DURATION:
        return _count(f"{column}Raw", raw.lower()) * raw_unit
    if cell.lower() in NO_DURATION:
        return None
    if not (parts := _DURATION.fullmatch(cell)):
        raise UnreadableRow(
            f"{column} is {cell[:40]!r}, which is not a duration such as 1-02:30:00"
        )
    units = (DAY, HOUR, MINUTE, SECOND)
    return sum(int(part or 0) * unit for part, unit in zip(parts.groups(), units, strict=True))


@lru_cache(maxsize=1 << 12)
def _parse_resources(tres: str, all_gres: str, host_gres: str, cpus: str, hosts: str) -> Resources:
    """Slurm before 20.11 may have the GPUs only in its GRES columns, for the job or for a host."""
    if tres.endswith(CUT):  # Its last item is lost, and whatever followed that.
        if "gres/gpu=" not in (whole := tres.rpartition(",")[0]):
            raise cut_short("AllocTRES", tres)
        tres = whole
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
    if gres.endswith(CUT):
        raise cut_short("AllocGRES", gres)
    matches = (_GRES.fullmatch(each) for each in gres.lower().split(","))
    return sum(int(match[1] or 1) for match in matches if match)


def _count(what: str, text: str) -> int:
    """A count is whole, so in `7.200` the point marks thousands. `8.000` could be either."""
    number = plain_number(text, "," if "." in text and not text.endswith(".000") else ".")
    if (digits := _EXPONENT.fullmatch(number)) and len(digits[1]) >= int(digits[2]):
        return round(float(number))  # With fewer digits, a spreadsheet may have rounded it.
    if not (count := _COUNT.fullmatch(number or "0")):
        raise UnreadableRow(f"{what} is {text[:40]!r}, which is not a whole number")
    return round(float(count[1]) * (1024 if count[2] else 1))
