"""Reads a table of text and numbers, however a spreadsheet or a script saved it.

Delimiters, titles, blank rows and the spelling and order of columns change nothing. A cell
whose meaning is in doubt is refused with its line.
"""

import csv
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.wording import did_you_mean

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 100

_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?")
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class TableFile:
    """Iterating gives each row's cells in the order of `required`, then `optional`."""

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        optional: Sequence[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self._aliases = path, aliases or {}
        self.line = 0  # where the row in hand starts
        self._required, self._columns = required, (*required, *optional)
        self._decimal_commas = False
        self._doubts: dict[str, BadInput] = {}  # the first number like 1,500 and like 1.500

    def __iter__(self) -> Iterator[list[str]]:
        lines = read_lines(self.path)
        delimiter, header = self._find_header(lines)
        places = self._places(header)
        self._warn_of_misspellings(header)
        for cells in self._rows(lines, delimiter):
            if len(cells) > len(header):
                raise self.fault(
                    f"the row has {len(cells)} cells and the header {len(header)}. "
                    f"Put quotes around any cell that holds {delimiter!r}."
                )
            cells += [""] * (len(header) + 1 - len(cells))
            yield [cells[place] for place in places]
        # The other numbers of the file tell whether its decimal mark is the comma.
        if doubt := self._doubts.get("." if self._decimal_commas else ","):
            raise doubt

    def fault(self, message: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {message}")

    def text(self, column: str, cell: str) -> str:
        if text := cell.strip():
            return text
        raise self.fault(f"{column} is empty. Fill it in, or remove the row.")

    def number(self, column: str, cell: str, least: float, most: float, unit: str) -> float:
        text = self.text(column, cell)
        try:
            number = float(text if text.isdecimal() else self._with_point(column, text))
        except ValueError:
            raise self.fault(
                f"{column} is {text[:40]!r}. Write a plain number of {unit}, "
                "such as 1500 or 0.5, with no unit and no mark for thousands."
            ) from None
        if not least <= number <= most:
            raise self.fault(f"{column} is {text[:40]}. Use {least:,.0f} to {most:,.0f} {unit}.")
        return number

    def whole_number(self, column: str, cell: str, least: int, most: int, unit: str) -> int:
        if (number := self.number(column, cell, least, most, unit)) % 1:
            raise self.fault(f"{column} is {number:g}. Use a whole number.")
        return int(number)

    def _with_point(self, column: str, text: str) -> str:
        if _LIKE_THOUSANDS.fullmatch(text):
            mark = text[-4]
            if mark not in self._doubts:
                self._doubts[mark] = self.fault(
                    f"{column} is {text}, where {mark!r} may mark thousands or a fraction. Write "
                    "all numbers with a decimal point and no mark for thousands: 1500 or 1.5."
                )
        elif _DECIMAL_COMMA.fullmatch(text):
            self._decimal_commas = True
        return text.replace(",", ".")

    def _find_header(self, lines: Iterator[str]) -> tuple[str, list[str]]:
        """The first line that names half of the columns. Those above it are titles."""
        for line in islice(lines, MAX_TITLE_LINES):
            self.line += 1
            for delimiter in DELIMITERS:
                header = [self._aliases.get(name, name) for name in _names(line, delimiter)]
                if 2 * len(set(header) & set(self._required)) >= len(self._required):
                    return delimiter, header
        raise BadInput(
            f"{self.path}, line 1: there is no header. "
            f"Start the file with the line {','.join(self._required)}"
        )

    def _places(self, header: list[str]) -> list[int]:
        """Where each column is; for an absent one, just past the end."""
        if missing := [column for column in self._required if column not in header]:
            needed = ",".join(self._required)
            raise self.fault(f"the header lacks {', '.join(missing)}. It needs {needed}.")
        if repeated := [column for column in self._columns if header.count(column) > 1]:
            raise self.fault(f"the header has {repeated[0]} twice. Remove or rename one.")
        return [header.index(name) if name in header else len(header) for name in self._columns]

    def _warn_of_misspellings(self, header: list[str]) -> None:
        """Other columns are allowed, so nothing else would tell of an optional one that is lost."""
        absent = [column for column in self._columns if column not in header]
        for name in header:
            if name not in self._columns and (hint := did_you_mean(name, absent).strip()):
                logger.warning("warning: %s: the column %r is not read. %s", self.path, name, hint)

    def _rows(self, lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
        reader = csv.reader(lines, delimiter=delimiter, strict=True)
        first = self.line = self.line + 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield cells
                self.line = first + reader.line_num
        except csv.Error as error:
            raise self.fault(
                f"the row cannot be read ({error}). "
                'Close every quote, and write a quote inside quotes as "".'
            ) from None


def _names(line: str, delimiter: str) -> list[str]:
    """A header's cells, with `Min Runtime` as `min_runtime`."""
    return ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in _cells(line, delimiter)]


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        return []
