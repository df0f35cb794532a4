"""`tenure login`: checks a token, and keeps it and the cluster's address in the home."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from getpass import getpass
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import LINK_LIFETIME, Role, TokenView
from tenure.schemas.system.loopback import server_uid
from tenure.schemas.system.text_files import read_text
from tenure.schemas.units import format_duration
from tenure.schemas.wording import printable
from tenure.services.cli.commands.arguments import add_json, connect, duration, identifier
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client import transport
from tenure.services.client.client import Client
from tenure.services.client.endpoint import Endpoint, EndpointFinder, parse_address
from tenure.services.client.errors import Denied
from tenure.services.client.home import Home
from tenure.services.runtime.home_files import (
    make_private_folder,
    reporting_write_errors,
    write_private,
)


def configure_login(parser: ArgumentParser) -> None:
    parser.epilog = "It asks for the token, or reads it from standard input."
    parser.add_argument("url", metavar="URL", help="such as https://head.example:8443")
    parser.add_argument("--ca-file", type=Path, metavar="FILE", help="the certificate to trust")


def run_login(args: Namespace) -> None:
    home, url = _personal_home(), str(parse_address(args.url))
    ca_file = args.ca_file or os.environ.get("TENURE_CA_FILE")
    certificate = read_text(Path(ca_file)).encode() if ca_file else None
    secret = _ask_for_token()
    token = Client(url, secret, ca_file=ca_file).whoami()
    _save_login(home, url, secret, certificate, _server_account(url))
    print(printable(f"You are {token.user} ({token.role}) at {url}{_terms(token)}."), flush=True)
    if overriding := [name for name in ("TENURE_URL", "TENURE_TOKEN") if os.environ.get(name)]:
        note(f"note: unset {' and '.join(overriding)}, which would override this.")


def _personal_home() -> Home:
    home = Home.find()
    if home.has_cluster():
        raise BadInput(
            f"{home.path} is a cluster's own home, and holds its administrator's token. "
            "Set TENURE_HOME to another folder."
        )
    return home


def _ask_for_token() -> str:
    """Never from an argument, which other accounts can see."""
    try:
        typed = getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()
    except (EOFError, UnicodeError):
        typed = ""
    if secret := typed.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").strip():
        return secret
    raise BadInput("no token was given. Paste the one that an administrator made for you.")


def _server_account(url: str) -> int | None:
    """Plain HTTP is on loopback, where another account could later take the port."""
    if (address := parse_address(url)).secure:
        return None
    with suppress(OSError), transport.connect(Endpoint(address, "", None), None).sock as connection:
        return server_uid(connection)
    return None


def _save_login(
    home: Home, url: str, secret: str, certificate: bytes | None, uid: int | None
) -> None:
    make_private_folder(home.path)
    with reporting_write_errors(home.token_file):
        home.token_file.unlink(missing_ok=True)  # first, so that it never goes to the new address
        home.server_uid_file.unlink(missing_ok=True)
    if uid is not None:
        write_private(home.server_uid_file, f"{uid}\n".encode())
    write_private(home.url_file, f"{url}\n".encode())
    if certificate:
        write_private(home.ca_file, certificate)
    write_private(home.token_file, f"{secret}\n".encode())


def _terms(token: TokenView) -> str:
    budgets = ", ".join(dict.fromkeys((*token.budgets, *token.manages)))
    until = "" if token.expires is None else f", until {format_time(token.expires)}"
    return f"{budgets and f', in {budgets}'}{until}"


# MERGED: `tenure logout`: forgets what `tenure login` kept.


def configure_logout(parser: ArgumentParser) -> None:
    parser.add_argument("--revoke", action="store_true", help="also end the token, everywhere")


def run_logout(args: Namespace) -> None:
    home = _personal_home()
    if not home.token_file.exists():
        print("You are not logged in.")
        return
    if args.revoke:
        client = Client(*(read_text(file).strip() for file in (home.url_file, home.token_file)))
        with suppress(Denied):  # It has ended already.
            client.revoke_token(client.whoami().id)
    for file in (home.token_file, home.url_file, home.ca_file, home.server_uid_file):
        with reporting_write_errors(file):
            file.unlink(missing_ok=True)
    print(f"You are logged out{', and the token is revoked' if args.revoke else ''}.")


# MERGED: `tenure dashboard`: prints a link that signs a browser in.


def configure_dashboard(parser: ArgumentParser) -> None:
    parser.add_argument(
        "user",
        nargs="?",
        metavar="USER",
        help="for an administrator: whom it signs in (default: you)",
    )


def run_dashboard(args: Namespace) -> None:
    link = connect().sign_in_link(args.user)
    print(link.at(str(EndpointFinder(None, None, None).endpoint().address)), flush=True)
    note(f"It signs in as {link.user}, once, within {format_duration(LINK_LIFETIME)}.")


# MERGED: `tenure token`: makes, lists and revokes the tokens of people and of hosts' agents.


def configure_token(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="create | list | revoke")
    create = actions.add_parser("create", help="make a token and print it, this once")
    whose = create.add_mutually_exclusive_group(required=True)
    whose.add_argument("user", nargs="?", metavar="USER", help="whose it is")
    whose.add_argument("--host", metavar="HOST", help="make it for this host's agent")
    create.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="B",
        help="a budget that they join, or as a manager manage; repeat for more, default first",
    )
    roles = [role.value for role in Role]
    create.add_argument(
        "--role", choices=roles, metavar="ROLE", help=f"{', '.join(roles)} (default: researcher)"
    )
    create.add_argument(
        "--lifetime", type=duration, metavar="D", help="how long it lasts (default: for ever)"
    )
    listing = actions.add_parser("list", help="list your tokens, or as an administrator all")
    revoke = actions.add_parser("revoke", help="end a token")
    revoke.add_argument("token", type=identifier, metavar="ID", help="from `tenure token list`")
    for action, perform in (
        (create, _create_token),
        (listing, _list_tokens),
        (revoke, _revoke_token),
    ):
        add_json(action)
        action.set_defaults(perform=perform)


def run_token(args: Namespace) -> None:
    args.perform(args)


def _create_token(args: Namespace) -> None:
    if args.host is not None and args.role not in (None, Role.AGENT):
        raise BadInput(f"a host's token has the role agent, not {args.role}. Leave out --role.")
    role = args.role or (Role.RESEARCHER if args.host is None else Role.AGENT)
    user = args.user or args.host or ""
    token = connect().create_token(user, role=role, budgets=args.budget, lifetime=args.lifetime)
    if args.json:
        print_json(token)
        return
    print(token.secret, flush=True)
    use = "its agent" if token.role is Role.AGENT else "`tenure login` or TENURE_TOKEN"
    note(f"token {token.id} is for {token.user} ({token.role}), for {use}. It is shown once.")


def _list_tokens(args: Namespace) -> None:
    tokens = connect().tokens()
    if args.json:
        print_json(tokens)
        return
    print_table((">ID", "USER", "ROLE", "CREATED", "EXPIRES", "BUDGETS"), map(_token_row, tokens))


def _token_row(token: TokenView) -> tuple[object, ...]:
    times = format_time(token.created), token.expires and format_time(token.expires)
    budgets = ", ".join(dict.fromkeys((*token.budgets, *token.manages)))
    return token.id, token.user, token.role, *times, budgets or None


def _revoke_token(args: Namespace) -> None:
    token = connect().revoke_token(args.token)
    if args.json:
        print_json(token)
    else:
        print(printable(f"token {token.id} of {token.user} is revoked"))
