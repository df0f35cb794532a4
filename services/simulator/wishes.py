"""The columns of trace.csv for what a job asks beyond its GPUs, spelled as for `tenure submit`."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_CPUS_PER_HOST
from tenure.schemas.needs import DeviceNeed, Needs, need_faults
from tenure.schemas.notation import format_device, parse_device
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.units import MiB, Parts, amount_of, exact_size, parse_size, parts_of

LARGEST_COUNT = 2**53
ALIASES = {"pool": "pools", "gpu_models": "gpu_model"}  # as the CLI and the client spell them


class Wishes(Frozen, frozen=True, cache_hash=True):
    needs: Needs = Needs()
    pools: tuple[str, ...] = ()
    priority: int = 0


NO_WISHES = Wishes()


class _Column(NamedTuple):
    field: str  # of `Needs`, or else of `Wishes`
    read: Callable[[TableFile, str, str], Any]
    write: Callable[[Any], str] = str


def read_wishes(table: TableFile, cells: Sequence[str]) -> Wishes:
    """A cell that makes no sense alone stops the reading. The core judges them together."""
    needs, others = {}, {}
    for (name, column), cell in zip(COLUMNS.items(), cells, strict=True):
        if not cell.strip():
            continue
        value = column.read(table, name, cell.strip())
        if column.field in Wishes.__struct_fields__:
            others[column.field] = value
            continue
        needs[column.field] = value
        alone = Needs(**{column.field: value})
        if fault := next(need_faults(alone, gpus=alone.hosts or 1), None):
            raise table.fault(f"in {name}, {fault}")
    return Wishes(Needs(**needs), **others)


def cells_of(wishes: Wishes) -> dict[str, str]:
    """Those that are not empty, as `read_wishes` takes them."""
    return {
        name: column.write(value)
        for name, column in COLUMNS.items()
        if (value := _value(wishes, column.field)) != _value(NO_WISHES, column.field)
    }


def _value(wishes: Wishes, field: str) -> object:
    return getattr(wishes if field in Wishes.__struct_fields__ else wishes.needs, field)


def _gpu_part(table: TableFile, column: str, cell: str) -> Parts:
    return parts_of(table.number(column, cell, 0, 1, "GPUs"))


def _cpus(table: TableFile, column: str, cell: str) -> Parts:
    return parts_of(table.number(column, cell, 0, MAX_CPUS_PER_HOST, "CPUs"))


def _hosts(table: TableFile, column: str, cell: str) -> int:
    return table.whole_number(column, cell, 0, LARGEST_COUNT, "hosts")


def _priority(table: TableFile, column: str, cell: str) -> int:
    return table.whole_number(column, cell, -LARGEST_COUNT, LARGEST_COUNT, "points")


def _size(table: TableFile, column: str, cell: str) -> MiB:
    try:
        return 0 if cell == "0" else parse_size(cell[:64])
    except BadInput as fault:
        raise table.fault(f"in {column}, {fault}") from None


def _text(table: TableFile, column: str, cell: str) -> str:
    return cell


def _names(table: TableFile, column: str, cell: str) -> tuple[str, ...]:
    return _split("[,;|]", cell)


def _selectors(table: TableFile, column: str, cell: str) -> tuple[str, ...]:
    """Commas and bars have a meaning inside a device or a selector."""
    return _split(";", cell)


def _devices(table: TableFile, column: str, cell: str) -> tuple[DeviceNeed, ...]:
    try:
        return tuple(map(parse_device, _selectors(table, column, cell)))
    except BadInput as fault:
        raise table.fault(f"in {column}, {fault}") from None


def _split(separator: str, cell: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(separator, cell))))


def _write_amount(parts: Parts) -> str:
    return str(amount_of(parts))


COLUMNS = {
    "gpu_part": _Column("gpu_part", _gpu_part, _write_amount),
    "gpu_memory": _Column("gpu_memory_mib", _size, exact_size),
    "cpus": _Column("millicpus", _cpus, _write_amount),
    "memory": _Column("memory_mib", _size, exact_size),
    "hosts": _Column("hosts", _hosts),
    "gpu_model": _Column("gpu_models", _names, ";".join),
    "labels": _Column("labels", _selectors, ";".join),
    "devices": _Column("devices", _devices, lambda each: ";".join(map(format_device, each))),
    "within": _Column("within", _text),
    "pools": _Column("pools", _names, ";".join),
    "priority": _Column("priority", _priority),
}
