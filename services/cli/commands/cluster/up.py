"""`tenure up`: every service in one process, with its data in the home."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.schemas.config.cluster import Config
from tenure.schemas.config.reading import ClusterFile, read_cluster_file
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.hosts import HostSpec
from tenure.schemas.wording import plural
from tenure.services.cli.commands.runtime_flags import (
    account_mode,
    add_account_flag,
    add_listen_flags,
    add_storage_flags,
)
from tenure.services.cli.output.terminal import note
from tenure.services.client.client import AsyncClient
from tenure.services.client.home import Home
from tenure.services.provider.providers import check_providers, with_local_tiers
from tenure.services.runtime import listener as listening
from tenure.services.runtime.home_files import is_output_shared, lock_home
from tenure.services.runtime.process import announce, announce_and_wait, run_until_stopped

OwnHosts = tuple[HostSpec, ...] | None  # None is this machine, as its agent finds it


def configure_up(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="the cluster.toml that seeds a new cluster; `tenure apply` changes one that exists",
    )
    hosts = parser.add_mutually_exclusive_group()
    hosts.add_argument(
        "--pretend",
        action="store_true",
        help="run the file's [[hosts]] and tiers, with make-believe GPUs, and not this machine",
    )
    hosts.add_argument(
        "--no-local-host",
        action="store_true",
        help="run no jobs here; hosts join with `tenure agent`",
    )
    add_account_flag(parser, "every job on this machine")
    add_storage_flags(parser)
    add_listen_flags(parser)


def run_up(args: Namespace) -> None:
    home = Home.find()
    file = read_cluster_file(args.config) if args.config else None
    hosts = _hosts(args, file)
    if file and file.hosts and not args.pretend:
        note(f"note: the [[hosts]] in {args.config} are left out. To run them, add --pretend.")
    config = _config(args, file) if file else None
    with lock_home(home):
        run_until_stopped(_serve(args, home, config, hosts))
    announce("Stopped. Running jobs go on, and the next `tenure up` on this home takes them back.")


async def _serve(args: Namespace, home: Home, config: Config | None, hosts: OwnHosts) -> None:
    listener = listening.listen(args, home)
    # The services take a second to load, so a mistake is reported before they do.
    from tenure.services.runtime.all_in_one import all_services

    if hosts == () and not args.pretend:
        where = "no host of its own"
        advice = "For each host, run `tenure token create --host NAME`, then `tenure agent` there."
    else:
        where = "this machine as its host" if hosts is None else _pretend_hosts(hosts, config)
        advice = account_mode(args).describe()
    async with all_services(args, home, listener, config, hosts) as token:
        lines = f"at {listener.url} with {where}, and its data in {home.path}", advice
        await announce_and_wait("\n".join([*lines, await _invitation(listener, token)]))


async def _invitation(listener: listening.Listener, token: str) -> str:
    if is_output_shared():  # The link signs whoever opens it in as the administrator.
        return "Others may read this output, so run `tenure dashboard` for a link to the dashboard."
    try:
        async with AsyncClient(listener.url, token, ca_file=listener.ca_file) as client:
            link = await client.sign_in_link()
    except TenureError as fault:
        return f"There is no link to the dashboard: {fault}"
    return f"Dashboard: {link.at(listener.url)}\nIt works once. `tenure dashboard` prints another."


def _config(args: Namespace, file: ClusterFile) -> Config:
    config = with_local_tiers(file.config) if args.pretend else file.config
    check_providers(config)
    return config


def _pretend_hosts(hosts: tuple[HostSpec, ...], config: Config | None) -> str:
    tiers = sum(len(pool.tiers) for pool in config.pools) if config else 0
    counts = {"pretend host": len(hosts), "pretend tier": tiers}
    return " and ".join(plural(count, noun) for noun, count in counts.items() if count)


def _hosts(args: Namespace, file: ClusterFile | None) -> OwnHosts:
    if not args.pretend:
        return () if args.no_local_host else None
    if file is None or not (file.hosts or any(pool.tiers for pool in file.config.pools)):
        lack = f"{args.config} has none. Add" if file else "there is no --config. Give a file with"
        raise BadInput(
            f"--pretend runs the [[hosts]] of a cluster.toml, and {lack} these lines:\n"
            '  [[hosts]]\n  name = "h100"\n  count = 2\n  gpus = 8'
        )
    return file.hosts
