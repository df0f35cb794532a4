"""Reads the times in a dump: as sacct prints them, and as spreadsheets save them again."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

from tenure.schemas.system.table_numbers import plain_number
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.units import DAY, SECOND, Millis
from tenure.services.importer.history import UnreadableRow
from tenure.services.importer.options import DateOrder

NO_TIME = frozenset(("", "unknown", "none", "n/a", "na", "nan", "nat", "null", "-", "0"))
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

# A spreadsheet's 1.7E+09 has lost digits, so an exponent is read only if all ten are there.
_UNIX = re.compile(r"[0-9]{9,10}(?:\.[0-9]*)?|[0-9]\.[0-9]{9,}e\+0?9")
# A spreadsheet's serial date counts days from this one. These are the years 1982 to 2091.
_SERIAL_ZERO = datetime(1899, 12, 30)
_SERIAL = re.compile(r"[3-6][0-9]{4}(?:\.([0-9]+))?")
_CLOCK = re.compile(
    r"(?:t|[ ,-]+)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})[.,0-9]*)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|gmt|[-+][0-9]{2}:?[0-9]{2})?"
)
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})")
_YEAR_LAST = re.compile(r"\b([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})\b")
_YEAR_LAST_IN_A_LINE = re.compile(_YEAR_LAST.pattern + r",? +[0-9]{1,2}:")


class AmbiguousDate(Exception):
    """A date such as 01/02/2026, in a file where no other date shows which part is the month."""


class DateReader:
    """Reads one file's times. A time with no zone is local.

    Whether the day or the month comes first is taken from `order`, or else from any date in the
    file that shows it. It is never guessed.
    """

    def __init__(self, path: Path, order: DateOrder | None) -> None:
        self._path, self._order = path, order
        self.serial_decimals: int | None = None  # the most that any serial date has had
        self.read = lru_cache(maxsize=1024)(self._read)  # An array's tasks share their times.

    def _read(self, column: str, cell: str, /) -> Millis | None:
        text = cell.lower()
        if text in NO_TIME:
            return None
        try:
            time = round(self._seconds(text) * SECOND)
        except (ValueError, OverflowError):
            raise UnreadableRow(
                f"{column} is {cell[:40]!r}, which is not a time such as 2026-03-01T14:30:00"
            ) from None
        return None if abs(time) < DAY else time  # Slurm prints no time as 1970-01-01.

    def _seconds(self, text: str) -> float:
        if text[13:14] == ":":
            with suppress(ValueError):
                return datetime.fromisoformat(text).timestamp()
        if _UNIX.fullmatch(number := plain_number(text, ".")):
            return float(number)
        if serial := _SERIAL.fullmatch(number):
            self.serial_decimals = max(self.serial_decimals or 0, len(serial[1] or ""))
            return round((_SERIAL_ZERO + timedelta(days=float(number))).timestamp())
        if not (clock := _CLOCK.search(text)):
            raise ValueError(text)
        year, month, day = self._date(f"{text[: clock.start()]} {text[clock.end() :]}".strip())
        year += 2000 if year < 100 else 0
        iso = f"{year:04}-{month:02}-{day:02}T{_iso_clock(clock)}"
        return datetime.fromisoformat(iso).timestamp()

    def _date(self, text: str) -> tuple[int, int, int]:
        if date := _YEAR_FIRST.fullmatch(text):
            return int(date[1]), int(date[2]), int(date[3])
        if date := _YEAR_LAST.fullmatch(text):
            first, second, year = int(date[1]), int(date[3]), int(date[4])
            self._order = self._order or _order_shown_by(date) or self._order_of_the_file(text)
            return (year, second, first) if self._order == "dmy" else (year, first, second)
        [month] = (MONTHS.index(w[:3]) for w in re.findall("[a-z]+", text) if w[:3] in MONTHS)
        day, year = map(int, re.findall("[0-9]+", text))
        return (day, month + 1, year) if day > 31 else (year, month + 1, day)

    def _order_of_the_file(self, ambiguous: str) -> DateOrder:
        # A pipe cannot be read a second time.
        lines = read_lines(self._path, lenient=True) if self._path.is_file() else ()
        for line in lines:
            for date in _YEAR_LAST_IN_A_LINE.finditer(line):
                if order := _order_shown_by(date):
                    return order
        raise AmbiguousDate(ambiguous)


def _order_shown_by(date: re.Match[str]) -> DateOrder | None:
    if date[2] == "." or int(date[1]) > len(MONTHS):
        return "dmy"
    return "mdy" if int(date[3]) > len(MONTHS) else None


def _iso_clock(clock: re.Match[str]) -> str:
    hour, zone = int(clock["hour"]), clock["zone"] or ""
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    return f"{hour:02}:{clock['minute']}:{clock['second'] or '00'}{'Z' if zone.isalpha() else zone}"
