"""Splits `sacct --parsable2` into rows, with any delimiter and however it was saved since.

sacct quotes nothing. So a job's name or command may hold the delimiter or a line break, and a row
is known by its number of cells and by where its id and times are.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import MAX_LINE_LENGTH
from tenure.services.importer.dates import NO_TIME
from tenure.services.importer.dump_file import dump_lines
from tenure.services.importer.history import UnreadableRow

SACCT_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 "
    "--starttime now-60days --endtime now --format JobID,User,Account,Partition,QOS,"
    "Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES > jobs.txt"
)
REDUMP = f"Make a dump with:\n  {SACCT_COMMAND}"
MAX_ROW_LINES = 10_000  # A job's name or its command line may hold line breaks.
MAX_CELLS = 10_000
MAX_TITLE_LINES = 100
SPREADSHEET_DELIMITERS = (",", ";", "\t")
FREE_TEXT = frozenset(
    {
        *("jobname", "submitline", "comment", "admincomment", "systemcomment", "constraints"),
        *("workdir", "extra", "stdin", "stdout", "stderr", "licenses"),
    }
)

_TIME = re.compile(r"[0-9]{9,10}(?:\.[0-9]*)?|.*[0-9].*[ tT-][0-9]{1,2}:[0-9]{2}.*")
_TRES = re.compile(r"(billing|cpu|energy|mem|node|pages|vmem|(?:bb|fs|gres|ic|license)/[^=]+)=\S*")
_OPEN_RANGES = re.compile(r"[^\s\[]+\[[0-9,:-]+")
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
    """Iterating gives each row's line and cells, which `row` then names."""

    def __init__(self, path: Path) -> None:
        self.path, self._lines, self.header_line = path, dump_lines(path), 0
        self._delimiter, self._quoted = "|", False
        self.header = self._find_header()
        width = len(self.header)
        places = (self.header.index(c) if c in self.header else width for c in SacctRow._fields)
        self._pick = itemgetter(*places)
        self._needed = (
            max(at for at, name in enumerate(self.header) if name in SacctRow._fields) + 1
        )
        self._free_text = [at for at, name in enumerate(self.header) if name in FREE_TEXT]
        self._twins = [
            (first, at)
            for at, name in enumerate(self.header)
            if name in SacctRow._fields and (first := self.header.index(name)) < at
        ]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        held, held_from = list[str](), 0
        for line, cells in self._split():
            if held and self._may_go_on(held) and not self._starts_a_row(cells):
                if line - held_from > MAX_ROW_LINES or len(held[-1]) > MAX_LINE_LENGTH:
                    raise BadInput(
                        f"{self.path}, line {held_from}: the row goes on for over "
                        f"{MAX_ROW_LINES:,} lines or {MAX_LINE_LENGTH:,} characters. {REDUMP}"
                    )
                held[-1:] = [f"{held[-1]}\n{cells[0]}", *cells[1:]]
                continue
            if held:
                yield held_from, held
            held, held_from = cells, line
        if held:
            yield held_from, held

    def row(self, cells: list[str]) -> SacctRow:
        if self._delimiter == "," and len(self.header) < len(cells) <= MAX_CELLS:
            cells = _with_lists_joined(cells)
        extra = len(cells) - len(self.header)
        if extra <= 0 and len(cells) >= self._needed:
            for first, second in self._twins:  # sacct repeats a field that is asked for twice.
                if cells[first].strip() != cells[second].strip():
                    raise UnreadableRow(f"the two columns called {self.header[first]} disagree")
            return self._named(cells)
        # Any of the columns that users fill may hold the extra delimiters.
        places = [*self._free_text, *([] if any(cells[-extra:]) else [len(self.header) - 1])]
        rows = {self._named(cells[: at + 1] + cells[at + 1 + extra :]) for at in places}
        likely = list(filter(_is_likely, rows)) if extra > 0 else []
        if len(likely) != 1:
            raise UnreadableRow(f"the row has {len(cells)} cells and the header {len(self.header)}")
        return likely[0]

    def _named(self, cells: list[str]) -> SacctRow:
        picked = self._pick(cells + [""] * (len(self.header) + 1 - len(cells)))
        return SacctRow._make([cell.strip(' \t\xa0"') for cell in picked])

    def _may_go_on(self, cells: list[str]) -> bool:
        """Whether its last cell can be one that users fill, and so may hold a line break."""
        if len(cells) >= len(self.header):
            return self.header[-1] in FREE_TEXT
        return bool(self._free_text) and len(cells) > self._free_text[0]

    def _starts_a_row(self, cells: list[str]) -> bool:
        if len(cells) >= len(self.header):
            return True
        row = self._named(cells)
        fits = row.submit[:1].isdigit() or len(cells) - 1 in self._free_text
        return fits and _JOB_ID.fullmatch(row.jobid or row.jobidraw) is not None

    def _split(self) -> Iterator[tuple[int, list[str]]]:
        """Leaves out blank lines, and the headers of further dumps in the same file."""
        for line, cells in self._quoted_cells() if self._quoted else self._plain_cells():
            ends_a_row = not self._quoted and 1 < len(cells) < len(self.header)
            if (any(map(str.strip, cells)) or ends_a_row) and not self._is_header(line, cells):
                yield line, cells

    def _is_header(self, line: int, cells: list[str]) -> bool:
        if _key(cells[0]) not in self.header or len(set(_keys(cells)) & set(self.header)) < 3:
            return False
        if _keys(cells) != self.header:
            raise BadInput(
                f"{self.path}, line {line}: this header differs from that on line "
                f"{self.header_line}. Join only dumps that were made with the same --format."
            )
        return True

    def _plain_cells(self) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(self._lines, self.header_line + 1):
            yield number, line.removesuffix("\n").split(self._delimiter)

    def _quoted_cells(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=self._delimiter, skipinitialspace=True)
        line = self.header_line + 1
        try:
            for cells in reader:
                yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error:
            raise BadInput(f"{self.path}, line {line}: a quote is never closed. {REDUMP}") from None

    def _find_header(self) -> list[str]:
        for line in islice(self._lines, MAX_TITLE_LINES):
            self.header_line += 1
            marks = Counter(re.findall(r'[^\w\s"\ufeff]+|[\t\x1c-\x1f]', line))
            for delimiter, _ in marks.most_common(3):
                header = _keys(line.split(delimiter))
                if len(set(header) & set(SacctRow._fields)) >= 2:
                    in_quotes = len(delimiter) == 1 and '"' in line
                    self._delimiter = delimiter
                    self._quoted = in_quotes or delimiter in SPREADSHEET_DELIMITERS
                    return header
        raise BadInput(
            f"{self.path}, line 1: there is no header such as JobID|User|Submit. "
            f"sacct needs --parsable2, and no --noheader. {REDUMP}"
        )


def _with_lists_joined(cells: list[str]) -> list[str]:
    """`--delimiter=,` also cuts up Slurm's own lists: `cpu=8,gres/gpu=1` and `12_[1,5-9]`."""
    joined = cells[:1]
    for cell in cells[1:]:
        if _OPEN_RANGES.fullmatch(joined[-1]) or _goes_on(joined[-1], cell):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
    return joined


def _goes_on(tres: str, cell: str) -> bool:
    """A resource that comes again starts the next column's list."""
    resource = _TRES.fullmatch(cell)
    return bool(resource and _TRES.fullmatch(tres) and f",{resource[1]}=" not in f",{tres}")


def _is_likely(row: SacctRow) -> bool:
    """Whether its cells seem to be under the right names."""
    times = (row.submit, row.start, row.end)
    return (
        _JOB_ID.fullmatch(row.jobid or row.jobidraw) is not None
        and all(time.lower() in NO_TIME or _TIME.fullmatch(time) for time in times)
        and all("=" in tres for tres in (row.alloctres, row.reqtres) if tres)
    )


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def _keys(names: list[str]) -> list[str]:
    return list(map(_key, names))
