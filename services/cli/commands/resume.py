"""`tenure resume`: lets jobs run again that were held for leaving hosts sick."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import status_line


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("jobs", type=identifier, nargs="+", metavar="ID")
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.jobs, connect().resume, status_line, args.json)
