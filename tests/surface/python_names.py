"""The public modules: their names, each call's arguments and result, and each type's fields."""

import typing
from dis import get_instructions
from enum import Enum
from inspect import Parameter, getclosurevars, getmembers, iscoroutinefunction, signature
from types import NoneType, UnionType

import msgspec

import tenure
from tenure import decisions, types

MODULES = (tenure, decisions, types)
# A record's other methods are private.
RECORDS_METHODS = {types.JobSummary: "reference", types.Link: "at"}


def describe():
    for module in MODULES:
        for name in module.__all__:
            yield f"from {module.__name__} import {name}"
            yield from _members(name, getattr(module, name))


def calls_of(kind):
    return [(name, call) for name, call in getmembers(kind, callable) if _is_a_call(kind, name)]


def result_of(call):
    """A client's method gives what its dialogue ends with."""
    result = call.__annotations__.get("return")
    if isinstance(result, typing.TypeVar):
        dialogue = getclosurevars(call).nonlocals["call"]
        if hasattr(dialogue, "__wrapped__"):  # It has the annotations of `prepare`.
            dialogue = getclosurevars(dialogue).nonlocals["call"]
        return typing.get_args(dialogue.__annotations__["return"])[-1]
    return result


def _members(name, kind):
    if kind is decisions.Decision:
        yield from (f"{name} may be {each.__name__}" for each in typing.get_args(kind))
    elif issubclass(kind, Enum):
        yield from (f"{name}.{each.name} = {each.value!r}" for each in kind)
    elif issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            default = field.default is not msgspec.NODEFAULT and _default(field.default)
            yield f"{name}.{field.name}: {_spelled(field.type)}{default or ''}"
        if method := RECORDS_METHODS.get(kind):
            yield f"{name}.{method} is a {type(getattr(kind, method)).__name__}"
    else:
        if issubclass(kind, Exception):
            yield from (f"{name} is a kind of {base.__name__}" for base in kind.__mro__[1:-2])
        for method, call in calls_of(kind):
            yield from _call(f"{name}.{method}".removesuffix(".__init__"), call)
        yield from (f"{name}.{each} is an attribute" for each in _attributes(kind))


def _is_a_call(kind, name):
    protocols = ["init", "enter", "exit", "aenter", "aexit", "next", "anext"]
    is_public = not name.startswith("_") or name.strip("_") in protocols
    return is_public and hasattr(getattr(kind, name), "__code__")


def _attributes(kind):
    """Those that its constructor sets."""
    code = getattr(kind.__init__, "__code__", None)
    stores = (op for op in (get_instructions(code) if code else ()) if op.opname == "STORE_ATTR")
    return [op.argval for op in stores if not op.argval.startswith("_")]


def _call(name, call):
    parameters = [each for each in signature(call).parameters.values() if each.name != "self"]
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in _ANY_NUMBER]
    waiting = "await " if iscoroutinefunction(call) else ""
    yield f"{waiting}{name}({', '.join(needed)}) -> {_spelled(result_of(call))}"
    for place, each in enumerate(parameters if "__" not in name else (), 1):
        where = f", at place {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        default = "" if each.default is each.empty else _default(each.default)
        yield f"{name} takes {each.name}: {_spelled(each.annotation)}{default}{where}"


_ANY_NUMBER = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _default(value):
    """A record's own defaults are listed with its type, and a function's name is private."""
    if isinstance(value, msgspec.Struct) or callable(value):
        return " = ..."
    if isinstance(value, tuple) and any(isinstance(each, msgspec.Struct) for each in value):
        return " = ..."
    return f" = {value.value if isinstance(value, Enum) else value!r}"


def _spelled(annotation):
    """With no module's name, since a type may move."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation == decisions.Decision:
        return "Decision"
    if origin in (UnionType, typing.Union):
        return " | ".join(sorted(map(_spelled, inner), key=lambda name: (name == "None", name)))
    if origin is typing.Literal:
        return " | ".join(map(repr, inner))
    if origin:
        return f"{origin.__name__}[{', '.join(map(_spelled, inner))}]"
    if isinstance(annotation, list):
        return f"[{', '.join(map(_spelled, annotation))}]"
    if isinstance(annotation, typing.ForwardRef):
        return annotation.__forward_arg__
    if annotation in (..., NoneType):
        return "..." if annotation is ... else "None"
    return getattr(annotation, "__name__", None) or str(annotation)
