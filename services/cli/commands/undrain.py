"""`tenure undrain`: ends a drain or maintenance, and gives a broken host another chance."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.cluster_views import HostView
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.phrases import host_situation


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("hosts", nargs="+", metavar="HOST")
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.hosts, connect().undrain, _outcome, args.json)


def _outcome(host: HostView) -> str:
    return ": ".join(filter(None, (f"{host.name} is {host.state}", host_situation(host))))
