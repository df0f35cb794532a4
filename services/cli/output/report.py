"""The output of `tenure report`, as tables or as CSV."""

import csv
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import astuple

from tenure.schemas.http.reports import Figures, Grouping, Repairs, Report, Series, Waits
from tenure.schemas.units import format_seconds
from tenure.schemas.wording import plural, printable
from tenure.services.cli.output.phrases import percent
from tenure.services.cli.output.tables import print_fields, print_table
from tenure.services.cli.output.terminal import spreadsheet_safe

_USE_HEADINGS = (">GPU-HOURS", ">OWED", ">DELIVERED", ">UNALLOC", ">BUSY", ">PREEMPTED", ">LOST")
_WAIT_HEADINGS = ("WAIT OF", ">STARTED", ">MEDIAN", ">P90", ">P99", ">LONGEST", ">NOT STARTED")


def print_report(report: Report) -> None:
    """Print the metrics of the whole period, then a row for each group, then the waits."""
    print_fields(
        ("period", f"{_local_time(report.since)} to {_local_time(report.until)}"),
        ("pool", report.pool),
        ("budget", report.budget),
        ("user", report.user),
        *_metrics(report.total),
        ("repairs", _repairs(report.repairs)),
    )
    if report.rows:
        print()
        _print_rows(report)
    if waits := [each for each in report.waits if each.all.jobs]:
        print()
        print_table(_WAIT_HEADINGS, map(_wait_row, waits))


def _metrics(total: Figures) -> list[tuple[str, str]]:
    held, protected = total.held_gpu_hours, total.protection_declared_gpu_hours
    healthy, owed = total.healthy_gpu_hours, total.owed_gpu_hours
    used = protected and total.protection_used_gpu_hours / protected
    return [
        ("availability", _of(total.availability, total.owned_gpu_hours, "owned", "healthy")),
        ("occupancy", _of(total.occupancy, healthy, "healthy", "held")),
        ("impact", _of(total.delivery, owed, "owed", "delivered")),
        ("utilization", _utilization(total)),
        ("unallocated", _of(total.unallocated_part, held, "held", "unallocated")),
        ("protection", _of(used, protected, "declared")),
        ("preemptions", f"{total.preemptions:,} of {plural(total.runs, 'run')} that ended"),
        ("lost work", _lost_work(total)),
    ]


def _of(part: float | None, whole: float, whole_is: str, part_is: str = "used") -> str:
    """Such as `92.0% healthy, of 1,000 GPU-hours owned`."""
    if part is None or not whole:
        return f"no GPU time was {whole_is}"
    return f"{percent(part)} {part_is}, of {_hours(whole)} GPU-hours {whole_is}"


def _utilization(total: Figures) -> str:
    if total.utilization is None:
        return "unmeasured: no GPU's load was sampled"
    measured = percent(total.measured_part)
    return f"{percent(total.utilization)} busy, over the {measured} of held time that was measured"


def _lost_work(total: Figures) -> str:
    if not total.lost_gpu_hours:
        return "none"
    return (
        f"{_hours(total.lost_gpu_hours)} GPU-hours, of jobs that are not known to save. Have them "
        "save checkpoints and say so with --saves-work, or let hosts suspend them"
    )


def _repairs(repairs: Repairs) -> str:
    if repairs == Repairs():
        return "none"
    broken = f"; {plural(repairs.broken, 'host')} found broken" if repairs.broken else ""
    return f"{repairs.without_person:,} automatic, {repairs.with_person:,} by a person{broken}"


def _print_rows(report: Report) -> None:
    rows: list[tuple[object, ...]]
    if report.by is Grouping.BUDGET:
        headings = ["BUDGET", ">SHARE", *_USE_HEADINGS, "PURPOSE"]
        rows = [(r.name, percent(r.share), *_use_cells(r), r.purpose) for r in report.rows]
    elif report.by is Grouping.POOL:
        headings = ["POOL", ">AVAILABLE", ">OCCUPIED", *_USE_HEADINGS]
        rows = [
            (r.name, percent(r.availability), percent(r.occupancy), *_use_cells(r))
            for r in report.rows
        ]
    else:
        headings = ["USER", *_USE_HEADINGS]
        rows = [(r.name, *_use_cells(r)) for r in report.rows]
    print_table(headings, rows)


def _use_cells(row: Figures) -> tuple[str | None, ...]:
    parts = map(percent, (row.delivery, row.unallocated_part, row.utilization))
    held, owed, lost = map(_hours, (row.held_gpu_hours, row.owed_gpu_hours, row.lost_gpu_hours))
    return held, owed, *parts, f"{row.preemptions:,}", lost


def _wait_row(waits: Waits) -> tuple[str | None, ...]:
    started = waits.started
    name = f"{waits.name} GPUs" if waits.name[0].isdigit() else waits.name
    durations = map(_duration, (started.p50, started.p90, started.p99, started.max))
    return name, f"{started.jobs:,}", *durations, f"{waits.all.jobs - started.jobs:,}"


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_seconds(seconds)


def _hours(hours: float) -> str:
    if 0 < hours < 0.01:
        return "<0.01"
    return f"{hours:,.2f}" if 0 < hours < 100 else f"{hours:,.0f}"


def _local_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M}"


def print_rows_as_csv(report: Report) -> None:
    """The last row, whose name is empty, is the total."""
    period = _iso_time(report.since), _iso_time(report.until)
    rows = [*map(astuple, report.rows), ("", *astuple(report.total)[1:])]
    headings = (report.by.value, *Figures.__struct_fields__[1:], "since", "until")
    _print_csv(headings, ((*row, *period) for row in rows))


def print_series_as_csv(series: Series) -> None:
    columns: dict[str, Sequence[object]] = {
        "time": list(map(_iso_time, series.times)),
        "availability": series.availability,
        "occupancy": series.occupancy,
        "unallocated": series.unallocated,
    }
    for fields in (("share", "held", "owed"), ("use", "standing")):
        for budget in series.budgets:
            columns |= {f"{field} {budget.name}": getattr(budget, field) for field in fields}
    _print_csv(list(columns), zip(*columns.values(), strict=True))


def _print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    sheet = csv.writer(sys.stdout, lineterminator="\n")
    sheet.writerows(map(_csv_cell, row) for row in (headings, *rows))


def _csv_cell(value: object) -> object:
    return spreadsheet_safe(printable(value)) if isinstance(value, str) else value


def _iso_time(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
