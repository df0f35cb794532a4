"""Derives the Avro schema of a frozen type, so that each field is declared only once."""

import inspect
from typing import Any

import msgspec
from msgspec import inspect as types

from tenure.schemas.causes import Text
from tenure.schemas.decisions import Explained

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
        branches = sorted(info.types, key=_is_default_branch, reverse=True)
        return [_schema(branch, defined) for branch in branches]
    if isinstance(info, types.VarTupleType):
        return {"type": "array", "items": _schema(info.item_type, defined)}
    if not isinstance(info, types.StructType | types.EnumType):
        return _PRIMITIVES[type(info)]
    if info.cls in defined:  # Avro defines a named type once, and refers to it afterwards.
        return full_name(info.cls)
    defined.add(info.cls)
    return _record(info, defined) if isinstance(info, types.StructType) else _enum(info)


def _is_default_branch(branch: types.Type) -> bool:
    """Avro takes a union's default from its first branch."""
    return isinstance(branch, types.NoneType) or getattr(branch, "cls", None) is Text


def _enum(info: types.EnumType) -> dict[str, Any]:
    symbols = [member.value for member in info.cls]
    return {"type": "enum", "name": full_name(info.cls), "symbols": symbols}


def _record(info: types.StructType, defined: set[type]) -> dict[str, Any]:
    fields = [_field(field, defined) for field in info.fields]
    if issubclass(info.cls, Explained):
        fields.append({"name": "reason", "type": "string"})
        # With a default, other programs can read the records of 0.1.0 by today's schema.
        next(field for field in fields if field["name"] == "why")["default"] = {"text": ""}
    return {
        "type": "record",
        "name": full_name(info.cls),
        "doc": " ".join(inspect.cleandoc(info.cls.__doc__ or "").split()),
        "fields": fields,
    }


def _field(field: types.Field, defined: set[type]) -> dict[str, Any]:
    schema = {"name": field.name, "type": _schema(field.type, defined)}
    if field.default is not msgspec.NODEFAULT:
        schema["default"] = msgspec.json.decode(msgspec.json.encode(field.default))
    return schema
