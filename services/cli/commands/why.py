"""`tenure why`: the reason that binds, the promise, and what would start sooner."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import Why
from tenure.services.cli.flags import add_json, connect, job_id
from tenure.services.cli.phrases import deadline
from tenure.services.cli.tables import print_fields, print_json


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("job", type=job_id, metavar="ID")
    add_json(parser)


def run(args: Namespace) -> None:
    why = connect().why(args.job)
    if args.json:
        print_json(why)
    else:
        print_why(why)


def print_why(why: Why) -> None:
    print_fields(
        ("reason", why.reason),
        ("place in line", why.place_in_line),
        ("starts by", None if why.start_by is None else deadline(why.start_by)),
        *(("sooner", change) for change in why.sooner),
    )
