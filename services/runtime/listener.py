"""Opens the socket on which the API listens, and saves its address in the home."""

import errno
import ipaddress
import logging
import os
import socket
import ssl
import zlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tenure.schemas.errors import BadInput
from tenure.schemas.system.loopback import LOOPBACK
from tenure.services.client.home import Home
from tenure.services.runtime.certificate import Certificate, check_certificate
from tenure.services.runtime.home_files import reporting_write_errors, write_private

logger = logging.getLogger(__name__)

# These lie below the ports that runs are given and those that Linux gives to outgoing connections.
# Either could otherwise take the API's port between two starts, and a run given it would fail.
DEFAULT_PORTS = range(10_000, 20_000)
BACKLOG = 2048


class ListenOptions(NamedTuple):
    """With no `port`, the API uses the home's last port, or else a free one."""

    address: str
    port: int | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_ca: Path | None
    advertise: str | None  # the name that clients use for this machine


class Listener(NamedTuple):
    socket: socket.socket
    url: str
    certificate: Certificate | None

    @property
    def tls(self) -> ssl.SSLContext | None:
        return self.certificate and self.certificate.context

    @property
    def ca_file(self) -> Path | None:
        return self.certificate and self.certificate.authority


def listen(options: ListenOptions, home: Home) -> Listener:
    family, address = _resolve(options.address)
    is_loopback = ipaddress.ip_address(address).is_loopback
    certificate = _certificate(options, is_loopback)
    last_port, was_secure = _last_address(home)
    port = last_port if options.port is None else options.port
    # Other machines rely on the port, so only a cluster on loopback may change it unasked.
    may_move = options.port is None and is_loopback
    sock = _bind(family, address, port) if port is not None else None
    if sock is None and port is not None and not may_move:
        raise BadInput(
            f"port {port} on {options.address} is already in use. "
            "Stop what listens there, or choose another with --port."
        )
    if sock is None:
        sock = _bind_any(family, address, home)
        if port is not None:
            logger.warning("this home's last port, %d, is in use, so another is used", port)
    if was_secure and not certificate:
        logger.warning(
            "this home last served TLS, and now serves only this machine. Other hosts will be "
            "lost, and their jobs requeued, unless you start again with --listen, --tls-cert and "
            "--tls-key as before"
        )
    name = certificate.name if certificate else address
    host = f"[{name}]" if ":" in name else name
    url = f"{'https' if certificate else 'http'}://{host}:{sock.getsockname()[1]}"
    return Listener(sock, url, certificate)


def listen_on_loopback() -> Listener:
    """Listen on any free port, without TLS."""
    sock = socket.create_server((LOOPBACK, 0))
    return Listener(sock, f"http://{LOOPBACK}:{sock.getsockname()[1]}", None)


def save_address(listener: Listener, home: Home) -> None:
    """Save the API's URL and authority, by which other commands find it and trust it."""
    with reporting_write_errors(home.ca_file):
        if listener.ca_file is not None:
            write_private(home.ca_file, listener.ca_file.read_bytes())
        else:
            home.ca_file.unlink(missing_ok=True)
    write_private(home.url_file, f"{listener.url}\n".encode())


def _resolve(name: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(name.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise BadInput(
            f"--listen {name!r} is not an address. Give one of this machine's, or 0.0.0.0 for all "
            "of them. The port goes in --port."
        ) from None
    family, *_, address = min(found, key=lambda each: each[0])  # Prefer IPv4.
    return family, str(address[0])


def _certificate(options: ListenOptions, is_loopback: bool) -> Certificate | None:
    if options.tls_cert and options.tls_key:
        likely = (options.address, socket.gethostname())
        return check_certificate(
            options.tls_cert, options.tls_key, options.tls_ca, options.advertise, likely
        )
    if options.tls_cert or options.tls_key or options.tls_ca or options.advertise:
        raise BadInput("TLS needs a certificate and its key. Give both --tls-cert and --tls-key.")
    if not is_loopback:
        raise BadInput(
            f"--listen {options.address} is off loopback, where tokens need TLS. "
            "Add --tls-cert and --tls-key."
        )
    return None


def _last_address(home: Home) -> tuple[int | None, bool]:
    """The port that the home last used, and whether it had TLS."""
    try:
        last = urlsplit(home.url_file.read_text().strip())
        return last.port, last.scheme == "https"
    except (OSError, ValueError):
        return None, False


def _bind_any(family: socket.AddressFamily, address: str, home: Home) -> socket.socket:
    """The search starts at a hash of the home's path, so homes seldom take each other's ports."""
    first = zlib.crc32(bytes(home.path)) % len(DEFAULT_PORTS)
    for port in (*DEFAULT_PORTS[first:], *DEFAULT_PORTS[:first]):
        if (sock := _bind(family, address, port)) is not None:
            return sock
    raise BadInput(f"every default port on {address} is in use. Choose one with --port.")


def _bind(family: socket.AddressFamily, address: str, port: int) -> socket.socket | None:
    """Return None if the port is in use."""
    try:
        return socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return None
        raise BadInput(
            f"cannot listen on {address}, port {port}: {os.strerror(error.errno or 0)}. "
            "Give --listen an address of this machine, and --port a number from 1024 up."
        ) from error
