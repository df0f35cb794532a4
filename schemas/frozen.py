"""The base of every type that is sent or stored."""

import re

import msgspec


class Frozen(msgspec.Struct, frozen=True, gc=False):
    """An immutable record. It holds no cycles, so the garbage collector may skip it."""


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Tagged(Frozen, frozen=True, tag_field="type", tag=snake_case):
    """One branch of a union. JSON names its class in a field, as in `"type": "add_host"`."""
