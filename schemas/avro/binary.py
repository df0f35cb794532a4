"""Avro's binary encoding, straight between frozen types and bytes.

A job's request is written four times and read as often on its way to the queue. Through a
library's dictionaries that was most of the cost of a submission.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import repeat
from operator import call
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec import inspect as types
from msgspec.structs import astuple

Take = Callable[[int], bytes]  # gives the next so many bytes, or fewer at the end

# Users, budgets, folders and reasons repeat, and a queue should hold each once.
SHARED_TEXTS = 4096
LONGEST_SHARED_TEXT = 256
_shared_text = lru_cache(SHARED_TEXTS)(bytes.decode)

# Neighbouring records mostly hold the same values. `typed` keeps True from passing for 1.
_remembered = lru_cache(256, typed=True)

_DOUBLE = struct.Struct("<d")
_SHORT_LONGS = {bytes([(n << 1) ^ (n >> 63)]): n for n in range(-64, 64)}
_ZERO = b"\0"  # which is also false, empty, and the null branch of a union
_ONE = b"\2"


class Wire(NamedTuple):
    """`write` refuses a value of another type. On bad bytes `read` may raise anything."""

    write: Callable[[Any], bytes]
    read: Callable[[Take], Any]


@cache
def wire_of(python_type: Any) -> Wire:
    info = types.type_info(python_type)
    if isinstance(info, types.StructType):
        return _record(info.cls, [_wire(field.type) for field in info.fields])
    return _wire(info)


def _wire(info: types.Type) -> Wire:
    match info:
        case types.StructType():
            return wire_of(info.cls)
        case types.EnumType():
            return _enum(list(info.cls))
        case types.VarTupleType():
            return _array(_wire(info.item_type))
        case types.UnionType() if info.includes_none:
            (only,) = (each for each in info.types if not isinstance(each, types.NoneType))
            return _optional(_wire(only))
        case types.UnionType():
            return _union([each.cls for each in info.types if isinstance(each, types.StructType)])
    return _PRIMITIVES[type(info)]


def _record(cls: type[Struct], fields: Sequence[Wire]) -> Wire:
    writers, readers = [field.write for field in fields], [field.read for field in fields]

    def write(record: Any) -> bytes:
        if type(record) is not cls:
            raise _misfit(record, cls.__name__)
        return b"".join(map(call, writers, astuple(record)))

    return Wire(write, lambda take: cls(*map(call, readers, repeat(take))))


def _union(classes: Sequence[type]) -> Wire:
    writers = {cls: (_write_long(n), wire_of(cls).write) for n, cls in enumerate(classes)}
    readers = {n: wire_of(cls).read for n, cls in enumerate(classes)}

    def write(record: Any) -> bytes:
        branch, write_record = writers[type(record)]
        return branch + write_record(record)

    return Wire(write, lambda take: readers[_read_long(take)](take))


def _optional(inner: Wire) -> Wire:
    write, read = inner
    is_present = {_ZERO: False, _ONE: True}
    return Wire(
        lambda value: _ZERO if value is None else _ONE + write(value),
        lambda take: read(take) if is_present[take(1)] else None,
    )


def _array(item: Wire) -> Wire:
    write_item, read_item = item

    def write(items: Sequence[Any]) -> bytes:
        if not (count := len(items)):
            return _ZERO
        return b"".join((_write_long(count), *map(write_item, items), _ZERO))

    def read(take: Take) -> tuple[Any, ...]:
        items: list[Any] = []
        while count := _read_long(take):
            if count < 0:  # Such a block gives its size in bytes too.
                _read_long(take)
            items += map(read_item, repeat(take, abs(count)))
        return tuple(items)

    return Wire(write, read)


def _enum(members: Sequence[Any]) -> Wire:
    written = {member: _write_long(n) for n, member in enumerate(members)}
    numbered = dict(enumerate(members))
    return Wire(written.__getitem__, lambda take: numbered[_read_long(take)])


@_remembered
def _write_long(value: int) -> bytes:
    """The sign goes in the lowest bit. Then seven bits to a byte, lowest first."""
    if type(value) is not int:
        raise _misfit(value, "long")
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit in an Avro long")
    bits, out = (value << 1) ^ (value >> 63), bytearray()
    while bits > 0x7F:
        out.append(bits & 0x7F | 0x80)
        bits >>= 7
    out.append(bits)
    return bytes(out)


def _read_long(take: Take) -> int:
    first = take(1)
    if (short := _SHORT_LONGS.get(first)) is not None:
        return short
    bits = first[0] & 0x7F
    for shift in range(7, 64, 7):
        byte = take(1)[0]
        bits |= (byte & 0x7F) << shift
        if byte <= 0x7F and bits < 2**64:
            return (bits >> 1) ^ -(bits & 1)
    raise OverflowError("a long has over 64 bits")


def _write_bytes(value: bytes) -> bytes:
    if type(value) is not bytes:
        raise _misfit(value, "bytes")
    return _write_long(len(value)) + value


def _read_bytes(take: Take) -> bytes:
    size = _read_long(take)
    if len(value := take(size)) != size:
        raise EOFError
    return value


@_remembered
def _write_string(value: str) -> bytes:
    if type(value) is not str:
        raise _misfit(value, "string")
    return _write_bytes(value.encode())


def _read_string(take: Take) -> str:
    value = _read_bytes(take)
    return _shared_text(value) if len(value) <= LONGEST_SHARED_TEXT else value.decode()


@_remembered
def _write_boolean(value: bool) -> bytes:
    if type(value) is not bool:
        raise _misfit(value, "boolean")
    return b"\1" if value else b"\0"


def _write_double(value: float) -> bytes:
    if type(value) not in (float, int):
        raise _misfit(value, "double")
    return _DOUBLE.pack(value)


def _misfit(value: object, expected: str) -> TypeError:
    return TypeError(f"{value!r} is not an Avro {expected}")


_PRIMITIVES: dict[type[types.Type], Wire] = {
    types.BoolType: Wire(_write_boolean, lambda take: (False, True)[take(1)[0]]),
    types.IntType: Wire(_write_long, _read_long),
    types.FloatType: Wire(_write_double, lambda take: _DOUBLE.unpack(take(_DOUBLE.size))[0]),
    types.StrType: Wire(_write_string, _read_string),
    types.BytesType: Wire(_write_bytes, _read_bytes),
}
