"""`tenure dashboard`: prints a link that signs a browser in."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.sign_in import LINK_LIFETIME
from tenure.schemas.units import format_duration
from tenure.services.cli.flags import connect
from tenure.services.cli.terminal import note
from tenure.services.client.endpoint import Locator


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "user",
        nargs="?",
        metavar="USER",
        help="for an administrator: whom it signs in (default: you)",
    )


def run(args: Namespace) -> None:
    link = connect().sign_in_link(args.user)
    print(link.at(str(Locator(None, None, None).endpoint().address)), flush=True)
    note(f"It signs in as {link.user}, once, within {format_duration(LINK_LIFETIME)}.")
