"""`tenure undrain`: puts a host back in use."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli.commands.drain import print_host
from tenure.services.cli.flags import add_json, connect


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST")
    add_json(parser)


def run(args: Namespace) -> None:
    print_host(connect().undrain(args.host), args.json)
