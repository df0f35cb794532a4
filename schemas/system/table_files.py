"""Reads a delimited table, however a spreadsheet, a script or `sacct` saved it.

The delimiter, title lines, blank rows, repeated headers, and the spelling and order of columns
make no difference. A cell that could be read in two ways is refused with its line.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.wording import did_you_mean

logger = logging.getLogger(__name__)

SPREADSHEET_DELIMITERS = (",", ";", "\t")
MAX_TITLE_LINES = 100

_WORD = re.compile(r"[^\W_]+")
_PUNCTUATION = re.compile(r'[^\w\s"]+|[\t\x1c-\x1f]')
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?")
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class NoHeader(BadInput):
    """None of the file's first lines names the columns."""


class TableFile:
    """One pass over a table. Iterating gives each row's `required` cells, then its `optional` ones.

    `aliases` maps other names to those of columns. A table that `is_dump` is the output of another
    program: it may have any delimiter, no quoting and invalid bytes. Its caller takes `raw_rows`,
    and makes what it can of each.
    """

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        optional: Sequence[str] = (),
        aliases: Mapping[str, str] | None = None,
        *,
        is_dump: bool = False,
    ) -> None:
        self.path = path
        self.line = 0  # where the current row starts
        self._required, self._columns, self._is_dump = required, (*required, *optional), is_dump
        names = {**(aliases or {}), **{column: column for column in self._columns}}
        self._column_by_key = {name.replace("_", ""): column for name, column in names.items()}
        self._lines = read_lines(path, lenient=is_dump)
        self.header, self.delimiter, self._is_quoted = self._find_header()
        self.header_line = self.line
        self._has_decimal_commas = False
        self._ambiguous: dict[str, BadInput] = {}  # by mark: the first number like 1,500 or 1.500

    def __iter__(self) -> Iterator[list[str]]:
        self._check_header()
        header = self.header
        # An absent column is read from an empty cell that is added past the end.
        indices = [header.index(name) if name in header else len(header) for name in self._columns]
        for cells in self.raw_rows():
            if len(cells) > len(header):
                raise self.fault(
                    f"the row has {len(cells)} cells and the header {len(header)}. "
                    f"Put quotes around any cell that holds {self.delimiter!r}."
                )
            cells += [""] * (len(header) + 1 - len(cells))
            yield [cells[index] for index in indices]
        # Only the whole file shows whether its decimal mark is the comma.
        if fault := self._ambiguous.get("." if self._has_decimal_commas else ","):
            raise fault

    def raw_rows(self) -> Iterator[list[str]]:
        """All cells of each row, without blank rows and the headers of concatenated files."""
        for cells in self._split_rows():
            # With no quoting, a few empty cells may be the end of a row that has a line break.
            may_end_a_row = not self._is_quoted and 1 < len(cells) < len(self.header)
            if ("".join(cells).strip() or may_end_a_row) and not self._repeats_header(cells):
                yield cells

    def fault(self, message: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {message}")

    def text(self, column: str, cell: str) -> str:
        if text := cell.strip():
            return text
        raise self.fault(f"{column} is empty. Fill it in, or remove the row.")

    def number(self, column: str, cell: str, least: float, most: float, unit: str = "") -> float:
        text = self.text(column, cell)
        try:
            number = float(text if text.isdecimal() else self._with_decimal_point(column, text))
        except ValueError:
            raise self.fault(
                f"{column} is {text[:40]!r}. Write a plain number{unit and ' of '}{unit}, "
                "such as 1500 or 0.5, with no unit and no mark for thousands."
            ) from None
        if not least <= number <= most:
            allowed = f"{least:,.0f} to {most:,.0f} {unit}".strip()
            raise self.fault(f"{column} is {text[:40]}. Use {allowed}.")
        return number

    def whole_number(self, column: str, cell: str, least: int, most: int, unit: str = "") -> int:
        if (number := self.number(column, cell, least, most, unit)) % 1:
            raise self.fault(f"{column} is {number:g}. Use a whole number.")
        return int(number)

    def _with_decimal_point(self, column: str, text: str) -> str:
        if _LIKE_THOUSANDS.fullmatch(text):
            mark = text[-4]
            if mark not in self._ambiguous:
                self._ambiguous[mark] = self.fault(
                    f"{column} is {text}, where {mark!r} may mark thousands or a fraction. Write "
                    "all numbers with a decimal point and no mark for thousands: 1500 or 1.5."
                )
        elif _DECIMAL_COMMA.fullmatch(text):
            self._has_decimal_commas = True
        return text.replace(",", ".")

    def _find_header(self) -> tuple[list[str], str, bool]:
        """The header's columns, its delimiter, and whether cells may be in quotes.

        The header is the first line that names two columns, and half of the required ones.
        """
        for line in islice(self._lines, MAX_TITLE_LINES):
            self.line += 1
            for delimiter in self._delimiters_to_try(line):
                is_quoted = delimiter in SPREADSHEET_DELIMITERS or (
                    len(delimiter) == 1 and ('"' in line or not self._is_dump)
                )
                cells = _split_quoted(line, delimiter) if is_quoted else line.split(delimiter)
                header = list(map(self._column_named, cells))
                known = set(header) & set(self._columns)
                if len(known) >= 2 and 2 * len(known & set(self._required)) >= len(self._required):
                    # Unless the header is spaced too, a cell's leading space is part of its text.
                    self._skips_spaces = self._is_dump or f"{delimiter} " in line
                    return header, delimiter, is_quoted
        raise NoHeader(
            f"{self.path}, line 1: there is no header that names the columns. "
            f"Start the file with the line {','.join(self._required)}"
        )

    def _delimiters_to_try(self, line: str) -> Sequence[str]:
        if self._is_dump:  # `sacct --delimiter` takes any text.
            return [mark for mark, _ in Counter(_PUNCTUATION.findall(line)).most_common(3)]
        return (*SPREADSHEET_DELIMITERS, "|")

    def _column_named(self, cell: str) -> str:
        """`Min Runtime` and `MinRuntime` both name `min_runtime`."""
        words = _WORD.findall(cell.lower())
        return self._column_by_key.get("".join(words)) or "_".join(words)

    def _check_header(self) -> None:
        if missing := [column for column in self._required if column not in self.header]:
            needed = ",".join(self._required)
            raise self.fault(f"the header lacks {', '.join(missing)}. It needs {needed}.")
        if repeated := [column for column in self._columns if self.header.count(column) > 1]:
            raise self.fault(f"the header has {repeated[0]} twice. Remove or rename one.")
        # Extra columns are allowed, so a misspelled optional one would be dropped unnoticed.
        absent = [column for column in self._columns if column not in self.header]
        for name in self.header:
            if name not in self._columns and (hint := did_you_mean(name, absent).strip()):
                logger.warning("warning: %s: the column %r is not read. %s", self.path, name, hint)

    def _repeats_header(self, cells: list[str]) -> bool:
        if self._column_named(cells[0]) not in self.header:
            return False
        names = list(map(self._column_named, cells))
        shared = set(names) & set(self.header)
        if names != self.header and len(shared) >= max(3, len(self._required)):
            raise self.fault(
                f"this header differs from that on line {self.header_line}. "
                "Join only files that have the same columns in the same order."
            )
        return names == self.header

    def _split_rows(self) -> Iterator[list[str]]:
        if not self._is_quoted:
            for line in self._lines:
                self.line += 1
                yield line.rstrip("\r\n").split(self.delimiter)
            return
        reader = csv.reader(
            self._lines,
            delimiter=self.delimiter,
            skipinitialspace=self._skips_spaces,
            strict=not self._is_dump,
        )
        self.line += 1
        try:
            for cells in reader:
                yield cells
                self.line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.fault(
                f"the row cannot be read ({error}). "
                'Close every quote, and write a quote inside quotes as "".'
            ) from None


def _split_quoted(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
