"""Gives a decision service that runs by itself the providers of its elastic pools."""

import os
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from tenure.schemas.errors import Unavailable
from tenure.services.cli.commands.runtime_flags import account_mode, add_account_flag
from tenure.services.client.endpoint import parse_address
from tenure.services.client.home import Home
from tenure.services.provider.joining import ApiAddress
from tenure.services.provider.providers import Providers
from tenure.services.runtime import storage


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


def providers(args: Namespace, home: Home) -> Providers:
    if args.url:
        parse_address(args.url)
    database = partial(storage.opened_database, args)
    return Providers(home.local_hosts, database, partial(_api, args, home), account_mode(args))


def address(url: str, ca_file: Path | None) -> ApiAddress:
    return ApiAddress(url, str(ca_file.absolute()) if ca_file else "")


def _api(args: Namespace, home: Home) -> ApiAddress:
    """Looked for at each use, since the API may start after this service."""
    if args.url:
        return address(args.url, args.ca_file)
    if not home.url_file.exists():
        raise Unavailable("the API's address is unknown. Give `tenure serve decision` a --url")
    own = home.ca_file if home.ca_file.exists() else None
    return address(home.url_file.read_text(errors="replace").strip(), args.ca_file or own)
