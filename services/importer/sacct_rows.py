"""Recovers the rows of sacct, which quotes nothing.

A job's name or command may hold the delimiter or a line break. So a row is recognised by its
number of cells, and by whether its id and times are in their columns.
"""

import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.system.column_names import ColumnNames
from tenure.schemas.system.table_rows import is_labelled_total
from tenure.schemas.system.text_files import MAX_LINE_LENGTH
from tenure.services.importer.dates import NO_TIME
from tenure.services.importer.history import UnreadableRow
from tenure.services.importer.sacct_text import HOW_TO_DUMP, SPACES, SacctText, is_terminal_text

MAX_ROW_LINES = 10_000
MAX_CELLS = 10_000
FREE_TEXT_COLUMNS = (
    *("jobname", "submitline", "comment", "admincomment", "systemcomment", "constraints"),
    *("workdir", "extra", "stdin", "stdout", "stderr", "licenses"),
)

_TIME = re.compile(r"[0-9]{9,10}(?:\.[0-9]*)?|.*[0-9].*[ tT-][0-9]{1,2}:[0-9]{2}.*")
_TRES = re.compile(r"(billing|cpu|energy|mem|node|pages|vmem|(?:bb|fs|gres|ic|license)/[^=]+)=\S*")
_UNCLOSED_RANGES = re.compile(r"[^\s\[]+\[[0-9,:-]+")
_JOB_ID = re.compile(r"[0-9]+(?:[_+.]\S*)?")


class SacctRow(NamedTuple):
    """The columns that an import reads, by sacct's names. An absent one is empty."""

    jobid: str
    jobidraw: str
    submit: str
    eligible: str
    start: str
    end: str
    elapsed: str
    elapsedraw: str
    timelimit: str
    timelimitraw: str
    user: str
    account: str
    group: str
    partition: str
    qos: str
    wckey: str
    alloctres: str
    reqtres: str
    allocgres: str
    reqgres: str
    allocnodes: str
    nnodes: str
    alloccpus: str
    ncpus: str
    reqcpus: str


class SacctDump:
    """Iterating gives each row's first line and its cells, which `parse` puts under their names."""

    def __init__(self, path: Path, names: ColumnNames) -> None:
        self.table = SacctText(path, (), (*SacctRow._fields, *FREE_TEXT_COLUMNS), names=names)
        if self.table.constants:
            raise BadInput("--columns gives a number to a column. For a dump, give only names.")
        header, places = self.table.header, self.table.places
        self._width, self._is_aligned = len(header), self.table.delimiter == SPACES
        self._pick = itemgetter(*(places.get(name, self._width) for name in SacctRow._fields))
        read = {header[place] for name, place in places.items() if name in SacctRow._fields}
        indices = [index for index, name in enumerate(header) if name in read]
        self._least_cells = max(indices, default=0) + 1
        free_text = sorted(place for name, place in places.items() if name in FREE_TEXT_COLUMNS)
        self._free_text = [] if self._is_aligned else free_text
        # sacct prints a column twice if it is asked for twice.
        self._duplicates = [(first, i) for i in indices if (first := header.index(header[i])) < i]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        row, first_line = list[str](), 0
        for cells in self.table.raw_rows():
            if row and self._ends_in_free_text(row) and not self._starts_a_row(cells):
                if self.table.line - first_line > MAX_ROW_LINES or len(row[-1]) > MAX_LINE_LENGTH:
                    raise BadInput(
                        f"{self.table.path}, line {first_line}: the row goes on for over "
                        f"{MAX_ROW_LINES:,} lines or {MAX_LINE_LENGTH:,} characters. {HOW_TO_DUMP}"
                    )
                row[-1:] = [f"{row[-1]}\n{cells[0]}", *cells[1:]]
                continue
            if row:
                yield first_line, row
            row, first_line = cells, self.table.line
        if row:
            yield first_line, row

    def is_total(self, cells: list[str]) -> bool:
        if not is_labelled_total(cells):
            return False
        row = self._named(cells)  # The first cell may be a job's name, such as "sum".
        return not (_JOB_ID.fullmatch(row.jobid or row.jobidraw) and row.submit)

    def is_terminal_text(self, cells: list[str]) -> bool:
        return is_terminal_text(self.table.delimiter.join(filter(None, cells)))

    def parse(self, cells: list[str]) -> SacctRow:
        if self._is_aligned and len(cells) != self._width:
            if "." in (row := self._named(cells)).jobid and self.table.places["jobid"] == 0:
                return row  # It is a step, of which only the id is read.
            raise UnreadableRow(
                f"the row has {len(cells)} words and the header {self._width}, and no line of "
                "dashes shows which cell each is in"
            )
        if self.table.delimiter == "," and self._width < len(cells) <= MAX_CELLS:
            cells = _rejoin_lists(cells)
        extra = len(cells) - self._width
        if extra <= 0 and len(cells) >= self._least_cells:
            for first, second in self._duplicates:
                if cells[first].strip() != cells[second].strip():
                    name = self.table.header[first]
                    raise UnreadableRow(f"the two columns called {name} disagree")
            return self._named(cells)
        # The extra delimiters may be in any column of free text, or trail the row. Each place is
        # tried, and the row is read only if just one of them makes sense.
        places = [*self._free_text, *([] if any(cells[-extra:]) else [self._width - 1])]
        rows = {self._named(cells[: at + 1] + cells[at + 1 + extra :]) for at in places}
        plausible = list(filter(_is_plausible, rows)) if extra > 0 else []
        if len(plausible) != 1:
            raise UnreadableRow(f"the row has {len(cells)} cells and the header {self._width}")
        return plausible[0]

    def _named(self, cells: list[str]) -> SacctRow:
        picked = self._pick(cells + [""] * (self._width + 1 - len(cells)))
        return SacctRow._make([cell.strip(' \t\xa0"') for cell in picked])

    def _ends_in_free_text(self, cells: list[str]) -> bool:
        """Whether the last of these cells can be free text, which the next line may continue."""
        if len(cells) >= self._width:
            return self._width - 1 in self._free_text
        return bool(self._free_text) and len(cells) > self._free_text[0]

    def _starts_a_row(self, cells: list[str]) -> bool:
        if len(cells) >= self._width:
            return True
        row = self._named(cells)
        fits = row.submit[:1].isdigit() or len(cells) - 1 in self._free_text
        return fits and _JOB_ID.fullmatch(row.jobid or row.jobidraw) is not None


def _rejoin_lists(cells: list[str]) -> list[str]:
    """`--delimiter=,` also splits Slurm's own lists: `cpu=8,gres/gpu=1` and `12_[1,5-9]`."""
    joined = cells[:1]
    for cell in cells[1:]:
        if _UNCLOSED_RANGES.fullmatch(joined[-1]) or _continues_tres(joined[-1], cell):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
    return joined


def _continues_tres(tres: str, cell: str) -> bool:
    """A resource that is in the list already starts the list of the next column."""
    resource = _TRES.fullmatch(cell)
    return bool(resource and _TRES.fullmatch(tres) and f",{resource[1]}=" not in f",{tres}")


def _is_plausible(row: SacctRow) -> bool:
    """Whether the id, the times and the resources each look like what their column holds."""
    times = (row.submit, row.start, row.end)
    return (
        _JOB_ID.fullmatch(row.jobid or row.jobidraw) is not None
        and all(time.lower() in NO_TIME or _TIME.fullmatch(time) for time in times)
        and all("=" in tres for tres in (row.alloctres, row.reqtres) if tres)
    )
