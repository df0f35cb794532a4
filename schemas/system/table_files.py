"""Reads a table's cells as text and numbers, however a spreadsheet or a script saved it.

A cell that could be read in two ways is refused with its line.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, tee
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system import table_numbers
from tenure.schemas.system.column_names import ColumnNames
from tenure.schemas.system.table_rows import TableRows, is_labelled_total
from tenure.schemas.wording import did_you_mean

logger = logging.getLogger(__name__)


class TableFile(TableRows):
    """Iterating gives each row's `required` cells, then its `optional` ones.

    `numbers` are the columns that hold numbers. A table that has some may have rows of totals.
    """

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        optional: Sequence[str] = (),
        aliases: Mapping[str, str] | None = None,
        *,
        numbers: Collection[str] = (),
        names: ColumnNames | None = None,
    ) -> None:
        super().__init__(path, required, optional, aliases, names)
        self._number_places = {n: place for n, place in self.places.items() if n in numbers}
        self._rows: Iterator[tuple[int, list[str]]] = ((self.line, row) for row in self.raw_rows())
        self._row: list[str] = []
        self._marks_shown: set[str] = set()
        self._has_whole: set[str] = set()  # the columns that have had a number of digits alone
        self._two_meanings: BadInput | None = None  # about the first number like 1,500 or 1.500

    def __iter__(self) -> Iterator[list[str]]:
        self._check_header()
        width = len(self.header)
        # An absent column is read from a cell that is added past the end.
        added = ["", *self.constants.values()]
        places = {name: width + 1 + index for index, name in enumerate(self.constants)}
        indices = [(self.places | places).get(name, width) for name in self._columns]
        while row := next(self._rows, None):
            self.line, self._row = row
            if len(self._row) > width:
                raise self.fault(
                    f"the row has {len(self._row)} cells and the header {width}. "
                    f"Put quotes around any cell that holds {self.delimiter!r}."
                )
            cells = self._row + [""] * (width - len(self._row)) + added
            picked = [cells[index] for index in indices]
            if self._is_total(picked):
                self.warn(f"line {self.line} is left out, as a row of totals.")
            else:
                yield picked
        if self._two_meanings and len(self._marks_shown) > 1:
            raise self._two_meanings
        if cut := self.find_cut(self._row):
            self.warn(cut)

    def warn(self, message: str) -> None:
        logger.warning("warning: %s: %s", self.path, message[0].lower() + message[1:])

    def text(self, column: str, cell: str) -> str:
        if text := cell.strip():
            return text
        raise self.fault(f"{column} is empty. Fill it in, or remove the row.")

    def number(self, column: str, cell: str, least: float, most: float, unit: str = "") -> float:
        text = self.text(column, cell)
        plain = text if column in self.constants else self._plain_number(column, text)
        try:
            number = float(plain)
        except ValueError:
            raise self.fault(
                f"{column} is {text[:40]!r}. Write a plain number{unit and ' of '}{unit}, "
                "such as 1500 or 0.5, with no unit."
            ) from None
        if not least <= number <= most:
            allowed = f"{least:,.0f} to {most:,.0f} {unit}".strip()
            raise self.fault(f"{column} is {text[:40]}. Use {allowed}.")
        return number

    def whole_number(self, column: str, cell: str, least: int, most: int, unit: str = "") -> int:
        if (number := self.number(column, cell, least, most, unit)) % 1:
            raise self.fault(f"{column} is {number:g}. Use a whole number.")
        return int(number)

    def _is_total(self, picked: list[str]) -> bool:
        is_whole = all(map(str.strip, picked[: len(self._required)]))
        return not is_whole and bool(self._number_places) and is_labelled_total(self._row)

    def _plain_number(self, column: str, text: str) -> str:
        if text.isdecimal():
            self._has_whole.add(column)
            return text
        if not table_numbers.has_two_meanings(text):
            self._marks_shown.update(table_numbers.decimal_mark_in(text) or "")
            return table_numbers.plain_number(text, ".")
        self._two_meanings = self._two_meanings or self._fault_of_two_meanings(column, text)
        if self._decimal_mark is None and text[-4] in self._may_group:
            raise self._fault_of_two_meanings(column, text)
        return table_numbers.plain_number(text, self._decimal_mark or ".")

    def _fault_of_two_meanings(self, column: str, text: str) -> BadInput:
        return self.fault(
            f"{column} is {text}, where {text[-4]!r} may mark thousands or a fraction. Write "
            "all numbers with a decimal point and no mark for thousands: 1500 or 1.5."
        )

    @property
    def _may_group(self) -> str:
        """Spreadsheets that mark thousands with a point put semicolons between cells."""
        return ",." if self.delimiter == ";" else ","

    @cached_property
    def _decimal_mark(self) -> str | None:
        """As the numbers so far show it, or else those ahead. The file may be a pipe."""
        if self._marks_shown:
            return min(self._marks_shown)
        line, (self._rows, ahead) = self.line, tee(self._rows)
        cells = (
            (column, row[place].strip())
            for row in chain([self._row], (row for _, row in ahead))
            for column, place in self._number_places.items()
            if place < len(row)
        )
        whole = ((column, "0") for column in self._has_whole)
        mark = table_numbers.decimal_mark_of(chain(whole, cells), self._may_group)
        self.line = line
        return mark

    def _check_header(self) -> None:
        present = {*self.places, *self.constants}
        if missing := [column for column in self._required if column not in present]:
            remedy = f" If it has another name, add --columns {missing[0]}=YOURS."
            raise self.fault(
                f"the header lacks {', '.join(missing)}. It needs {','.join(self._required)}."
                + ("" if self._names is None else remedy)
            )
        read = [self.header[place] for place in self.places.values()]
        if repeated := [name for name in read if self.header.count(name) > 1]:
            raise self.fault(f"the header has {repeated[0]} twice. Remove or rename one.")
        # Extra columns are allowed, so a misspelled optional one would be dropped unnoticed.
        absent = [column for column in self._sources if column not in present]
        for name in self.header:
            if name not in (*read, *self._columns) and (hint := did_you_mean(name, absent).strip()):
                self.warn(f"the column {name!r} is not read. {hint}")
