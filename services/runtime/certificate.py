"""Checks the API's certificate before it is served, with a TLS handshake in memory.

That finds a wrong key, an expired certificate or a missing authority before any host does. It also
shows which name this machine's own clients must use, and which authority they must trust.
"""

import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tenure.schemas.errors import BadInput

MAX_HANDSHAKE_ROUNDS = 10


class Certificate(NamedTuple):
    chain: Path
    key: Path
    authority: Path | None  # None if the system already trusts it
    name: str
    context: ssl.SSLContext  # holds the very chain and key that were checked


def check_certificate(
    chain: Path, key: Path, authority: Path | None, name: str | None, likely: Sequence[str]
) -> Certificate:
    """If `name` is None, use the first of `likely` that the certificate covers, else its first."""
    server = _server_context(chain, key)
    try:
        authority, fields = _verify(server, [authority] if authority else [None, chain])
        name = name or _choose_name(fields, likely, chain)
        _handshake(server, authority, name)
    except (ssl.SSLError, UnicodeError) as error:
        raise BadInput(
            f"clients would refuse the certificate {chain}: "
            f"{str(getattr(error, 'verify_message', error)).rstrip('.')}. Renew it, name its "
            "authority with --tls-ca, or give a name that it is for with --advertise."
        ) from error
    return Certificate(chain, key, authority, name, server)


def _server_context(chain: Path, key: Path) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:
        raise BadInput(f"{key} has a passphrase. Write a key without one, with `openssl pkey`.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(chain, key, refuse_passphrase)
    except ssl.SSLError as error:
        raise BadInput(
            f"{chain} and {key} are not a certificate and its key. "
            "Give --tls-cert and --tls-key a matching pair, in PEM."
        ) from error
    except OSError as error:
        raise BadInput(
            f"cannot read {chain} and {key}: {error.strerror}. Check --tls-cert and --tls-key."
        ) from error
    return context


def _verify(server: ssl.SSLContext, authorities: Sequence[Path | None]) -> tuple[Path | None, Any]:
    """Return the first authority that signed the certificate, and the certificate's fields."""
    for authority in authorities[:-1]:
        with suppress(ssl.SSLError):
            return authority, _handshake(server, authority)
    return authorities[-1], _handshake(server, authorities[-1])


def _choose_name(fields: Any, likely: Sequence[str], chain: Path) -> str:
    listed = fields.get("subjectAltName", ())
    names: list[str] = [name for kind, name in listed if kind in ("DNS", "IP Address")]
    for name in (*likely, *names):
        if name in names and "*" not in name:
            return name
    raise BadInput(
        f"the certificate {chain} has no subjectAltName for one machine. "
        "Give the name that clients are to use with --advertise."
    )


def _handshake(server: ssl.SSLContext, authority: Path | None, name: str | None = None) -> Any:
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise BadInput(
            f"cannot read a certificate from {authority}. Give --tls-ca a file in PEM."
        ) from error
    context.check_hostname = name is not None
    context.verify_flags &= ~ssl.VERIFY_X509_PARTIAL_CHAIN  # Python before 3.13 does not set it.
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(to_client, to_server, server_hostname=name)
    ends = (client, server.wrap_bio(to_server, to_client, server_side=True))
    for end in ends * MAX_HANDSHAKE_ROUNDS:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return client.getpeercert()
