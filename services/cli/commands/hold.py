"""`tenure hold`: keeps waiting jobs out of the queue."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_jobs, add_json, connect
from tenure.services.cli.phrases import status_line


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "A held job loses its age, and any start that it was promised."
    add_jobs(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.jobs, connect().hold, status_line, args.json)
