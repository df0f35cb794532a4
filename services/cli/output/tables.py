"""Prints results: as JSON for programs, and as tables for people.

On a terminal the last column wraps. In a pipe each row is one line, and nothing is cut.
"""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from operator import add
from unicodedata import combining, east_asian_width

from tenure.schemas.wording import printable

GAP = "  "
WIDEST_CELL = 24  # on a terminal, in every column but the last
NARROWEST_CELL = 10
NARROWEST_TEXT = 28  # with less room than this, the last column goes under its row
UNDER_ITS_ROW = "    "


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with `>` sets its column to the right. `None` shows as a dash."""
    right = [heading.startswith(">") for heading in headings]
    _print([[heading.lstrip(">") for heading in headings], *rows], right)


def print_fields(*fields: tuple[str, object]) -> None:
    """A name and its value on each line. Those with no value are left out."""
    given = [(name, value) for name, value in fields if value not in (None, "")]
    _print(given, (False, False))


def terminal_columns() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _print(rows: Sequence[Sequence[object]], right: Sequence[bool]) -> None:
    """It works a column at a time, as a listing may have a hundred thousand rows."""
    if not rows:
        return
    *first, last = map(_texts, zip(*rows, strict=True))
    if (room := terminal_columns()) is not None:
        widest = _widest_that_fits([max(_widths(column)) for column in first], room)
        first = [[_cut(cell, widest) for cell in column] for column in first]
    aligned = list(map(_aligned, first, right))
    starts = map(GAP.join, zip(*aligned, [""] * len(rows), strict=True))
    ends = _aligned(last, True) if right[-1] else last
    if room is None:
        lines: Iterable[str] = map(add, starts, ends)
    else:
        lines = chain.from_iterable(map(_wrapped, starts, map(str.rstrip, ends), repeat(room)))
    print("\n".join(map(str.rstrip, lines)))


def _texts(column: Sequence[object]) -> list[str]:
    texts = ["-" if cell is None else str(cell) for cell in column]
    return texts if "".join(texts).isprintable() else list(map(printable, texts))


def _widths(column: list[str]) -> list[int]:
    return list(map(len if "".join(column).isascii() else _width, column))


def _aligned(column: list[str], right: bool) -> list[str]:
    widths = _widths(column)
    widest = max(widths)
    padding = [" " * (widest - width) for width in widths]
    return list(map(add, padding, column) if right else map(add, column, padding))


def _widest_that_fits(widths: list[int], columns: int) -> int:
    for widest in range(WIDEST_CELL, NARROWEST_CELL, -1):
        if sum(min(width, widest) + len(GAP) for width in widths) <= columns:
            return widest
    return NARROWEST_CELL


def _wrapped(start: str, text: str, columns: int) -> Iterator[str]:
    taken = _width(start)
    if taken + _width(text) <= columns:
        yield start + text
    elif columns - taken >= NARROWEST_TEXT:
        for number, line in enumerate(_lines(text, columns - taken)):
            yield (" " * taken if number else start) + line
    else:
        yield start
        room = max(NARROWEST_TEXT, columns - len(UNDER_ITS_ROW))
        yield from (UNDER_ITS_ROW + line for line in _lines(text, room))


def _lines(text: str, room: int) -> list[str]:
    return textwrap.wrap(text, room, break_on_hyphens=False)  # Hosts' names have hyphens.


def _cut(cell: str, width: int) -> str:
    """Names in a sweep differ at their ends, so it is the middle that goes."""
    keep = (width - 2) // 2
    return cell if len(cell) <= width else f"{cell[:keep]}..{cell[-keep:]}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else not combining(c) for c in text)
