"""Gives a decision service that runs by itself the providers of its elastic pools."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from tenure.schemas.errors import Unavailable
from tenure.services.cli.commands.runtime_flags import account_mode
from tenure.services.client.endpoint import parse_address
from tenure.services.client.home import Home
from tenure.services.provider.joining import ApiAddress
from tenure.services.provider.providers import Providers
from tenure.services.runtime import storage


def providers(args: Namespace, home: Home) -> Providers:
    if args.url:
        parse_address(args.url)
    database = partial(storage.opened_database, args)
    return Providers(home.local_hosts, database, partial(_api, args, home), account_mode(args))


def api_address(url: str, ca_file: Path | None) -> ApiAddress:
    return ApiAddress(url, str(ca_file.absolute()) if ca_file else "")


def _api(args: Namespace, home: Home) -> ApiAddress:
    """Looked for at each use, since the API may start after this service."""
    if args.url:
        return api_address(args.url, args.ca_file)
    if not home.url_file.exists():
        raise Unavailable("the API's address is unknown. Give `tenure serve decision` a --url")
    own = home.ca_file if home.ca_file.exists() else None
    return api_address(home.url_file.read_text(errors="replace").strip(), args.ca_file or own)
