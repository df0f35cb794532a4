"""`tenure hosts`: a row for each host, and the removal of those that are retired."""

from argparse import ArgumentParser, Namespace
from functools import partial

from tenure.services.cli.cluster_tables import print_hosts
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="only this pool's")
    add_json(parser)
    meaning = "take lost hosts out of the cluster"
    verbs = parser.add_subparsers(dest="verb")
    remove = verbs.add_parser("remove", help=meaning, description=meaning, allow_abbrev=False)
    remove.epilog = "A host whose agent starts again joins anew, unless its token is revoked."
    remove.add_argument("hosts", nargs="+", metavar="HOST")
    remove.add_argument("--reason", default="", metavar="TEXT", help="why, for the journal")
    add_json(remove)


def run(args: Namespace) -> int:
    if args.verb is None:
        _list(args)
        return 0
    remove = partial(connect().remove_host, reason=args.reason)
    return for_each(args.hosts, remove, lambda host: f"{host.name} is removed", args.json)


def _list(args: Namespace) -> None:
    hosts = [host for host in connect().hosts() if args.pool in (None, host.pool)]
    if args.json:
        print_json(hosts)
    elif hosts:
        print_hosts(hosts)
    elif args.pool is not None:
        note(f"pool {args.pool!r} has no host. `tenure pools` lists the pools.")
    else:
        note("no host has joined. Run `tenure agent` on one.")
