"""The flags that configure `services/runtime`: storage, the API's address, and jobs' accounts."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from tenure.schemas.system.loopback import LOOPBACK
from tenure.services.agent.account_mode import AccountMode
from tenure.services.client.home import Home
from tenure.services.runtime.listener import ListenOptions
from tenure.services.runtime.storage import Storage


def add_storage_flags(parser: ArgumentParser) -> None:
    add, env = parser.add_argument, os.environ.get
    meaning = "the Kafka that holds the log (default: $TENURE_KAFKA, else what this home last used)"
    add("--kafka", metavar="HOST:PORT", default=env("TENURE_KAFKA"), help=meaning)
    meaning = "a postgresql:// URL (default: $TENURE_DATABASE, else what this home last used)"
    add("--database", metavar="URL", default=env("TENURE_DATABASE"), help=meaning)
    meaning = "the keys to secrets (default: $TENURE_KEY_FILE, else what this home last used)"
    add("--key-file", metavar="FILE", default=env("TENURE_KEY_FILE"), help=meaning)


def storage_from(args: Namespace) -> Storage:
    return Storage(Home.find(), args.kafka, args.database, args.key_file)


def add_listen_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the API's address").add_argument
    add("--port", type=_port, metavar="N", help="default: this home's last port, or a free one")
    meaning = "the address to listen on; off loopback it needs TLS (default: %(default)s)"
    add("--listen", default=LOOPBACK, metavar="ADDRESS", help=meaning)
    add("--tls-cert", type=Path, metavar="FILE", help="the server's certificate chain, in PEM")
    add("--tls-key", type=Path, metavar="FILE", help="its private key, in PEM")
    add("--tls-ca", type=Path, metavar="FILE", help="its CA, unless the system trusts that CA")
    meaning = "the name that clients use for this machine (default: from the certificate)"
    add("--advertise", metavar="NAME", help=meaning)


def listen_options_from(args: Namespace) -> ListenOptions:
    return ListenOptions(
        args.listen, args.port, args.tls_cert, args.tls_key, args.tls_ca, args.advertise
    )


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


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise ArgumentTypeError(f"{text!r} is not a port. Use a number up to 65535, or 0 for any.")
    return int(text)
