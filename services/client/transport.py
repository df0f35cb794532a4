"""Carries requests over HTTP/1.1, on connections that are kept for the next one.

`http.client` is not used: with the modules that it loads, it took a fifth of `tenure submit`.
"""

import os
import select
import socket
from contextlib import suppress

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from tenure.schemas.http.protocol import STEP_HEADER, step_in
from tenure.schemas.system.loopback import server_uid
from tenure.services.client.dialogue import (
    CONNECT_SECONDS,
    Reply,
    Request,
    Response,
    unanswered,
    unreachable,
)
from tenure.services.client.endpoint import Endpoint

READ_BYTES = 256 * 1024


class BlockingTransport:
    """A request has its connection to itself, so threads and signal handlers may share these."""

    def __init__(self) -> None:
        self._idle: list[tuple[int, Endpoint, socket.socket]] = []  # with the process that made it

    def exchange(self, endpoint: Endpoint, request: Request) -> Reply:
        try:
            connection = self._take_idle(endpoint) or _connect(endpoint)
        except OSError as error:
            return unreachable(endpoint.address, error)
        try:
            _send(connection, endpoint, request)
            incoming = _receive(connection)
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HttpParserError | HttpParserUpgrade):
                return unanswered(endpoint.address, error)
            raise
        if incoming.keeps_alive:
            self._idle.append((os.getpid(), endpoint, connection))
        else:
            connection.close()
        return incoming.response()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[-1].close()

    def __del__(self) -> None:
        self.close()

    def _take_idle(self, endpoint: Endpoint) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                process, made_for, connection = self._idle.pop()
                if (process, made_for) == (os.getpid(), endpoint) and _is_open(connection):
                    return connection
                connection.close()
        return None


class _Incoming:
    """A response as it arrives. The parser calls the methods that start with `on_`."""

    def __init__(self) -> None:
        self.parser = HttpResponseParser(self)
        self.is_whole = self.keeps_alive = self.ends_at_close = False
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        is_sized = self._headers.keys() & {"content-length", "transfer-encoding"}
        self.ends_at_close = not is_sized and self._is_final()

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        self.is_whole, self.keeps_alive = self._is_final(), self.parser.should_keep_alive()

    def response(self) -> Response:
        body, self._body = b"".join(self._body), []  # The parser's cycle outlives this call.
        step, pause = step_in(self._headers.get(STEP_HEADER)), self._headers.get("retry-after")
        return Response(self.parser.get_status_code(), body, step, pause)

    def _is_final(self) -> bool:
        return self.parser.get_status_code() >= 200


def open_socket(endpoint: Endpoint) -> socket.socket:
    """With no TLS yet."""
    address = endpoint.address
    # The host is ASCII. Given as text, it would load the IDNA codec.
    connection = socket.create_connection((address.host.encode(), address.port), CONNECT_SECONDS)  # type: ignore[arg-type]
    try:
        if endpoint.server_uid is not None:
            endpoint.check_server(server_uid(connection))
    except OSError:
        connection.close()
        raise
    return connection


def _connect(endpoint: Endpoint) -> socket.socket:
    tls = endpoint.tls() if endpoint.address.secure else None
    connection = open_socket(endpoint)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls.wrap_socket(connection, server_hostname=endpoint.address.host) if tls else connection


def _send(connection: socket.socket, endpoint: Endpoint, request: Request) -> None:
    address, body = endpoint.address, request.body or b""
    headers = {"Host": address.authority, "Content-Length": str(len(body))}
    headers |= endpoint.headers() | request.headers()
    head = [f"{request.method} {address.prefix}{request.path} HTTP/1.1"]
    head += (f"{name}: {value}" for name, value in headers.items())
    connection.settimeout(request.timeout)
    # A server that refuses a large body may hang up before it has all of it, and still say why.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.sendall("\r\n".join([*head, "", ""]).encode() + body)


def _receive(connection: socket.socket) -> _Incoming:
    incoming = _Incoming()
    while not incoming.is_whole and (data := connection.recv(READ_BYTES)):
        incoming.parser.feed_data(data)
    if not (incoming.is_whole or incoming.ends_at_close):
        raise ConnectionError
    return incoming


def _is_open(connection: socket.socket) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return not poll.poll(0)
