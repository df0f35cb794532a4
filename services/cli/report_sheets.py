"""A report as CSV, in which no name can become a spreadsheet's formula."""

import csv
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import astuple

from tenure.schemas.report import Figures, Report, Series
from tenure.services.cli.terminal import inert, plain


def print_rows(report: Report) -> None:
    """The last row, whose name is empty, is the total."""
    period = _iso(report.since), _iso(report.until)
    rows = [*map(astuple, report.rows), ("", *astuple(report.total)[1:])]
    headings = (report.by.value, *Figures.__struct_fields__[1:], "since", "until")
    _print(headings, ((*row, *period) for row in rows))


def print_series(series: Series) -> None:
    columns: dict[str, Sequence[object]] = {
        "time": list(map(_iso, series.times)),
        "availability": series.availability,
        "occupancy": series.occupancy,
        "unallocated": series.unallocated,
    }
    for budget in series.budgets:
        columns |= {f"{f} {budget.name}": getattr(budget, f) for f in ("share", "held", "owed")}
    _print(list(columns), zip(*columns.values(), strict=True))


def _print(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    sheet = csv.writer(sys.stdout, lineterminator="\n")
    sheet.writerows(map(_cell, row) for row in (headings, *rows))


def _cell(value: object) -> object:
    return inert(plain(value)) if isinstance(value, str) else value


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
