"""`tenure up`: runs every service in one process, with its data in the home."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.schemas.config.cluster import Config
from tenure.schemas.config.reading import ClusterFile, read_cluster_file
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.hosts import HostSpec
from tenure.schemas.wording import plural
from tenure.services.cli.commands import runtime_flags as flags
from tenure.services.cli.output.terminal import note
from tenure.services.client.client import AsyncClient
from tenure.services.provider.providers import check_providers, with_local_tiers
from tenure.services.runtime.home_files import lock_home
from tenure.services.runtime.listener import Listener, listen
from tenure.services.runtime.process import (
    announce,
    announce_and_wait,
    is_output_shared,
    run_until_stopped,
)
from tenure.services.runtime.storage import Storage

LocalHosts = tuple[HostSpec, ...] | None  # pretend hosts, or None for this machine as a real host


def configure_up(parser: ArgumentParser) -> None:
    meaning = "the cluster.toml that a new cluster starts with; later, use `tenure apply`"
    parser.add_argument("--config", type=Path, metavar="FILE", help=meaning)
    add = parser.add_mutually_exclusive_group().add_argument
    meaning = "run the file's [[hosts]] and tiers with simulated GPUs, in place of this machine"
    add("--pretend", action="store_true", help=meaning)
    add("--no-local-host", action="store_true", help="run no jobs on this machine")
    flags.add_account_flag(parser, "every job on this machine")
    flags.add_storage_flags(parser)
    flags.add_listen_flags(parser)


def run_up(args: Namespace) -> None:
    storage = flags.storage_from(args)
    file = read_cluster_file(args.config) if args.config else None
    hosts = _local_hosts(args, file)
    if file and file.hosts and not args.pretend:
        note(f"note: the [[hosts]] in {args.config} are left out. To run them, add --pretend.")
    config = _config(args, file) if file else None
    with lock_home(storage.home):
        run_until_stopped(_serve(args, storage, config, hosts))
    announce("Stopped. Running jobs go on, and the next `tenure up` on this home picks them up.")


async def _serve(
    args: Namespace, storage: Storage, config: Config | None, hosts: LocalHosts
) -> None:
    listener = listen(flags.listen_options_from(args), storage.home)
    # The services take a second to import, so mistakes in the flags are reported first.
    from tenure.services.runtime.all_in_one import all_services

    accounts = flags.account_mode(args)
    advice = accounts.describe()
    if args.no_local_host:
        advice = "Run `tenure token create --join`, and give that token to each `tenure agent`."
    async with all_services(
        storage,
        listener,
        config=config,
        config_file=args.config,
        hosts=hosts,
        accounts=accounts,
        is_pretend=args.pretend,
    ) as token:
        where = f"with {_describe_hosts(hosts, config, args)}, and its data in {storage.home.path}"
        lines = f"at {listener.url} {where}", advice
        await announce_and_wait("\n".join([*lines, await _dashboard_link(listener, token)]))


async def _dashboard_link(listener: Listener, token: str) -> str:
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


def _describe_hosts(hosts: LocalHosts, config: Config | None, args: Namespace) -> str:
    if hosts is None:
        return "this machine as its host"
    if args.no_local_host:
        return "no host of its own"
    tiers = sum(len(pool.tiers) for pool in config.pools) if config else 0
    counts = {"pretend host": len(hosts), "pretend tier": tiers}
    return " and ".join(plural(count, noun) for noun, count in counts.items() if count)


def _local_hosts(args: Namespace, file: ClusterFile | None) -> LocalHosts:
    if not args.pretend:
        return () if args.no_local_host else None
    if file is None or not (file.hosts or any(pool.tiers for pool in file.config.pools)):
        lack = f"{args.config} has none. Add" if file else "there is no --config. Give a file with"
        raise BadInput(
            f"--pretend runs the [[hosts]] of a cluster.toml, and {lack} these lines:\n"
            '  [[hosts]]\n  name = "h100"\n  count = 2\n  gpus = 8'
        )
    return file.hosts
