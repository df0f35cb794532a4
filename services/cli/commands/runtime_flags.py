"""The flag by which a team that trusts each other runs all its jobs as one account."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from tenure.schemas.system.loopback import LOOPBACK
from tenure.services.agent.account_mode import AccountMode


def add_account_flag(parser: ArgumentParser, jobs: str = "every job") -> None:
    parser.add_argument(
        "--shared-account",
        action="store_true",
        help=f"run {jobs} as this account, whoever submits it. Anyone who can submit can then "
        "read this account's files and tokens (default: a job runs as its owner, or is refused)",
    )


def account_mode(
    args: Namespace, default: AccountMode = AccountMode.OWNERS_AND_ROOT
) -> AccountMode:
    return AccountMode.SHARED if args.shared_account else default


def add_storage_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--kafka",
        metavar="HOST:PORT",
        default=os.environ.get("TENURE_KAFKA"),
        help="keep the log in Kafka (default: $TENURE_KAFKA, else as this home last did)",
    )
    parser.add_argument(
        "--database",
        metavar="URL",
        default=os.environ.get("TENURE_DATABASE"),
        help="keep SQL in postgresql://... (default: $TENURE_DATABASE, else as this home last did)",
    )


def add_listen_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the API's address").add_argument
    add("--port", type=_port, metavar="N", help="default: this home's last port, or a free one")
    add("--listen", default=LOOPBACK, metavar="ADDRESS", help="off loopback it needs TLS")
    add("--tls-cert", type=Path, metavar="FILE", help="the server's certificate chain, in PEM")
    add("--tls-key", type=Path, metavar="FILE", help="its private key, in PEM")
    add("--tls-ca", type=Path, metavar="FILE", help="its authority, if that is your own")
    add(
        "--advertise",
        metavar="NAME",
        help="what clients call this machine (default: as --tls-cert)",
    )


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise ArgumentTypeError(f"{text!r} is no port. Use a number up to 65535, or 0 for any.")
    return int(text)
