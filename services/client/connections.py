"""Carries requests over `http.client`, on connections that are kept for the next one."""

import os
import select
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from tenure.schemas.api import STEP_HEADER, step_in
from tenure.services.client.dialogue import (
    CONNECT_SECONDS,
    Reply,
    Request,
    Response,
    unanswered,
    unreachable,
)
from tenure.services.client.endpoint import Endpoint


class Connections:
    """A request has its connection to itself, so threads and signal handlers may share these."""

    def __init__(self) -> None:
        self._idle: list[tuple[int, Endpoint, HTTPConnection]] = []  # with the process that made it

    def exchange(self, endpoint: Endpoint, request: Request) -> Reply:
        try:
            connection = self._take_idle(endpoint) or _connect(endpoint)
        except OSError as error:
            return unreachable(endpoint.address, error)
        try:
            response = _send(connection, endpoint, request)
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                return unanswered(endpoint.address, error)
            raise
        self._idle.append((os.getpid(), endpoint, connection))
        return response

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[-1].close()

    def __del__(self) -> None:
        self.close()

    def _take_idle(self, endpoint: Endpoint) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                process, made_for, connection = self._idle.pop()
                if (process, made_for) == (os.getpid(), endpoint) and _is_open(connection):
                    return connection
                connection.close()
        return None


def _connect(endpoint: Endpoint) -> HTTPConnection:
    host, port = endpoint.address.host, endpoint.address.port
    connection = (
        HTTPSConnection(host, port, timeout=CONNECT_SECONDS, context=endpoint.tls())
        if endpoint.address.secure
        else HTTPConnection(host, port, timeout=CONNECT_SECONDS)
    )
    connection.connect()
    return connection


def _send(connection: HTTPConnection, endpoint: Endpoint, request: Request) -> Response:
    connection.sock.settimeout(request.timeout)
    path = endpoint.address.prefix + request.path
    headers = endpoint.headers() | request.headers()
    # A server that refuses a large body may hang up before it has all of it, and still say why.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(request.method, path, request.body, headers)
    response = connection.getresponse()
    step = step_in(response.getheader(STEP_HEADER))
    return Response(response.status, response.read(), step, response.getheader("Retry-After"))


def _is_open(connection: HTTPConnection) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    if connection.sock is None:
        return False
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return not poll.poll(0)
