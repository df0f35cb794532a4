"""Reads a job file: a job's flags, command, roles and extra environment, written down in TOML."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.options.declarations import FLAGS, ROLES
from tenure.schemas.options.kinds import ArrayIndices, ListOf, Switch, ValueKind, convert_named
from tenure.schemas.system.toml_files import read_toml

# A key is an option's flag or its keyword in Python, with dashes or underscores.
_BY_KEY = {key.replace("_", "-"): o for o in FLAGS.values() for key in (o.flag, o.name)}
KEYS = (*_BY_KEY, "command", "environment", "roles")


def read_job_file(path: Path) -> dict[str, Any]:
    """The file as keywords for the client. Its `environment` has only what the file adds."""
    table = read_toml(path, 'Write lines such as gpus = 8 and time-limit = "2h".', _float_as_typed)
    try:
        return _entries(table, _entry)
    except BadInput as error:
        raise BadInput(f"{path}, {error}") from error


def _entries(
    table: dict[str, Any], read: Callable[[str, object], tuple[str, object]]
) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, value in table.items():
        name, value = convert_named(key, partial(read, key.replace("_", "-")), value)
        if name in given:
            raise BadInput(f"`{key}`: it is given twice. Keep one.")
        given[name] = value
    return given


def _float_as_typed(number: str) -> str:
    """A float stays text, or else version 3.10 would reach the job as 3.1."""
    return number.replace("_", "")


def _entry(key: str, value: object) -> tuple[str, object]:
    if key == "command":
        return key, _command(value)
    if key == "environment":
        return key, _environment(value)
    if key == "env" and isinstance(value, dict):
        return key, _BY_KEY[key].kind.from_python(_environment(value, key))
    if key == "roles":
        return key, _roles(value)
    if key not in _BY_KEY:
        close = get_close_matches(key, KEYS, n=1)
        remedy = f"Did you mean `{close[0]}`?" if close else "See `tenure submit --help`."
        raise BadInput(f"a job has no such flag. {remedy}")
    return _BY_KEY[key].name, _value(_BY_KEY[key].kind, key, value)


def _roles(value: object) -> dict[str, dict[str, Any]]:
    if not (isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())):
        raise BadInput("each role is a table. Write [roles.NAME], then its command and flags.")
    read = partial(_entries, read=_entry_of_role)
    return {name: convert_named(name, read, table) for name, table in value.items()}


def _entry_of_role(key: str, value: object) -> tuple[str, object]:
    if key == "leader":
        return key, _value(Switch(), key, value)
    name, value = _entry(key, value)
    if name not in ("command", *ROLES.options):  # A line at the file's end falls into a role.
        raise BadInput("it is for the whole job, and not for one role. Move it above the roles.")
    return name, value


def _value(kind: ValueKind, key: str, value: object) -> object:
    if isinstance(kind, Switch):
        if not isinstance(value, bool):
            raise BadInput(f"{value!r} is not true or false. Write one, with no quotes.")
        return value != key.startswith("no-")
    if not isinstance(value, list):
        return kind.from_text(_text(value))
    if isinstance(kind, ListOf):
        return [item for each in value for item in kind.from_text(_text(each))]
    if isinstance(kind, ArrayIndices):
        return kind.from_text(",".join(map(_text, value)))
    raise BadInput("it takes one value, not a list.")


def _command(value: object) -> list[str]:
    if isinstance(value, list):
        return [_text(word) for word in value]
    if not isinstance(value, str):
        raise BadInput('write a list of words, such as ["python", "train.py"].')
    return ["sh", "-c", value] if value.strip() else []


def _environment(value: object, table: str = "environment") -> dict[str, str]:
    if not isinstance(value, dict):
        raise BadInput('this is a table. Write [environment], then NAME = "value".')
    for name in value:  # A line that is added at the file's end falls into this table.
        if name.replace("_", "-") in (*_BY_KEY, "command"):
            raise BadInput(f"`{name}` would be a variable. Move it above [{table}].")
    return {name: _text(each) for name, each in value.items()}


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadInput(f"{str(value)[:64]} is not text or a number. Put it in quotes.")
    return str(value)
