"""Prints results on standard output, and notes on standard error."""

import re
import sys
from collections.abc import Callable, Iterable
from typing import TypeVar

from tenure.schemas.wording import printable

Result = TypeVar("Result")


def print_line(text: str) -> None:
    """It is flushed, so that it appears before any note that follows."""
    print(printable(text), flush=True)


def print_json(value: object) -> None:
    import msgspec  # `main` imports this module before it pauses the garbage collector.

    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_result(
    result: Result, as_json: bool, print_text: Callable[[Result], None], if_empty: str = ""
) -> None:
    """Print JSON or text. In text, the note `if_empty` takes the place of an empty list."""
    if as_json:
        print_json(result)
    elif if_empty and not result:
        note(if_empty)
    else:
        print_text(result)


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
    """Put an apostrophe before what a spreadsheet would run as a formula in a CSV cell.

    In many countries a spreadsheet splits a line at each semicolon, so a cell can start there too.
    """
    return re.sub(r'(^|;)(?=[\s"]*[=+@-])', r"\1'", cell)
