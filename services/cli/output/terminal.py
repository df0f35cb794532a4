"""Makes other people's text safe for a terminal or a sheet, and writes notes on standard error."""

import sys

import msgspec

from tenure.schemas.wording import printable


def spreadsheet_safe(cell: str) -> str:
    """So that a spreadsheet takes it for text, and not for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def note(text: str) -> None:
    """Say something to the person, and keep it out of what a script reads."""
    if sys.stderr is not None:
        sys.stderr.write(f"{printable(text)}\n")


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
