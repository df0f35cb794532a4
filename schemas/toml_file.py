"""Reads a TOML file that a person wrote, and names the character that they cannot see."""

import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.text_file import read_text


def read_toml(
    path: Path, remedy: str, parse_float: Callable[[str], object] = float
) -> dict[str, Any]:
    return parse_toml(read_text(path), path, remedy, parse_float)


def parse_toml(
    text: str, path: Path, remedy: str, parse_float: Callable[[str], object] = float
) -> dict[str, Any]:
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


def _stray_character(text: str, message: str) -> str | None:
    """A web page or a word processor leaves spaces and quotes that only look like TOML's."""
    if place := re.search(r"at line ([0-9]+), column ([0-9]+)\)$", message):
        line, column = int(place[1]), int(place[2])
        found = text.split("\n")[line - 1][column - 1 : column]
        if not (found.isascii() or found.isalnum()):
            name = unicodedata.name(found, ascii(found)).lower()
            return f"The character there is a {name}. Type that part again, in plain text."
    return None
