"""Prints single lines: results on standard output, and notes on standard error."""

import sys
from collections.abc import Iterable

from tenure.schemas.wording import printable


def print_line(text: str) -> None:
    """It is flushed, so that it appears before any note that follows."""
    print(printable(text), flush=True)


def print_json(value: object) -> None:
    import msgspec  # `main` imports this module before it pauses the garbage collector.

    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def note(text: str) -> None:
    """Tell the person something on standard error, where a script does not read it."""
    if sys.stderr is not None:
        sys.stderr.write(f"{printable(text)}\n")


def print_notes(notes: Iterable[str]) -> None:
    for text in notes:
        note(f"note: {text}")


def as_sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


def spreadsheet_safe(cell: str) -> str:
    """Quote a CSV cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
