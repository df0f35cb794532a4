"""Prints tables.

On a terminal, long cells are shortened and the last column wraps. In a pipe, each row is one line
and nothing is cut.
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
# On a terminal, every column but the last is cut to a width between these.
MAX_CELL_WIDTH = 24
MIN_CELL_WIDTH = 10
# With less room than this, the last column is printed under its row, indented.
MIN_WRAP_WIDTH = 28
WRAP_INDENT = "    "


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with `>` aligns its column to the right. `None` shows as a dash."""
    right = [heading.startswith(">") for heading in headings]
    _print([[heading.lstrip(">") for heading in headings], *rows], right)


def print_fields(*fields: tuple[str, object]) -> None:
    """Print a name and its value on each line. Empty values are left out."""
    given = [(name, value) for name, value in fields if value not in (None, "")]
    _print(given, (False, False))


def terminal_columns() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _print(rows: Sequence[Sequence[object]], right: Sequence[bool]) -> None:
    """This works a column at a time, for speed: a listing may have a hundred thousand rows."""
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
    for widest in range(MAX_CELL_WIDTH, MIN_CELL_WIDTH, -1):
        if sum(min(width, widest) + len(GAP) for width in widths) <= columns:
            return widest
    return MIN_CELL_WIDTH


def _wrapped(start: str, text: str, columns: int) -> Iterator[str]:
    taken = _width(start)
    if taken + _width(text) <= columns:
        yield start + text
    elif columns - taken >= MIN_WRAP_WIDTH:
        for number, line in enumerate(_lines(text, columns - taken)):
            yield (" " * taken if number else start) + line
    else:
        yield start
        room = max(MIN_WRAP_WIDTH, columns - len(WRAP_INDENT))
        yield from (WRAP_INDENT + line for line in _lines(text, room))


def _lines(text: str, room: int) -> list[str]:
    return textwrap.wrap(text, room, break_on_hyphens=False)  # Do not split a host's name.


def _cut(cell: str, width: int) -> str:
    """Cut the middle, because the names in a sweep differ at their ends."""
    keep = (width - 2) // 2
    return cell if len(cell) <= width else f"{cell[:keep]}..{cell[-keep:]}"


def _width(text: str) -> int:
    """The terminal columns that it takes: two for a wide character, none for a combining one."""
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else not combining(c) for c in text)
