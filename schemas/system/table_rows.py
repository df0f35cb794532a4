"""Finds a delimited table's header, and splits its rows into cells.

The delimiter, title lines, blank rows, repeated headers, and the spelling and order of columns
make no difference.
"""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.column_names import ColumnNames
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.wording import did_you_mean, first_few

SPREADSHEET_DELIMITERS = (",", ";", "\t")
MAX_TITLE_LINES = 100
NAMES_LISTED = 30
CODE_FENCE = "```"  # It follows a table that was copied from a chat.

_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?|sum)(?:[ :(].*)?", re.IGNORECASE)


class TableRows:
    """One pass over a table. `places` says which cell of a row holds each column that is present.

    `aliases` maps other names to those of columns. `names` is None if the command has no
    `--columns`.
    """

    is_lenient = False  # whether invalid bytes and stray quotes are let through

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        optional: Sequence[str] = (),
        aliases: Mapping[str, str] | None = None,
        names: ColumnNames | None = None,
    ) -> None:
        self.path = path
        self.line = 0  # where the current row starts
        self._required, self._columns, self._names = required, (*required, *optional), names
        known = {**(aliases or {}), **{column: column for column in self._columns}}
        self._column_by_key = {name.replace("_", ""): column for name, column in known.items()}
        self._given_header = [self._column_named(name) for name in names.in_order] if names else []
        self._sources, self.constants = self._read_sources(names.sources if names else {})
        self._last_line = ""
        self._lines = self._remembering(read_lines(path, lenient=self.is_lenient))
        self.header, self.delimiter, self._is_quoted = self._find_header()
        self._header_line = self.line
        self.places = self._places_in(self.header)
        self._check_sources()

    def raw_rows(self) -> Iterator[list[str]]:
        """All cells of each row, without blank rows and the headers of concatenated files."""
        for cells in self._split_rows():
            # With no quoting, a few empty cells may be the end of a row that has a line break.
            may_end_a_row = not self._is_quoted and 1 < len(cells) < len(self.header)
            is_filled = "".join(cells).strip() not in ("", CODE_FENCE)
            if (is_filled or may_end_a_row) and not self._repeats_header(cells):
                yield cells

    def fault(self, message: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {message}")

    def find_cut(self, last_row: Sequence[str]) -> str | None:
        """Once all is read: a warning, if the file stops inside a cell that is read."""
        place, cell = len(last_row) - 1, "".join(last_row[-1:]).strip()
        if cell and place in self.places.values() and self._last_line.endswith(cell):
            return (
                f"The last line has no line break, so the file may be cut short inside "
                f"{cell[-60:]!r}. If it is whole, end it with a line break."
            )
        return None

    def _remembering(self, lines: Iterator[str]) -> Iterator[str]:
        for self._last_line in lines:
            yield self._last_line

    def _read_sources(self, given: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """By column: the name that it has in the file, and the number that it has in every row."""
        sources, constants = {column: column for column in self._columns}, {}
        for name, source in given.items():
            if (column := self._column_named(name)) not in self._columns:
                raise BadInput(
                    f"--columns: {name[:40]!r} is not a column that is read. "
                    f"{did_you_mean(name, self._columns)}Put Tenure's name before the =, and the "
                    f"file's after it. Tenure's are {', '.join(self._columns)}."
                )
            if _NUMBER.fullmatch(source):
                constants[column], source = source, ""
            sources[column] = self._column_named(source)
        return {column: name for column, name in sources.items() if name}, constants

    def _check_sources(self) -> None:
        for column, name in self._sources.items():
            if name != column and name not in self.header:
                has = first_few([each[:40] for each in self.header], NAMES_LISTED)
                raise self.fault(f"--columns names {name[:40]!r}, but the header has {has}.")

    def _places_in(self, header: list[str]) -> dict[str, int]:
        return {ours: header.index(name) for ours, name in self._sources.items() if name in header}

    def _find_header(self) -> tuple[list[str], str, bool]:
        """The header's columns, its delimiter, and whether cells may be in quotes."""
        for line in islice(self._lines, MAX_TITLE_LINES):
            self.line += 1
            for delimiter in self._delimiters_to_try(line):
                is_quoted = self._may_quote(line, delimiter)
                cells = _split_quoted(line, delimiter) if is_quoted else _split(line, delimiter)
                # Unless the header is spaced too, a cell's leading space is part of its text.
                self._skips_spaces = self.is_lenient or f"{delimiter} " in line
                if not self._given_header:
                    header = list(map(self._column_named, cells))
                    if self._is_header({*self._places_in(header), *self.constants}):
                        return header, delimiter, is_quoted
                elif 2 * len(list(filter(None, cells))) > len(self._given_header):
                    self._lines, self.line = chain([line], self._lines), self.line - 1
                    return self._given_header, delimiter, is_quoted
        if self._given_header:
            raise BadInput(
                f"{self.path}: --columns names {len(self._given_header)} columns, and no line "
                "near the top has that many cells. List those that the file has."
            )
        raise BadInput(
            f"{self.path}, line 1: there is no header that names the columns. "
            + self._how_to_name_columns()
        )

    def _is_header(self, known: Collection[str]) -> bool:
        required = sum(column in known for column in self._required)
        return len(known) >= 2 and 2 * required >= len(self._required)

    def _how_to_name_columns(self) -> str:
        start = f"Start the file with the line {','.join(self._required)}"
        if self._names is None:
            return start
        return (
            f"{start}, or list its columns in order with --columns. If its header has other "
            f"names, map them: --columns {self._required[0]}=YOURS,{self._required[1]}=YOURS"
        )

    def _delimiters_to_try(self, line: str) -> Sequence[str]:
        # In a file with semicolons, commas may be decimal marks.
        return (";", "\t", "|", ",") if self._given_header else (*SPREADSHEET_DELIMITERS, "|")

    def _may_quote(self, line: str, delimiter: str) -> bool:
        return True

    def _column_named(self, cell: str) -> str:
        """`Min Runtime` and `MinRuntime` both name `min_runtime`."""
        words = _WORD.findall(cell.lower())
        return self._column_by_key.get("".join(words)) or "_".join(words)

    def _repeats_header(self, cells: list[str]) -> bool:
        if self._column_named(cells[0]) not in self.header:
            return False
        names = list(map(self._column_named, cells))
        shared = set(names) & set(self.header)
        if names != self.header and len(shared) >= max(3, len(self._required)):
            other = "--columns" if self._given_header else f"that on line {self._header_line}"
            raise self.fault(
                f"this header differs from {other}. "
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
            strict=not self.is_lenient,
        )
        self.line += 1
        try:
            for cells in reader:
                yield cells
                self.line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.fault(
                f"the row cannot be read ({error}). "
                'Close every quote, and write a quote inside quotes as "".'
            ) from None


def is_labelled_total(cells: Sequence[str]) -> bool:
    """Whether its first filled cell says so. That may also be a job's name, so check the rest."""
    return _TOTAL.fullmatch(next(filter(None, map(str.strip, cells)), "")) is not None


def _split(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == " " else line.split(delimiter)


def _split_quoted(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
