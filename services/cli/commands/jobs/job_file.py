"""A job file: a job's flags and its command, written down in TOML."""

from argparse import ArgumentTypeError
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.system.toml_files import read_toml
from tenure.services.cli.commands.jobs.job_flags import FLAGS, Flag

# A key is a flag's name, or its keyword in Python.
_BY_KEY = {key.replace("_", "-"): flag for flag in FLAGS for key in (flag.name, flag.keyword)}
KEYS = (*_BY_KEY, "command", "environment")


def read_job_file(path: Path) -> dict[str, Any]:
    """As keywords of `prepare`. Its `environment` holds only what the file adds."""
    table = read_toml(path, 'Write lines such as gpus = 8 and time-limit = "2h".', _as_typed)
    given: dict[str, Any] = {}
    for key, value in table.items():
        try:
            keyword, value = _entry(key.replace("_", "-"), value)
            if keyword in given:
                raise ArgumentTypeError("it is given twice. Keep one.")
        except ArgumentTypeError as error:
            raise BadInput(f"{path}, `{key}`: {error}") from error
        given[keyword] = value
    return given


def _as_typed(number: str) -> str:
    """As a float, version 3.10 would reach the job as 3.1."""
    return number.replace("_", "")


def _entry(key: str, value: object) -> tuple[str, object]:
    if key == "command":
        return key, _command(value)
    if key == "environment":
        return key, _environment(value)
    if key not in _BY_KEY:
        close = get_close_matches(key, KEYS, n=1)
        remedy = f"Did you mean `{close[0]}`?" if close else "See `tenure submit --help`."
        raise ArgumentTypeError(f"a job has no such flag. {remedy}")
    return _BY_KEY[key].keyword, _value(_BY_KEY[key], key, value)


def _value(flag: Flag, key: str, value: object) -> object:
    if flag.read is None:
        if not isinstance(value, bool):
            raise ArgumentTypeError(f"{value!r} is not true or false. Write one, with no quotes.")
        return value != key.startswith("no-")
    if not isinstance(value, list):
        return flag.read(_text(value))
    if flag.lists:
        lists: list[Any] = [flag.read(_text(each)) for each in value]
        return [entry for each in lists for entry in each]
    if flag.name == "array":
        return flag.read(",".join(map(_text, value)))
    raise ArgumentTypeError("it takes one value, not a list.")


def _command(value: object) -> list[str]:
    if isinstance(value, list):
        return [_text(word) for word in value]
    if not isinstance(value, str):
        raise ArgumentTypeError('write a list of words, such as ["python", "train.py"].')
    return ["sh", "-c", value] if value.strip() else []


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ArgumentTypeError('this is a table. Write [environment], then NAME = "value".')
    for name in value:  # A line that is added at the file's end falls into this table.
        if name.replace("_", "-") in (*_BY_KEY, "command"):
            raise ArgumentTypeError(f"`{name}` would be a variable. Move it above [environment].")
    return {name: _text(each) for name, each in value.items()}


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ArgumentTypeError(f"{str(value)[:64]} is not text or a number. Put it in quotes.")
    return str(value)
