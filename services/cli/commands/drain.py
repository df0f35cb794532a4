"""`tenure drain`: takes hosts out of use, and breaks no protection."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import HostView
from tenure.schemas.units import plural
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.phrases import deadline
from tenure.services.cli.tables import print_json


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST")
    parser.add_argument("--reason", default="", metavar="TEXT", help="what `tenure hosts` shows")
    add_json(parser)


def run(args: Namespace) -> None:
    print_host(connect().drain(args.host, args.reason), args.json)


def print_host(host: HostView, as_json: bool) -> None:
    if as_json:
        print_json(host)
    elif host.empty_by is None:
        print(f"{host.name} is {host.state}")
    else:
        runs = plural(len(host.jobs), "run")
        print(
            f"{host.name} is {host.state}: it has {runs}, and is empty by {deadline(host.empty_by)}"
        )
