"""Checks and converts the values in a TOML table.

For error messages, `what` names a value ("gpus in [[hosts]] number 2") and `where` a table ("in
[policy]").
"""

from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from types import UnionType
from typing import Any, get_args, get_origin

from msgspec.structs import fields

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import parse_duration, parse_size
from tenure.schemas.wording import did_you_mean

LARGEST_SETTING = 10**9
LARGEST_NUMBER = 1e300  # A sum of such weights is still finite.
SIZE_SUFFIX = "_mib"  # The field `max_workspace_mib` is written `max_workspace = "256M"`.
DURATION_FIELDS = frozenset(
    {
        *("window", "max_min_runtime", "default_min_runtime", "grace", "host_lost_after"),
        *("interval", "check_timeout", "repair_timeout", "relapse_window", "idle_after"),
        *("period", "spending_period", "join_timeout", "retry_after", "script_timeout"),
        *("check_every", "outage_grace"),
        *("keep_output", "keep_files", "dump_time", "keep_images"),
        *("idle_check_timeout", "idle_check_interval"),
    }
)

TomlTable = dict[str, Any]


def types_of(kind: type[Frozen], *, but: Collection[str] = ()) -> dict[str, object]:
    return {field.name: field.type for field in fields(kind) if field.name not in but}


def settings(
    table: TomlTable, types: Mapping[str, object], where: str, *, beside: Collection[str] = ()
) -> TomlTable:
    """Convert each key of `types` that the table has to its type, and refuse unknown keys.

    The keys in `beside` are allowed too, but are left for the caller to read.
    """
    names = {name.removesuffix(SIZE_SUFFIX): name for name in types}
    check_keys(table, [*names, *beside], where)
    given = ((key, names[key]) for key in table if key in names)
    return {name: _setting(table[key], name, types[name], f"{key} {where}") for key, name in given}


def _setting(value: object, key: str, kind: object, what: str) -> object:
    if isinstance(kind, UnionType):  # TOML has no null, so only the other type is possible.
        kind = get_args(kind)[0]
    if key in DURATION_FIELDS:
        return quantity(value, parse_duration, what)
    if key.endswith(SIZE_SUFFIX):
        return quantity(value, parse_size, what) if describe(value) != "0" else 0
    if get_origin(kind) is tuple:
        return tuple(_setting(each, key, get_args(kind)[0], what) for each in array(value, what))
    if isinstance(kind, type) and issubclass(kind, StrEnum):
        return kind(choice(value, list(kind), what))
    if kind is int:
        return integer(value, 0, LARGEST_SETTING, what)
    if kind is float:
        return number(value, f"{what} is")
    return boolean(value, what) if kind is bool else text(value, what)


def table_at(parent: TomlTable, key: str, heading: str = "") -> TomlTable:
    table = parent.get(key, {})
    if not isinstance(table, dict):
        raise BadInput(
            f"{key} is not a table. Write [{heading or key}] on a line, and its keys below."
        )
    return table


def tables_at(parent: TomlTable, key: str, remedy: str) -> list[TomlTable]:
    tables = parent.get(key, [])
    if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
        raise BadInput(f"{key} is not a list of tables. {remedy}")
    return tables


def check_keys(table: TomlTable, known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            guess = did_you_mean(key, known)
            raise BadInput(f"{key!r} is not a key {where}. {guess}The keys are {', '.join(known)}.")


def require(table: TomlTable, where: str, **examples: str) -> None:
    """Refuse a table that lacks one of these keys. The message shows the example for it."""
    for key, example in examples.items():
        if key not in table:
            raise BadInput(f"{key} is missing {where}. Add it, as in {key} = {example}.")


def integer(value: object, least: int, most: int, what: str) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not least <= value <= most:
        bare = ", with no quotes" if isinstance(value, str) else ""
        raise BadInput(
            f"{what} is {describe(value)}. Use a whole number from {least} to {most:,}{bare}."
        )
    return value


def number(value: Any, subject: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= LARGEST_NUMBER:
        raise BadInput(f"{subject} {describe(value)}. Use a plain number, such as 50.")
    return float(value)


def boolean(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"{what} is {describe(value)}. Use true or false, with no quotes.")
    return value


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise BadInput(f"{what} holds {describe(value)}. Use text in quotes.")
    return value


def choice(value: object, choices: Collection[str], what: str) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        quoted = ", ".join(f'"{each}"' for each in choices)
        raise BadInput(f"{what} is {describe(value)}. Use one of {quoted}.")
    return value.lower()


def array(value: object, what: str) -> list[object]:
    if not isinstance(value, list):
        raise BadInput(f"{what} is {describe(value)}. Put it in a list, between [ and ].")
    return value


def quantity(value: object, parse: Callable[[str], int], what: str) -> int:
    """A duration or a size."""
    try:
        return parse(value if isinstance(value, str) else describe(value))
    except BadInput as error:
        raise BadInput(f"{what}: {error}") from None


def describe(value: object) -> str:
    """A value as an error message shows it."""
    if isinstance(value, str):
        return f"the text {value[:40]!r}"
    return str(value).lower() if isinstance(value, bool) else str(value)[:40]
