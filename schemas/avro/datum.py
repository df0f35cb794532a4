"""Converts between frozen types and the dictionaries that fastavro writes and reads.

The two differ only in unions. fastavro names a union's branch by a pair, `(name, fields)`, and
msgspec by the field `type`.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from msgspec import Struct
from msgspec import inspect as types
from msgspec.structs import asdict

from tenure.schemas.avro.schema import NAMESPACE, full_name
from tenure.schemas.decisions import Explained
from tenure.schemas.frozen import snake_case

Fields = dict[str, Any]

LONGEST_SHARED_TEXT = 256


def to_datum(value: Any, is_branch: bool) -> Any:
    """`is_branch` says whether the value, or each of its items, is a branch of a union."""
    if type(value) is tuple:
        return [to_datum(item, is_branch) for item in value]
    if not isinstance(value, Struct):
        return value
    fields = asdict(value)
    for name, holds_branches in _record_fields(type(value)):
        fields[name] = to_datum(fields[name], holds_branches)
    if isinstance(value, Explained):
        fields["reason"] = value.reason
    return (full_name(type(value)), fields) if is_branch else fields


def from_datum(datum: Any, migrate: Callable[[Fields], Fields] | None = None) -> Any:
    """Gives what `msgspec.convert` takes. `migrate` is applied to each record of a union."""
    kind = type(datum)
    if kind is str:
        return _shared(datum) if len(datum) <= LONGEST_SHARED_TEXT else datum
    if kind is dict:
        return {name: each and from_datum(each, migrate) for name, each in datum.items()}
    if kind is list:
        return [from_datum(item, migrate) for item in datum]
    if kind is tuple:
        fields = from_datum(datum[1], migrate) | {"type": _tag_of(datum[0])}
        return migrate(fields) if migrate else fields
    return datum


@cache
def _record_fields(cls: type[Struct]) -> list[tuple[str, bool]]:
    """The fields that can hold records, each with whether those are branches of a union."""
    info, found = types.type_info(cls), []
    assert isinstance(info, types.StructType)
    for field in info.fields:
        inner = field.type.item_type if isinstance(field.type, types.VarTupleType) else field.type
        branches = inner.types if isinstance(inner, types.UnionType) else (inner,)
        if any(isinstance(branch, types.StructType | types.VarTupleType) for branch in branches):
            found.append((field.name, len(branches) > 1))
    return found


@cache
def _tag_of(name: str) -> str:
    return snake_case(name.removeprefix(f"{NAMESPACE}."))


@lru_cache(4096)
def _shared(text: str) -> str:
    """The first equal string. A long queue then holds each user, budget and folder only once."""
    return text
