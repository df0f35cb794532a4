"""`tenure login`, `logout`, `token` and `dashboard`: who you are to a cluster."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from getpass import getpass
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.people import LINK_LIFETIME, Role, TokenView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.system.loopback import server_uid
from tenure.schemas.system.text_files import read_text
from tenure.schemas.units import DAY, format_duration, seconds
from tenure.services.cli.commands import host_tokens
from tenure.services.cli.commands.arguments import actions_of, connect, duration, whole_number
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json, print_line, print_result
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

ENDED_TOKENS_SHOWN_FOR = 30 * DAY


def configure_login(parser: ArgumentParser) -> None:
    parser.epilog = (
        "On a cluster with single sign-on, it prints a link to open in a browser on any machine. "
        "Otherwise it prompts for a token, or reads one from standard input."
    )
    meaning = "such as https://head.example:8443 (default: that of your last login)"
    parser.add_argument("url", nargs="?", metavar="URL", help=meaning)
    meaning = "use single sign-on even if standard input is no terminal"
    parser.add_argument("--sso", action="store_true", help=meaning)
    roles = [Role.RESEARCHER, Role.OPERATOR, Role.AUDITOR, Role.ADMIN]
    meaning = f"which of your roles to sign on with: {', '.join(roles)}"
    parser.add_argument("--role", choices=list(map(str, roles)), metavar="ROLE", help=meaning)
    parser.add_argument("--ca-file", type=Path, metavar="FILE", help="the certificate to trust")


def run_login(args: Namespace) -> None:
    home = _personal_home()
    if not (args.url or home.url_file.exists()):
        raise BadInput("name the cluster, as in `tenure login https://head.example:8443`.")
    url = str(parse_address(args.url or read_text(home.url_file)))
    ca_file = args.ca_file or os.environ.get("TENURE_CA_FILE")
    certificate = read_text(Path(ca_file)).encode() if ca_file else None
    secret = _get_token(Client(url, ca_file=ca_file), args)
    token = Client(url, secret, ca_file=ca_file).whoami()
    _save_login(home, url, secret, certificate, _server_uid(url))
    budgets = f", in {names}" if (names := _budgets_of(token)) else ""
    until = f", until {limit}" if (limit := _fixed_limit(token)) else ""
    print_line(f"You are {token.user} ({token.role}) at {url}{budgets}{until}.")
    if overriding := [name for name in ("TENURE_URL", "TENURE_TOKEN") if os.environ.get(name)]:
        note(f"note: unset {' and '.join(overriding)}, which would override this login.")


def _fixed_limit(token: TokenView) -> str | None:
    return format_time(token.expires) if token.expires and not token.renews_for else None


def _personal_home() -> Home:
    """Refuse a cluster's own home, where a login would replace the administrator's token."""
    home = Home.find()
    if home.has_cluster():
        raise BadInput(
            f"{home.path} is a cluster's own home, and holds its administrator's token. "
            "Set TENURE_HOME to another folder."
        )
    return home


def _get_token(client: Client, args: Namespace) -> str:
    """A token on standard input is taken without asking the cluster about single sign-on."""
    start, is_wanted = None, args.sso or args.role is not None
    try:
        start = client.begin_sign_in() if is_wanted or sys.stdin.isatty() else None
    except (Denied, NotFound, Unavailable) as error:  # A token works while the provider is down.
        if is_wanted:
            raise
        if isinstance(error, Unavailable):
            note(f"note: {error}")
    if start is None:
        return _read_secret(
            "Token: ", "no token was given. Paste the one that an administrator made for you."
        )
    note("Open this link in a browser on any machine, and sign in:")
    print(start.url, flush=True)
    typed = _read_secret(
        "The code that the page shows (or a token): ",
        "no code was given. Run this again, and paste it.",
    )
    if typed.startswith("tenure_"):
        return typed
    return client.finish_sign_in(start, typed, role=args.role).secret or ""


def _read_secret(prompt: str, if_empty: str) -> str:
    """It is never an argument, since other accounts can see those."""
    try:
        typed = getpass(prompt) if sys.stdin.isatty() else sys.stdin.readline()
    except (EOFError, UnicodeError):
        typed = ""
    if secret := typed.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").strip():
        return secret
    raise BadInput(if_empty)


def _server_uid(url: str) -> int | None:
    """The account that serves a plain HTTP address. Another could later take that loopback port."""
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
        # The old token is removed first, so that it is never sent to the new address.
        home.token_file.unlink(missing_ok=True)
        home.server_uid_file.unlink(missing_ok=True)
    if uid is not None:
        write_private(home.server_uid_file, f"{uid}\n".encode())
    write_private(home.url_file, f"{url}\n".encode())
    if certificate:
        write_private(home.ca_file, certificate)
    write_private(home.token_file, f"{secret}\n".encode())


def configure_logout(parser: ArgumentParser) -> None:
    parser.add_argument("--revoke", action="store_true", help="also revoke the token")


def run_logout(args: Namespace) -> None:
    home = _personal_home()
    if not home.token_file.exists():
        print("You are not logged in.")
        return
    if args.revoke:
        client = Client(*(read_text(file).strip() for file in (home.url_file, home.token_file)))
        with suppress(Denied):  # The token has expired, or is already revoked.
            client.revoke_token(client.whoami().id)
    for file in (home.token_file, home.url_file, home.ca_file, home.server_uid_file):
        with reporting_write_errors(file):
            file.unlink(missing_ok=True)
    print(f"You are logged out{', and the token is revoked' if args.revoke else ''}.")


def configure_dashboard(parser: ArgumentParser) -> None:
    meaning = "whom the link signs in, if you are an administrator (default: you)"
    parser.add_argument("user", nargs="?", metavar="USER", help=meaning)


def run_dashboard(args: Namespace) -> None:
    link = connect().sign_in_link(args.user)
    print(link.at(str(EndpointFinder(None, None, None).endpoint().address)), flush=True)
    note(f"It signs in as {link.user}, and works once within {format_duration(LINK_LIFETIME)}.")


def configure_token(parser: ArgumentParser) -> None:
    add_action = actions_of(parser, "create | list | renew | revoke | rotate", abbrev=True)
    create = add_action("create", _create_token, "create a token, and print it once")
    add = create.add_argument
    add_owner = create.add_mutually_exclusive_group(required=True).add_argument
    add_owner("user", nargs="?", metavar="USER", help="the person that it is for")
    meaning = "the host whose agent it is for; with a list or a selector, each host gets one"
    add_owner("--host", action="append", metavar="HOST", help=meaning)
    add_owner("--join", action="store_true", help="one with which any number of new hosts can join")
    meaning = "a budget that they join, or manage if a manager; the first given is their default"
    add("--budget", action="append", default=[], metavar="B", help=meaning)
    roles = [role.value for role in Role if role is not Role.JOIN]
    add("--role", choices=roles, metavar="ROLE", help=f"{', '.join(roles)} (default: researcher)")
    meaning = "how long it lasts (default: for ever, or a day for a join token)"
    add("--lifetime", type=duration, metavar="D", help=meaning)
    add("--renewable", action="store_true", help="count the lifetime from its last use")
    add_action("renew", _renew_token, "replace your token with a new one")
    listing = add_action("list", _list_tokens, "list your tokens; an administrator sees everyone's")
    meaning = "add every revoked or expired token (the table has those of the last 30 days)"
    listing.add_argument("--all", action="store_true", help=meaning)
    revoke = add_action("revoke", _revoke_token, "revoke a token")
    revoke.add_argument("token", type=whole_number, metavar="ID", help="from `tenure token list`")
    meaning = "have hosts replace the tokens that they got with a join token"
    host_tokens.configure_rotate(add_action("rotate", host_tokens.rotate_tokens, meaning))


def _create_token(args: Namespace) -> None:
    if args.join or args.host:
        (host_tokens.create_join_token if args.join else host_tokens.create_host_tokens)(args)
        return
    user, role = args.user or "", args.role or Role.RESEARCHER
    token = connect().create_token(
        user, role=role, budgets=args.budget, lifetime=args.lifetime, renewable=args.renewable
    )
    if args.json:
        print_json(token)
        return
    print(token.secret, flush=True)
    use = "`tenure agent`" if token.role is Role.AGENT else "`tenure login` or TENURE_TOKEN"
    note(f"token {token.id} of {token.user} ({token.role}) is shown only once. Use it with {use}.")


def _renew_token(args: Namespace) -> None:
    """A token from the home is replaced there. One from TENURE_TOKEN is printed."""
    home = None if os.environ.get("TENURE_TOKEN") else _personal_home()
    if home and not os.access(home.path, os.W_OK) and home.token_file.exists():
        raise BadInput(f"a new token could not be saved in {home.path}. Make it writable.")
    token = connect().renew_token()
    if home and read_text(home.token_file).strip() != token.secret:
        print(token.secret, flush=True)  # The old one is revoked, so this must not be lost.
        raise Unavailable(
            f"the new token could not be saved in {home.token_file}. Check that its disk has free "
            "space, and give the token above to `tenure login`."
        )
    if args.json:
        print_json(replace(token, secret=None) if home else token)
        return
    if not home:
        print(token.secret, flush=True)
    limit = _fixed_limit(token)
    until = f" It still expires at {limit}." if limit else ""
    note(f"token {token.id} has replaced your old one, which is revoked.{until}")


def _list_tokens(args: Namespace) -> None:
    """Programs take the JSON for the tokens that work, so it has no others unless they ask."""
    tokens = connect().tokens(ended=args.all or not args.json)
    since = 0 if args.all else time.time() - seconds(ENDED_TOKENS_SHOWN_FOR)
    recent = [each for each in tokens if (each.revoked or each.expires or since) >= since]
    print_result(recent, args.json, _print_tokens)


def _print_tokens(tokens: list[TokenView]) -> None:
    headings = ">ID", "USER", "ROLE", "CREATED", "BY", "LAST USED", "STATE", "BUDGETS"
    print_table(headings, map(_token_row, tokens))


def _token_row(token: TokenView) -> tuple[object, ...]:
    maker = f"join token {token.joined_with}" if token.joined_with else token.made_by
    made = format_time(token.created), maker or None
    used = token.last_used and format_time(token.last_used)
    return token.id, token.user, token.role, *made, used, _state(token), _budgets_of(token) or None


def _state(token: TokenView) -> str:
    if token.revoked is not None:
        by = f" by {token.revoked_by}" if token.revoked_by else ""
        return f"revoked {format_time(token.revoked)}{by}"
    if token.rotation_asked is not None:
        return f"to be rotated, since {format_time(token.rotation_asked)}"
    if token.expires is None:
        return "valid"
    if token.renews_for and token.expires > time.time():
        return "valid, renews itself"
    return f"{'expires' if token.expires > time.time() else 'expired'} {format_time(token.expires)}"


def _budgets_of(token: TokenView) -> str:
    return ", ".join(dict.fromkeys((*token.budgets, *token.manages)))


def _revoke_token(args: Namespace) -> None:
    token = connect().revoke_token(args.token)
    if args.json:
        print_json(token)
    else:
        print_line(f"token {token.id} of {token.user} is revoked")
