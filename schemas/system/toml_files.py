"""Reads a TOML file that a person wrote, within limits, and explains its syntax errors."""

import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import read_text

# tomllib's memory grows with the square of a key's parts, and by a kilobyte for each table.
MAX_KEY_PARTS = 32
MAX_TABLES = 200_000

_STRING_OR_COMMENT = re.compile(
    r"""
    \"{3} (?: [^"\\] | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^'] | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n] | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    """,
    re.VERBOSE | re.DOTALL,
)
_DEEP_KEY = re.compile(rf"(?:\.[^.,=\n]*+){{{MAX_KEY_PARTS}}}")


def read_toml(
    path: Path, remedy: str, parse_float: Callable[[str], object] = float
) -> dict[str, Any]:
    return parse_toml(read_text(path), path, remedy, parse_float)


def parse_toml(
    text: str, path: Path, remedy: str, parse_float: Callable[[str], object] = float
) -> dict[str, Any]:
    _check_size(text, path)
    try:
        document = tomllib.loads(text, parse_float=parse_float)
        repr(document)  # A hexadecimal integer may be too long for any message to show.
    except tomllib.TOMLDecodeError as error:
        advice = _stray_character(text, str(error)) or remedy
        raise BadInput(f"{path} is not valid TOML: {error}. {advice}") from None
    except ValueError:
        raise BadInput(f"{path} has a number with thousands of digits. Shorten it.") from None
    except RecursionError:
        raise BadInput(f"{path} is not valid TOML: it is nested too deeply. {remedy}") from None
    return document


def _check_size(text: str, path: Path) -> None:
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    if sum(map(bare.count, ".[{")) > MAX_TABLES:
        raise BadInput(
            f"{path} has over {MAX_TABLES:,} tables, lists and dots. "
            "Check that it is the right file."
        )
    if key := _DEEP_KEY.search(bare):
        line = bare.count("\n", 0, key.start()) + 1
        raise BadInput(
            f"{path}, line {line}: a key has over {MAX_KEY_PARTS} parts. "
            "Put quotes around a name or a value that holds dots."
        )


def _stray_character(text: str, message: str) -> str | None:
    """Name a pasted space or quote that only looks like the one that TOML needs."""
    if place := re.search(r"at line ([0-9]+), column ([0-9]+)\)$", message):
        line, column = int(place[1]), int(place[2])
        found = text.split("\n")[line - 1][column - 1 : column]
        if not (found.isascii() or found.isalnum()):
            name = unicodedata.name(found, ascii(found)).lower()
            return f"The character there is a {name}. Type that part again, in plain text."
    return None
