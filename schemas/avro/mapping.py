"""Derives from a frozen type its Avro schema, and the conversions to and from fastavro's data.

The types are the one definition: nothing about a field is written twice.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as types

NAMESPACE = "tenure"
_PRIMITIVES: dict[type[types.Type], tuple[str, tuple[type, ...]]] = {
    types.NoneType: ("null", (type(None),)),
    types.BoolType: ("boolean", (bool,)),
    types.IntType: ("long", (int,)),
    types.FloatType: ("double", (float, int)),
    types.StrType: ("string", (str,)),
    types.BytesType: ("bytes", (bytes,)),
}


class Mapping(NamedTuple):
    schema: Any
    to_avro: Callable[[Any], Any]
    from_avro: Callable[[Any], Any]


def derive(python_type: Any) -> Mapping:
    return _derive(types.type_info(python_type), {})


def _derive(info: types.Type, named: dict[type, Mapping]) -> Mapping:
    if isinstance(info, types.UnionType):
        return _union(info, named)
    if isinstance(info, types.VarTupleType):
        return _array(_derive(info.item_type, named))
    if not isinstance(info, types.StructType | types.EnumType):
        return _primitive(*_PRIMITIVES[type(info)])
    if info.cls in named:  # Avro defines a named type once, and refers to it afterwards.
        return named[info.cls]._replace(schema=_full_name(info.cls))
    named[info.cls] = _record(info, named) if isinstance(info, types.StructType) else _enum(info)
    return named[info.cls]


def _full_name(cls: type) -> str:
    return f"{NAMESPACE}.{cls.__name__}"


def _primitive(name: str, accepted: tuple[type, ...]) -> Mapping:
    def checked(value: Any) -> Any:
        # fastavro would write 1.9 as 1, and None as False.
        if type(value) not in accepted:
            raise TypeError(f"{value!r} is not an Avro {name}")
        return value

    return Mapping(name, checked, lambda value: value)


def _array(item: Mapping) -> Mapping:
    return Mapping(
        {"type": "array", "items": item.schema},
        lambda values: list(map(item.to_avro, values)),
        lambda values: tuple(map(item.from_avro, values)),
    )


def _enum(info: types.EnumType) -> Mapping:
    symbols = [member.value for member in info.cls]
    schema = {"type": "enum", "name": _full_name(info.cls), "symbols": symbols}
    return Mapping(schema, lambda member: info.cls(member).value, info.cls)


def _record(info: types.StructType, named: dict[type, Mapping]) -> Mapping:
    cls, fields = info.cls, {field.name: _derive(field.type, named) for field in info.fields}
    schema = {
        "type": "record",
        "name": _full_name(cls),
        "doc": " ".join(inspect.cleandoc(cls.__doc__ or "").split()),
        "fields": [_field(field, fields[field.name]) for field in info.fields],
    }
    writers = [(name, field.to_avro) for name, field in fields.items()]
    readers = [(name, field.from_avro) for name, field in fields.items()]
    return Mapping(
        schema,
        lambda record: {name: write(getattr(record, name)) for name, write in writers},
        lambda data: cls(*[read(data[name]) for name, read in readers]),
    )


def _field(field: types.Field, mapping: Mapping) -> dict[str, Any]:
    schema = {"name": field.name, "type": mapping.schema}
    if field.default is not msgspec.NODEFAULT:
        schema["default"] = mapping.to_avro(field.default)
    return schema


def _union(info: types.UnionType, named: dict[type, Mapping]) -> Mapping:
    branches = [branch for branch in info.types if not isinstance(branch, types.NoneType)]
    if info.includes_none:
        (only,) = branches
        return _optional(_derive(only, named))
    by_name = {
        _full_name(branch.cls): _derive(branch, named)
        for branch in branches
        if isinstance(branch, types.StructType)
    }

    def to_avro(record: Any) -> tuple[str, Any]:
        # Unnamed, a record would take the first branch of its shape.
        name = _full_name(type(record))
        return name, by_name[name].to_avro(record)

    return Mapping(
        [branch.schema for branch in by_name.values()],
        to_avro,
        lambda data: by_name[data[0]].from_avro(data[1]),
    )


def _optional(inner: Mapping) -> Mapping:
    def from_avro(data: Any) -> Any:
        if data is None:
            return None
        return inner.from_avro(data[1] if isinstance(data, tuple) else data)

    return Mapping(
        ["null", inner.schema],
        lambda value: None if value is None else inner.to_avro(value),
        from_avro,
    )
