"""Prints results: as JSON for programs, and as tables for people.

On a terminal the last column wraps. In a pipe each row is one line, and nothing is cut.
"""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from unicodedata import combining, east_asian_width

import msgspec

from tenure.services.cli.terminal import plain

GAP = "  "
WIDEST_CELL = 24  # on a terminal, in every column but the last
NARROWEST_CELL = 10
NARROWEST_TEXT = 28  # with less room than this, the last column goes under its row
UNDER_ITS_ROW = "    "


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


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
    cells = [["-" if cell is None else plain(str(cell)) for cell in row] for row in rows]
    columns = terminal_columns()
    widths = _widths(cells)
    if columns is not None:
        widest = _widest_that_fits(widths[:-1], columns)
        cells = [[*(_cut(cell, widest) for cell in row[:-1]), row[-1]] for row in cells]
        widths = _widths(cells)
    lines: list[str] = []
    for row in cells:
        *first, last = map(_padded, row, widths, right)
        start = "".join(cell + GAP for cell in first)
        lines += _wrapped(start, last.rstrip(), columns)
    print("\n".join(line.rstrip() for line in lines))


def _widths(cells: list[list[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*cells, strict=True)]


def _widest_that_fits(widths: list[int], columns: int) -> int:
    for widest in range(WIDEST_CELL, NARROWEST_CELL, -1):
        if sum(min(width, widest) + len(GAP) for width in widths) <= columns:
            return widest
    return NARROWEST_CELL


def _wrapped(start: str, text: str, columns: int | None) -> Iterator[str]:
    taken = _width(start)
    if columns is None or taken + _width(text) <= columns:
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


def _padded(cell: str, width: int, right: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if right else cell + padding


def _cut(cell: str, width: int) -> str:
    """Names in a sweep differ at their ends, so it is the middle that goes."""
    keep = (width - 2) // 2
    return cell if len(cell) <= width else f"{cell[:keep]}..{cell[-keep:]}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else not combining(c) for c in text)
