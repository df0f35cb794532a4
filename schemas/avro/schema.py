"""Derives from a frozen type its Avro schema, so that nothing about a field is written twice."""

import inspect
from typing import Any

import msgspec
from msgspec import inspect as types

NAMESPACE = "tenure"
_PRIMITIVES: dict[type[types.Type], str] = {
    types.NoneType: "null",
    types.BoolType: "boolean",
    types.IntType: "long",
    types.FloatType: "double",
    types.StrType: "string",
    types.BytesType: "bytes",
}


def schema_of(python_type: Any) -> Any:
    return _schema(types.type_info(python_type), set())


def full_name(cls: type) -> str:
    return f"{NAMESPACE}.{cls.__name__}"


def _schema(info: types.Type, defined: set[type]) -> Any:
    if isinstance(info, types.UnionType):
        null_first = sorted(info.types, key=lambda branch: not isinstance(branch, types.NoneType))
        return [_schema(branch, defined) for branch in null_first]
    if isinstance(info, types.VarTupleType):
        return {"type": "array", "items": _schema(info.item_type, defined)}
    if not isinstance(info, types.StructType | types.EnumType):
        return _PRIMITIVES[type(info)]
    if info.cls in defined:  # Avro defines a named type once, and refers to it afterwards.
        return full_name(info.cls)
    defined.add(info.cls)
    return _record(info, defined) if isinstance(info, types.StructType) else _enum(info)


def _enum(info: types.EnumType) -> dict[str, Any]:
    symbols = [member.value for member in info.cls]
    return {"type": "enum", "name": full_name(info.cls), "symbols": symbols}


def _record(info: types.StructType, defined: set[type]) -> dict[str, Any]:
    return {
        "type": "record",
        "name": full_name(info.cls),
        "doc": " ".join(inspect.cleandoc(info.cls.__doc__ or "").split()),
        "fields": [_field(field, defined) for field in info.fields],
    }


def _field(field: types.Field, defined: set[type]) -> dict[str, Any]:
    schema = {"name": field.name, "type": _schema(field.type, defined)}
    if field.default is not msgspec.NODEFAULT:
        schema["default"] = msgspec.json.decode(msgspec.json.encode(field.default))
    return schema
