"""`tenure serve`: each service as a process of its own."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.schemas.config.reading import read_cluster_file
from tenure.services.api.server import ApiServer
from tenure.services.cli.commands.runtime_flags import (
    add_account_flag,
    add_listen_flags,
    add_storage_flags,
)
from tenure.services.client.home import Home
from tenure.services.decision.service import DecisionService
from tenure.services.provider.providers import check_providers
from tenure.services.runtime import listener as listening
from tenure.services.runtime import standalone, storage
from tenure.services.runtime.bootstrap import admin_token, seed_config
from tenure.services.runtime.home_files import lock_home, make_private_folder
from tenure.services.runtime.process import announce_and_wait, run_until_stopped, service_group
from tenure.services.runtime.processor import processor_for
from tenure.services.runtime.start_checks import (
    check_log,
    refuse_newer_hosts,
    trim_store_to_journal,
)


def configure_serve(parser: ArgumentParser) -> None:
    services = parser.add_subparsers(required=True, metavar="SERVICE")
    parsers = {}
    for name, serve, summary in (
        ("decision", _decide, "decide; of several, one leads and the others follow"),
        ("processor", _process, "keep the SQL tables up to date with the journal"),
        ("api", _answer, "answer clients and agents; several may run"),
        ("admin-token", _print_token, "print an administrator's token, and keep it in the home"),
    ):
        parsers[name] = services.add_parser(name, help=summary, allow_abbrev=False)
        parsers[name].set_defaults(serve=serve)
        add_storage_flags(parsers[name])
    parsers["decision"].add_argument(
        "--config", type=Path, metavar="FILE", help="the cluster.toml that seeds a new cluster"
    )
    add_provider_flags(parsers["decision"])
    add_listen_flags(parsers["api"])


def run_serve(args: Namespace) -> None:
    form = "plain" if os.isatty(2) else "json"
    run_until_stopped(args.serve(args, Home.find()), log_form=form)


async def _decide(args: Namespace, home: Home) -> None:
    config = read_cluster_file(args.config).config if args.config else None
    if config is not None:
        check_providers(config)
    providers = standalone.providers(args, home)
    chosen = storage.chosen(args, home)
    refuse_newer_hosts(home)
    make_private_folder(home.path)
    # Only Kafka holds elections. Two deciders on one file would depose each other for ever.
    with nullcontext() if chosen.kafka else lock_home(home):
        async with storage.opened_log(args, create=True) as log, service_group() as start:
            await check_log(home, chosen, log)
            decider = DecisionService(log, home.snapshots, provider=providers)
            start("decision service", decider.run)
            if config is not None:
                await seed_config(
                    log, await Replica.restore(log, home.snapshots), config, args.config
                )
            await announce_and_wait("to lead, or to follow the decision service that does")


async def _process(args: Namespace, home: Home) -> None:
    chosen = storage.chosen(args, home)
    async with storage.opened(args, create=True) as (log, database), service_group() as start:
        await check_log(home, chosen, log)
        start("processor", processor_for(chosen, log, database, home.snapshots).run)
        await announce_and_wait("to keep the SQL tables")


async def _answer(args: Namespace, home: Home) -> None:
    make_private_folder(home.path)
    listener = listening.listen(args, home)
    async with (
        storage.opened(args, create=True) as (log, database),
        service_group() as start,
    ):
        await check_log(home, storage.chosen(args, home), log)
        await trim_store_to_journal(home, log, database)
        api = ApiServer(log, database, listener.socket, listener.tls, home.snapshots)
        start("API", api.run)
        await api.ready.wait()
        listening.save_address(listener, home)
        await announce_and_wait(f"at {listener.url}")


async def _print_token(args: Namespace, home: Home) -> None:
    async with storage.opened_database(args) as database:
        print(await admin_token(home, database))


def add_provider_flags(parser: ArgumentParser) -> None:
    add_account_flag(parser, "every job of a tier whose provider is local")
    add = parser.add_argument_group("for the new hosts of elastic pools").add_argument
    add(
        "--url",
        default=os.environ.get("TENURE_URL"),
        help="where they find the API (default: $TENURE_URL, else that of an API on this home)",
    )
    add(
        "--ca-file",
        type=Path,
        metavar="FILE",
        default=os.environ.get("TENURE_CA_FILE") or None,
        help="the certificate that they trust for it (default: $TENURE_CA_FILE)",
    )
