"""Connecting to PostgreSQL: the options in its URL, TLS, and the remedy for each kind of failure.

asyncpg understands most of libpq's options, and sends any other to the server, which refuses it.
Those others are handled here.
"""

import os
import re
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from tenure.schemas.errors import BadInput
from tenure.schemas.system.loopback import is_loopback

CONNECT_SECONDS = 4
STATEMENT_SECONDS = 60

_HOST = re.compile(r"(?:\[([^]]+)\]|([^:]*))(?::([0-9]{0,5}))?")
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
# Options that asyncpg lacks, each with the values that are safe to ignore.
_UNSUPPORTED = {
    "gssdelegation": ("0",),
    "gssencmode": ("disable", "prefer"),
    "hostaddr": (),
    "load_balance_hosts": ("disable",),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslcrldir": (),
    "sslsni": ("1",),
}


class PostgresUrl:
    """A parsed `postgresql://` URL."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("postgresql", "postgres"):
                raise ValueError(parts.scheme)
            address = parts.netloc.rpartition("@")[2]
            options = _options_in(parts.query)
            hosts = _hosts_in(address or options.get("host") or os.environ.get("PGHOST", ""))
        except ValueError:
            raise BadInput(
                "the database's URL is not one that Tenure reads. "
                "Write postgresql://USER:PASSWORD@HOST:PORT/NAME, or the path of a SQLite file."
            ) from None
        self.name = f"postgresql://{address}{parts.path}"  # without the password

        _refuse_unsupported(options)
        _choose_tls(options, is_local="service" not in options and all(map(_is_local, hosts)))
        if fallback := options.pop("fallback_application_name", ""):
            options.setdefault("application_name", fallback)
        self._socket_options = _take_socket_options(options)
        self._connect_seconds = _take_number(options, "connect_timeout", CONNECT_SECONDS)
        self._url = f"postgresql://{parts.netloc}{parts.path}?{urlencode(options)}"

    def connect_arguments(self) -> dict[str, Any]:
        return {
            "dsn": self._url,
            "timeout": self._connect_seconds or None,  # To libpq, 0 is no limit.
            "command_timeout": STATEMENT_SECONDS,
            # A pooler such as PgBouncer may run each transaction in another session, where a
            # prepared statement is missing or is another client's. So none is named or cached.
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": lambda: "",
        }

    def set_socket_options(self, connection: Any) -> None:
        """`connection` is asyncpg's, which has no public way to its socket."""
        sock = connection._transport.get_extra_info("socket")
        if sock.family != socket.AF_UNIX:
            for option in self._socket_options:
                sock.setsockopt(*option)


def remedy_for(error: BaseException) -> str:
    """What the operator should do about an error from asyncpg."""
    state = getattr(error, "sqlstate", None) or ""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            "Name the server's authority with ?sslrootcert=FILE in the URL, and use a host name "
            "that its certificate has"
        )
    if "rejected SSL upgrade" in str(error):
        return (
            "Turn on TLS in PostgreSQL or, on a network that you trust, put ?sslmode=disable in "
            "the URL"
        )
    # PgBouncer gives all of its errors one code, that of a protocol violation.
    if state.startswith("28") or "authentication failed" in str(error):
        return "Check the user and password in the URL, and the server's pg_hba.conf"
    if state == "3D000":
        return "Create that database, or name another"
    if state == "42501":
        return "Make the URL's user the owner of that database"
    if state == "53100":
        return "Free space on PostgreSQL's disk"
    if isinstance(error, ValueError | FileNotFoundError | ssl.SSLError) or state == "42704":
        return "Check the options in the URL"
    if state and not state.startswith(("08003", "57P")):  # It answered, and is not going down.
        return "See the log of PostgreSQL, and of any pooler in front of it"
    return "See that PostgreSQL is running there"


def _options_in(query: str) -> dict[str, str]:
    """Parses as libpq does: `+` is not a space, and an empty value counts as unset."""
    pairs = (pair.split("=", 1) for pair in query.split("&") if pair)
    return {unquote(name): unquote(value) for name, value in pairs if value}


def _hosts_in(text: str) -> list[str]:
    hosts = []
    for each in text.split(","):
        match = _HOST.fullmatch(each)
        if match is None or not 0 < int(match[3] or 1) < 2**16:
            raise ValueError(each)
        hosts.append(unquote(match[1] or match[2]))
    return hosts


def _is_local(host: str) -> bool:
    """A path means a Unix socket, and so does an empty host."""
    return not host or host.startswith("/") or is_loopback(host)


def _choose_tls(options: dict[str, str], is_local: bool) -> None:
    """Off loopback, require verified TLS. libpq's default trusts any certificate, or none."""
    binding = options.pop("channel_binding", "prefer")
    if binding not in ("disable", "prefer", "require"):
        raise BadInput(
            f"channel_binding is {binding!r} in the database's URL. Use disable, prefer or require."
        )
    mode = options.get("sslmode") or os.environ.get("PGSSLMODE")
    authority = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    # asyncpg has no channel binding. Verifying the certificate stops the same man-in-the-middle
    # attack, so that is required instead.
    if binding == "require" or (mode is None and (authority == "system" or not is_local)):
        mode = options["sslmode"] = "verify-full"
    if authority is None and mode == "verify-full" and not _has_own_authority():
        authority = "system"
    if authority == "system":
        paths = ssl.get_default_verify_paths()
        options["sslrootcert"] = paths.cafile or paths.openssl_cafile


def _has_own_authority() -> bool:
    with suppress(OSError, RuntimeError):  # A service's account may have no home.
        return (Path.home() / ".postgresql" / "root.crt").exists()
    return False


def _refuse_unsupported(options: dict[str, str]) -> None:
    for name, harmless in _UNSUPPORTED.items():
        if name in options and (value := options.pop(name)) not in harmless:
            raise BadInput(
                f"Tenure's driver cannot honour {name}={value} in the database's URL. Remove it."
            )


def _take_socket_options(options: dict[str, str]) -> list[tuple[int, int, int]]:
    """As in libpq, keepalives are on by default, and 0 leaves a time to the system."""
    chosen = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, _take_number(options, "keepalives", 1))]
    for name, constant in _TCP_OPTIONS.items():
        if (value := _take_number(options, name, 0)) and hasattr(socket, constant):
            chosen.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
    return chosen


def _take_number(options: dict[str, str], name: str, default: int) -> int:
    text = options.pop(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text):
        raise BadInput(f"{name} is {text!r} in the database's URL. Use a whole number.")
    return int(text)
