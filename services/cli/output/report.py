"""The output of `tenure report`, as tables or as CSV."""

import csv
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from tenure.schemas.http.reports import (
    Figures,
    Grouping,
    PricePeriod,
    Repairs,
    Report,
    Series,
    Waits,
)
from tenure.schemas.units import format_price, format_seconds
from tenure.schemas.wording import plural, printable
from tenure.services.cli.output.phrases import percent
from tenure.services.cli.output.tables import print_fields, print_table
from tenure.services.cli.output.terminal import note, spreadsheet_safe

_PRICE_HEADINGS = ("PRICES IN", "FROM", "UNTIL", ">GPU-HOUR", ">CPU-HOUR")
_WAIT_HEADINGS = ("WAIT OF", ">STARTED", ">MEDIAN", ">P90", ">P99", ">LONGEST", ">NOT STARTED")


def print_report(report: Report) -> None:
    """Print the metrics of the period, then a row for each group, the prices and the waits."""
    print_fields(
        ("period", f"{_local_time(report.since)} to {_local_time(report.until)}"),
        ("pool", report.pool),
        ("budget", report.budget),
        ("user", report.user),
        *_metrics(report.total),
        ("repairs", _repairs(report.repairs)),
        ("cost", _cost(report.total) if report.prices else None),
        ("prices", "today's, and not those of the period" if report.current_prices else None),
    )
    if report.rows:
        print()
        _print_rows(report)
    if report.prices:
        print()
        print_table(_PRICE_HEADINGS, map(_price_row, report.prices))
    if waits := [each for each in report.waits if each.all.jobs]:
        print()
        print_table(_WAIT_HEADINGS, map(_wait_row, waits))


def note_moves(report: Report) -> None:
    sys.stdout.flush()
    for move in report.moves:
        note(
            f"note: {move.budget} moved to {move.to} at {_local_time(move.time)}. "
            f"What it used until then is under {move.budget}, and the rest under {move.to}."
        )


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


def _cost(total: Figures) -> str:
    cpus = f" and {total.cpu_cost:,.2f} for {_hours(total.held_cpu_hours)} CPU-hours"
    unallocated = f"; unallocated runs make {total.unallocated_cost:,.2f} of it"
    return (
        f"{total.cost:,.2f}: {total.gpu_cost:,.2f} for {_hours(total.held_gpu_hours)} GPU-hours"
        f"{cpus if total.held_cpu_hours else ''}{unallocated if total.unallocated_cost else ''}"
    )


def _groupings(report: Report) -> list[str]:
    return [by.value for by in (report.by, report.then_by) if by]


def _print_rows(report: Report) -> None:
    rows = [_cells(report, row) for row in report.rows]
    print_table(list(rows[0]), (list(row.values()) for row in rows))


def _cells(report: Report, row: Figures) -> dict[str, str | None]:
    """One row of the table, by heading."""
    alone = None if report.then_by else report.by
    cells: dict[str, str | None] = {by.upper(): getattr(row, by) for by in _groupings(report)}
    if alone is Grouping.BUDGET:
        cells[">SHARE"] = percent(row.share)
    elif alone is Grouping.POOL:
        cells |= {">AVAILABLE": percent(row.availability), ">OCCUPIED": percent(row.occupancy)}
    cells |= {
        ">GPU-HOURS": _hours(row.held_gpu_hours),
        ">OWED": _hours(row.owed_gpu_hours),
        ">DELIVERED": percent(row.delivery),
        ">UNALLOC": percent(row.unallocated_part),
        ">BUSY": percent(row.utilization),
        ">PREEMPTED": f"{row.preemptions:,}",
        ">LOST": _hours(row.lost_gpu_hours),
    }
    if report.total.held_cpu_hours:
        cells[">CPU-HOURS"] = _hours(row.held_cpu_hours)
    if report.prices:
        cells[">COST"] = f"{row.cost:,.2f}"
    if alone is Grouping.BUDGET:
        cells["PURPOSE"] = row.purpose
    return cells


def _price_row(period: PricePeriod) -> tuple[str, ...]:
    prices = map(format_price, (period.gpu_hour_price, period.cpu_hour_price))
    return period.pool, _local_time(period.since), _local_time(period.until), *prices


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
    return f"{datetime.fromtimestamp(time).astimezone():%Y-%m-%d %H:%M %Z}"


def print_rows_as_csv(report: Report) -> None:
    """The last row, whose name is empty, is the total."""
    period = _iso_time(report.since), _iso_time(report.until)
    figures = (each for each in Figures.__struct_fields__ if each not in ("name", *Grouping))
    fields = (*_groupings(report), *figures)
    rows = ([getattr(row, each) for each in fields] for row in (*report.rows, report.total))
    _print_csv((*fields, "since", "until"), ((*row, *period) for row in rows))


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
