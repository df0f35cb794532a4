"""`tenure serve`: runs one service as a process of its own."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from tenure.schemas.config.reading import read_cluster_file
from tenure.services.cli.commands import runtime_flags as flags
from tenure.services.client.endpoint import parse_address
from tenure.services.provider.providers import check_providers
from tenure.services.runtime.bootstrap import admin_token
from tenure.services.runtime.process import Work, run_until_stopped
from tenure.services.runtime.standalone import serve_api, serve_decisions, serve_processor

Serve = Callable[[Namespace], Work]


def configure_serve(parser: ArgumentParser) -> None:
    services = parser.add_subparsers(required=True, metavar="SERVICE")

    def add_service(name: str, serve: Serve, summary: str) -> ArgumentParser:
        service = services.add_parser(name, help=summary, allow_abbrev=False)
        service.set_defaults(serve=serve)
        flags.add_storage_flags(service)
        return service

    _add_decision_flags(add_service("decision", _decision, "schedule jobs; of several, one leads"))
    add_service("processor", _processor, "keep the SQL tables up to date with the journal")
    flags.add_listen_flags(add_service("api", _api, "serve clients and agents; several may run"))
    add_service("admin-token", _admin_token, "print an administrator's token, and save it")


def run_serve(args: Namespace) -> None:
    run_until_stopped(args.serve(args), log_format="plain" if os.isatty(2) else "json")


def _add_decision_flags(parser: ArgumentParser) -> None:
    meaning = "the cluster.toml that a new cluster starts with"
    parser.add_argument("--config", type=Path, metavar="FILE", help=meaning)
    flags.add_account_flag(parser, "every job of a tier whose provider is local")
    add = parser.add_argument_group("for the new hosts of elastic pools").add_argument
    meaning = "where they find the API (default: $TENURE_URL, else the API on this home)"
    add("--url", default=os.environ.get("TENURE_URL"), help=meaning)
    meaning = "the certificate that they trust for the API (default: $TENURE_CA_FILE)"
    ca_file = os.environ.get("TENURE_CA_FILE") or None
    add("--ca-file", type=Path, metavar="FILE", default=ca_file, help=meaning)


async def _decision(args: Namespace) -> None:
    config = read_cluster_file(args.config).config if args.config else None
    if config is not None:
        check_providers(config)
    if args.url:
        parse_address(args.url)  # Report a bad URL now, and not when a pool first grows.
    await serve_decisions(
        flags.storage_from(args),
        config=config,
        config_file=args.config,
        accounts=flags.account_mode(args),
        api_url=args.url,
        ca_file=args.ca_file,
    )


async def _processor(args: Namespace) -> None:
    await serve_processor(flags.storage_from(args))


async def _api(args: Namespace) -> None:
    await serve_api(flags.storage_from(args), flags.listen_options_from(args))


async def _admin_token(args: Namespace) -> None:
    storage = flags.storage_from(args)
    async with storage.open_database() as database:
        print(await admin_token(storage.home, database))
