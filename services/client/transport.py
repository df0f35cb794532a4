"""One HTTP round trip: the request, its response, and how a blocking client carries them.

It uses `http.client` because every `tenure submit` pays for the import. urllib3 takes about three
times as long to load, and httpx four times. Like the async transport, it uses no proxy and follows
no redirect, so the token goes only to the endpoint.
"""

import os
import select
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple, Protocol, TypeVar

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.protocol import STEP_HEADER
from tenure.schemas.system.loopback import server_uid
from tenure.services.client.endpoint import HOW_TO_START, Address, Endpoint

T = TypeVar("T")

CONNECT_SECONDS = 5.0
REPLY_SECONDS = 15.0


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    timeout: float = REPLY_SECONDS
    step: int = 0  # The API must answer as of this step of the journal, or a later one.
    has_token: bool = True

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        return endpoint.headers() | ({STEP_HEADER: str(self.step)} if self.step else {})


class Response(NamedTuple):
    status: int
    body: bytes
    header: Callable[[str], str | None]


class Outage(Unavailable):
    """A request failed in a way that may pass. If it `was_sent`, it may have taken effect."""

    was_sent = True


class Untrusted(BadInput):
    """The server's certificate was refused, so nothing was sent."""


class Transport(Protocol):
    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        """Raises `Outage` if there is no response."""

    async def sleep(self, seconds: float) -> None: ...

    async def block(self, function: Callable[[], T], /) -> T:
        """Call a function that may block on a disk."""


class BlockingTransport:
    """Keeps connections for reuse. It has no lock, so signal handlers may use it, and threads."""

    def __init__(self) -> None:
        # Each is kept with the process that opened it, since a forked child must not share one.
        self._idle: list[tuple[int, Endpoint, HTTPConnection]] = []

    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        try:
            connection = self._take_idle(endpoint) or connect(endpoint, endpoint.tls())
        except OSError as error:
            raise unreachable(endpoint, error) from error
        try:
            response = _round_trip(connection, endpoint, request)
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                raise unanswered(endpoint.address, error) from error
            raise
        if connection.sock:
            self._idle.append((os.getpid(), endpoint, connection))
        return response

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def block(self, function: Callable[[], T], /) -> T:
        return function()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[-1].close()

    def __del__(self) -> None:
        self.close()

    def _take_idle(self, endpoint: Endpoint) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                process, opened_for, connection = self._idle.pop()
                if (process, opened_for) == (os.getpid(), endpoint) and _is_open(connection):
                    return connection
                connection.close()
        return None


def connect(endpoint: Endpoint, tls: ssl.SSLContext | None) -> HTTPConnection:
    """Connect now, so that whoever listens is checked before anything is sent."""
    host, port = endpoint.address.host, endpoint.address.port
    connection = HTTPSConnection(host, port, context=tls) if tls else HTTPConnection(host, port)
    connection.timeout = CONNECT_SECONDS
    try:
        connection.connect()
        if endpoint.server_uid is not None:
            endpoint.check_server(server_uid(connection.sock))
    except OSError:
        connection.close()
        raise
    return connection


def unreachable(endpoint: Endpoint, error: Exception) -> Outage | BadInput:
    """The error for a failure to connect. A fault of TLS is no outage: waiting will not mend it."""
    address = endpoint.address
    if isinstance(error, ssl.SSLCertVerificationError):
        renew = f" If it was renewed, put the new one in {endpoint.ca_file}."
        return Untrusted(
            f"the certificate of {address} is not trusted: {error.verify_message.rstrip('.')}. "
            "Set TENURE_CA_FILE to the cluster's certificate, and use a name that is in it."
            + (renew if endpoint.ca_file else "")
        )
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return BadInput(f"{address} does not speak TLS. Check TENURE_URL.")
    outage = Outage(f"no cluster answers at {address}: {_cause(error)}. {HOW_TO_START}")
    outage.was_sent = False
    return outage


def unanswered(address: Address, error: Exception) -> Outage:
    return Outage(f"the cluster at {address} did not answer: {_cause(error)}.")


def _round_trip(connection: HTTPConnection, endpoint: Endpoint, request: Request) -> Response:
    connection.sock.settimeout(request.timeout)
    path = endpoint.address.prefix + request.path
    # A server that refuses a large body may hang up before it has all of it, and still say why.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(request.method, path, request.body, request.headers(endpoint))
    with connection.getresponse() as response:
        return Response(response.status, response.read(), response.getheader)


def _is_open(connection: HTTPConnection) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    return not is_readable(connection.sock.fileno(), 0)


def is_readable(file: int, within_seconds: float) -> bool:
    """`select` fails on a high descriptor, but some builds for macOS have nothing else."""
    if not hasattr(select, "poll"):
        return bool(select.select([file], [], [], within_seconds)[0])
    poll = select.poll()
    poll.register(file, select.POLLIN)
    return bool(poll.poll(1000 * within_seconds))


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return (isinstance(error, OSError) and error.strerror) or "the connection was closed"
