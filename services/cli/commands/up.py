"""`tenure up`: every service in one process, with its data in the home."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.schemas.cluster_file import ClusterFile, read_cluster_file
from tenure.schemas.config import Config
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import plural
from tenure.services.cli import backends
from tenure.services.cli.startup import listening
from tenure.services.cli.startup.account import account
from tenure.services.cli.startup.foreground import ready, run_until_stopped, say
from tenure.services.cli.startup.home_lock import locked
from tenure.services.cli.terminal import note
from tenure.services.client.home import Home

OwnHosts = tuple[HostSpec, ...] | None  # None is this machine, as its agent finds it


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="a cluster.toml with budgets, policy and checks (default: the cluster keeps its own)",
    )
    hosts = parser.add_mutually_exclusive_group()
    hosts.add_argument(
        "--pretend",
        action="store_true",
        help="run the file's [[hosts]], whose GPUs are make-believe, and not this machine",
    )
    hosts.add_argument(
        "--no-local-host",
        action="store_true",
        help="run no jobs here; hosts join with `tenure agent`",
    )
    backends.add_flags(parser)
    listening.add_flags(parser)


def run(args: Namespace) -> None:
    home = Home.find()
    file = read_cluster_file(args.config) if args.config else None
    hosts = _hosts(args, file)
    if file and file.hosts and not args.pretend:
        note(f"note: the [[hosts]] in {args.config} are left out. To run them, add --pretend.")
    with locked(home):
        run_until_stopped(_serve(args, home, file.config if file else None, hosts))
    say("Stopped. Running jobs go on, and the next `tenure up` on this home takes them back.")


async def _serve(args: Namespace, home: Home, config: Config | None, hosts: OwnHosts) -> None:
    listener = listening.listen(args, home)
    # The services take a second to load, so a mistake is reported before they do.
    from tenure.services.cli.startup.all_services import all_services

    if hosts == ():
        where = "no host of its own"
        advice = "For each host, run `tenure token create --host NAME`, then `tenure agent` there."
    else:
        where = plural(len(hosts), "pretend host") if hosts else "this machine as its host"
        advice = f"Jobs here run as the account {account()}, whoever submits them."
    async with all_services(args, home, listener, config, hosts):
        await ready(f"at {listener.url} with {where}, and its data in {home.path}\n{advice}")


def _hosts(args: Namespace, file: ClusterFile | None) -> OwnHosts:
    if not args.pretend:
        return () if args.no_local_host else None
    if file is None or not file.hosts:
        lack = f"{args.config} has none. Add" if file else "there is no --config. Give a file with"
        raise BadInput(
            f"--pretend runs the [[hosts]] of a cluster.toml, and {lack} these lines:\n"
            '  [[hosts]]\n  name = "h100"\n  count = 2\n  gpus = 8'
        )
    return file.hosts
