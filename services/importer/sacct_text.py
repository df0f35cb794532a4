"""Splits sacct's output into cells, as it was saved or as it was pasted from a terminal.

It may have any delimiter, no quoting and invalid bytes. Without `--parsable2` its columns have
fixed widths, which the line of dashes under the header shows.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from tenure.schemas.system.table_rows import SPREADSHEET_DELIMITERS, TableRows

SACCT_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 "
    "--starttime now-60days --endtime now --format JobID,User,Account,Partition,QOS,"
    "Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES > jobs.txt"
)
HOW_TO_DUMP = f"Make a dump with:\n  {SACCT_COMMAND}"
SPACES = " "  # the delimiter of columns with fixed widths

_PUNCTUATION = re.compile(r'[^\w\s"]+|[\t\x1c-\x1f]')
_DASHES = re.compile(r"[- ]*-[- ]*")
_TERMINAL_TEXT = re.compile(
    r"""
    [^|\t]{0,100}? (?: \bsacct:?(?:\s|$) | _FORMAT= )           # the command, or its warning
    | \s* --?[a-zA-Z]                                           # a later line of the command
    | (?: \(\S+\)\s )? (?: \[[^\]]*\] | [\w.-]+@[^\s|,;]+ (?:\s\S+)? \s? | [\w.~/-]* )
      [$\#%>\u276f] (?:\s|$)                                    # a prompt
    | \W*$                                                      # a rule, or a fence of code
    """,
    re.VERBOSE,
)


class SacctText(TableRows):
    is_lenient = True
    _is_continued = False  # whether the line before ended with a backslash

    def _delimiters_to_try(self, line: str) -> Sequence[str]:
        """A command that lists the columns is not their header."""
        was_continued, self._is_continued = self._is_continued, line.rstrip().endswith("\\")
        if was_continued or is_terminal_text(line):
            return ()
        aligned = [SPACES] if re.search("[ \xa0]{2}", line) else []
        if self._given_header:
            return ("|", "\t", ";", *aligned, ",")
        # `sacct --delimiter` takes any text.
        marks = Counter(_PUNCTUATION.findall(line)).most_common(3)
        return [*(mark for mark, _ in marks), *aligned]

    def _may_quote(self, line: str, delimiter: str) -> bool:
        is_mark = len(delimiter) == 1 and delimiter != SPACES
        starts_quoted = line.lstrip(f"{delimiter} ").startswith('"')
        return delimiter in SPREADSHEET_DELIMITERS or (is_mark and starts_quoted)

    def _is_header(self, known: Collection[str]) -> bool:
        return len(known) >= 2 and any(name in known for name in ("jobid", "jobidraw", "submit"))

    def _how_to_name_columns(self) -> str:
        return (
            "List them in order, as sacct's --format had them: --columns JobID,User,Submit,... "
            f"If the header has other names, map them: --columns JobID=YOURS,... {HOW_TO_DUMP}"
        )

    def _split_rows(self) -> Iterator[list[str]]:
        return self._aligned_rows() if self.delimiter == SPACES else super()._split_rows()

    def _aligned_rows(self) -> Iterator[list[str]]:
        ends: list[int] = []
        for text in self._lines:
            self.line += 1
            line = text.rstrip().replace("\xa0", " ")  # A web page keeps columns apart with those.
            if _DASHES.fullmatch(line) and len(line.split()) == len(self.header):
                ends = [dashes.end() for dashes in re.finditer("-+", line)]
            elif line:
                yield _cut_at(ends, line) or line.split()


def is_terminal_text(line: str) -> bool:
    """Whether it looks like what a terminal shows around a table. A row may look like that too."""
    return _TERMINAL_TEXT.match(line[:1000]) is not None


def _cut_at(ends: list[int], line: str) -> list[str]:
    """Nothing, if the line does not fit the columns. sacct counts bytes, and not characters."""
    data = line.encode()
    if not ends or len(data) > ends[-1] or any(data[end : end + 1].strip() for end in ends):
        return []
    return [data[start:end].decode().strip() for start, end in pairwise([0, *ends])]
