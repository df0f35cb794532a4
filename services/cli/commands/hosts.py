"""`tenure hosts`: a row for each host."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli.cluster_tables import print_hosts
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="only this pool's")
    add_json(parser)


def run(args: Namespace) -> None:
    hosts = [host for host in connect().hosts() if args.pool in (None, host.pool)]
    if args.json:
        print_json(hosts)
    elif hosts:
        print_hosts(hosts)
    elif args.pool is not None:
        note(f"pool {args.pool!r} has no host. `tenure pools` lists the pools.")
    else:
        note("no host has joined. Run `tenure agent` on one.")
