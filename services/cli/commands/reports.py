"""`tenure report` and `tenure usage`: how the GPUs were shared, and how well they were used."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.reports import Grouping, UsageView
from tenure.schemas.times import PERIOD_FORMS
from tenure.schemas.units import HOUR, MIB, SECOND
from tenure.schemas.usage import DEFAULT_USAGE_DAYS, USAGE_DAYS_KEPT
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import add_json, connect, duration, job_id
from tenure.services.cli.output.phrases import percent
from tenure.services.cli.output.report import (
    note_moves,
    print_report,
    print_rows_as_csv,
    print_series_as_csv,
)
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json

USAGE_HEADINGS = ("OF", "NAME", ">GPU-HOURS", ">LOAD", ">IDLE", ">GPU MEM", ">CPU-HOURS", ">RAM")
GIB = 1024**3


def configure_report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    meaning = f"{PERIOD_FORMS} (default: the policy's window)"
    add("period", nargs="?", metavar="PERIOD", help=meaning)
    add("--since", metavar="TIME", help="start at 2026-03-01T14:30, or 2h ago")
    add("--until", metavar="TIME", help="end then (default: now)")
    add("--pool", metavar="P", help="only this pool")
    add("--budget", metavar="B", help="only this budget and its subtree")
    add("--user", metavar="USER", help="only this user's jobs")
    meaning = f"what each row is: {', '.join(Grouping)}, or two as in budget,user (default: budget)"
    add("--by", action="append", metavar="WHAT", help=meaning)
    add("--interval", type=duration, metavar="D", help="with --json or --csv, add a time series")
    meaning = "charge the whole period at today's prices, as for use from before the first price"
    add("--current-prices", action="store_true", help=meaning)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--csv", action="store_true", help="print the rows as CSV, or with --interval the series")
    add("--json", action="store_true", help="print JSON, and nothing else")


def run_report(args: Namespace) -> None:
    if args.interval is not None and not (args.json or args.csv):
        raise BadInput("a table cannot show the series of --interval. Add --csv or --json.")
    filters = ("since", "until", "pool", "budget", "user", "interval", "current_prices")
    given = {name: getattr(args, name) for name in filters}
    report = connect().report(args.period, by=args.by or Grouping.BUDGET, **given)
    if args.json:
        print_json(report)
    elif report.series:
        print_series_as_csv(report.series)
    elif args.csv:
        print_rows_as_csv(report)
    else:
        print_report(report)
    if not args.json:
        note_moves(report)


def configure_usage(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--job", type=job_id, metavar="ID", help="a job, array or task, over all its runs")
    add("--user", metavar="USER", help="a user, and their largest jobs")
    add("--budget", metavar="B", help="a budget, its subtree and its largest jobs")
    meaning = f"cover the last N days, from 1 to {USAGE_DAYS_KEPT} (default: %(default)s)"
    parser.add_argument("--days", type=int, default=DEFAULT_USAGE_DAYS, metavar="N", help=meaning)
    add_json(parser)


def run_usage(args: Namespace) -> None:
    views = connect().usage(job=args.job, user=args.user, budget=args.budget, days=args.days)
    if args.json:
        print_json(views)
    elif not any(view.gpu_seconds or view.peak_memory_bytes for view in views):
        of = f" of {views[0].scope} {views[0].name}" if views else ""
        within = "" if args.job else f" in the last {plural(args.days, 'day')}"
        note(f"there are no samples{of}{within}. One is taken every [usage] interval.")
    else:
        print_table(USAGE_HEADINGS, map(_usage_row, views))
        if any(view.gpu_seconds and view.mean_load is None for view in views):
            note("a dash means unknown: pretend GPUs, MIG and very short runs give no load.")


def _usage_row(view: UsageView) -> tuple[object, ...]:
    return (
        view.scope,
        view.name,
        _hours(view.gpu_seconds),
        percent(view.mean_load, 0),
        percent(view.idle_part, 0),
        _size(view.peak_gpu_memory_bytes),
        _hours(view.cpu_seconds),
        _size(view.peak_memory_bytes),
    )


def _hours(seconds: float) -> str:
    hours = seconds * SECOND / HOUR
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.2f}"


def _size(size: int | None) -> str | None:
    if size is None:
        return None
    return f"{size / MIB:.0f} MiB" if size < GIB else f"{size / GIB:,.1f} GiB"
