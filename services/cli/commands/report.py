"""`tenure report`: the four metrics for a period, as a table, JSON or CSV."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.errors import BadInput
from tenure.schemas.periods import FORMS
from tenure.schemas.report import Grouping
from tenure.services.cli.flags import connect, duration
from tenure.services.cli.report_sheets import print_rows, print_series
from tenure.services.cli.report_tables import print_report
from tenure.services.cli.tables import print_json


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("period", nargs="?", metavar="PERIOD", help=f"{FORMS} (default: the policy's window)")
    add("--since", metavar="TIME", help="start at 2026-03-01T14:30, or 2h ago")
    add("--until", metavar="TIME", help="end then (default: now)")
    add("--pool", metavar="P", help="only this pool")
    add("--budget", metavar="B", help="only this budget and its subtree")
    add("--user", metavar="USER", help="only this user's jobs")
    meaning = "what each row is (default: budget)"
    add("--by", choices=[each.value for each in Grouping], default="budget", help=meaning)
    add("--interval", type=duration, metavar="D", help="with --json or --csv: add series")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--csv", action="store_true", help="print the rows, or else the series")
    form.add_argument("--json", action="store_true", help="print JSON, and nothing else")


def run(args: Namespace) -> None:
    if args.interval is not None and not (args.json or args.csv):
        raise BadInput("the table has no room for series. Add --csv or --json to --interval.")
    terms = ("since", "until", "pool", "budget", "user", "by", "interval")
    report = connect().report(args.period, **{name: getattr(args, name) for name in terms})
    if args.json:
        print_json(report)
    elif report.series:
        print_series(report.series)
    elif args.csv:
        print_rows(report)
    else:
        print_report(report)
