"""`tenure doctor`: finds the usual set-up mistakes, and says how to mend each."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli import backends
from tenure.services.cli.doctor.examination import examine
from tenure.services.cli.doctor.findings import Level
from tenure.services.cli.flags import add_json
from tenure.services.cli.tables import print_json, print_table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        action="store_true",
        help="check this machine as a host, even if no agent runs here yet",
    )
    backends.add_flags(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    findings = list(examine(args))
    if args.json:
        print_json(findings)
    else:
        rows = ((each.level, each.check, each.message) for each in findings)
        print_table(("STATE", "CHECK", "FINDING"), rows)
    return 1 if any(each.level is Level.FAULT for each in findings) else 0
