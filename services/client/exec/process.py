"""The client's end of a process, a terminal or a TCP connection inside a run.

The client opens a WebSocket to the API, which joins it to one from the run's host. If that breaks,
the client opens another and resumes the same stream.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.client import HTTPException
from io import BytesIO
from typing import Any, Self

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.http.exec import Ticket
from tenure.schemas.http.exec_stream import (
    RESUME_SECONDS,
    ExecStream,
    Frame,
    FrameKind,
    read_frames,
)
from tenure.services.client import transport
from tenure.services.client.endpoint import Endpoint

STDOUT, STDERR = 1, 2
CLOSE_SECONDS = 1.0
RECONNECT_SECONDS = 0.5


class RelaySocket:
    """One WebSocket to the API's relay, as a stream of bytes."""

    def __init__(self, endpoint: Endpoint, ticket: Ticket) -> None:
        self.ticket = ticket
        self._unread = BytesIO()
        address = endpoint.address
        try:
            # With a socket of its own, the token follows no redirect and passes no proxy.
            # That socket has any TLS already, so the scheme is always ws.
            self._socket = connect(
                f"ws:{str(address).partition(':')[2]}/v1/relay/lines/{ticket.secret}",
                sock=_socket_to(endpoint),
                additional_headers=endpoint.headers(),
                compression=None,
                max_queue=None,  # Flow control bounds the queue, and pings must be read.
                close_timeout=CLOSE_SECONDS,
            ).__enter__()
        except (OSError, HTTPException, WebSocketException) as error:
            raise Unavailable(
                f"cannot open a WebSocket to {address}: {error}. A proxy in front of the API must "
                "let WebSockets through, and send all of /v1/relay/ to one API."
            ) from error

    def ask(self, frame: Frame) -> Frame | None:
        with suppress(OSError):  # The host may have refused and hung up already.
            self.write(frame.encode())
        return next(read_frames(self.read), None)

    def read(self, most: int) -> bytes:
        with suppress(WebSocketException):
            while not (data := self._unread.read(most)):
                self._unread = BytesIO(self._socket.recv(decode=False))
            return data
        return b""

    def write(self, data: bytes) -> None:
        try:
            self._socket.send(data)
        except WebSocketException as error:
            raise BrokenPipeError from error

    def close(self) -> None:
        self._socket.close()


def _socket_to(endpoint: Endpoint) -> socket.socket:
    """Over TLS, a first request reads the session tickets that follow the handshake.

    The library would read them in one thread while it wrote in another, and could then hang.
    """
    connection = transport.connect(endpoint, endpoint.tls())
    if endpoint.address.secure:
        connection.request("GET", f"{endpoint.address.prefix}/healthz")
        connection.getresponse().read()
    if connection.sock is None:  # A proxy that keeps no connection alive has closed it.
        connection = transport.connect(endpoint, endpoint.tls())
    sock: socket.socket = connection.sock
    sock.settimeout(None)
    return sock


class Disconnected(Unavailable):
    """The connection ended with no exit code: the run is over, or the host is out of reach."""


class RemoteProcess:
    """One thread reads the output. Any may write, signal or close, but not in a signal handler."""

    def __init__(
        self, connect: Callable[[int | None], RelaySocket], opening: dict[str, Any]
    ) -> None:
        self._connect = connect
        self._stream = ExecStream()
        self._relay = connect(None)
        self._why_ended = "it was closed"
        self.host, self.run = self._relay.ticket.host, self._relay.ticket.run
        self.exit_code: int | None = None
        self.is_closed_here = False
        self.opened: dict[str, Any] = self._open(opening)
        threading.Thread(target=self._listen, daemon=True).start()

    def write(self, data: bytes) -> None:
        """Send input. This blocks while the process is far behind. After its end, input is lost."""
        if data:
            self._stream.send(FrameKind.INPUT, data)

    def end_input(self) -> None:
        self._stream.send(FrameKind.INPUT, b"")

    def signal(self, number: int) -> None:
        """Signal the process's group, ahead of any unread input."""
        self._stream.send_now(Frame.of(FrameKind.SIGNAL, int(number)))

    def resize(self, rows: int, columns: int) -> None:
        self._stream.send_now(Frame.of(FrameKind.RESIZE, (rows, columns)))

    def output(self) -> Iterator[tuple[int, bytes]]:
        """`STDOUT` or `STDERR` with some bytes, until the process exits.

        The process blocks while its output is not read. This raises `Disconnected` if no exit code
        comes, as when the run ends first.
        """
        for frame in self._stream.receive():
            if frame.kind is FrameKind.EXIT:
                self.exit_code = int(frame.data)
                self.close()
            else:
                yield (STDERR if frame.kind is FrameKind.ERRORS else STDOUT), frame.data
        if self.exit_code is None:
            raise Disconnected(f"the connection to {self.host} has ended: {self._why_ended}")

    def wait(self) -> int:
        """The exit code, or 128 plus the signal that killed it. Unread output is dropped."""
        for _ in self.output():
            pass
        assert self.exit_code is not None
        return self.exit_code

    def close(self) -> None:
        """Hang up. A process that still runs gets SIGHUP, and soon after SIGKILL."""
        self.is_closed_here = True
        if not self._stream.closed.is_set():
            self._stream.close()
            self._stream.send_now(Frame(FrameKind.HANG_UP))
        self._relay.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, opening: dict[str, Any]) -> dict[str, Any]:
        answer = self._relay.ask(Frame.of(FrameKind.OPEN, opening))
        if answer is None or answer.kind is not FrameKind.OPENED:
            self._relay.close()
            if answer is None:
                raise Disconnected(
                    f"{self.host} did not answer. The run may have ended: see `tenure job`."
                )
            raise BadInput(f"on {self.host}, {answer.data.decode(errors='replace')}")
        self._stream.connect(self._relay.write)
        opened: dict[str, Any] = answer.value
        return opened

    def _listen(self) -> None:
        try:
            while True:
                for _ in self._stream.demultiplex(read_frames(self._relay.read)):
                    pass
                self._relay.close()
                if not self._resume():
                    return
        except TenureError as fault:
            self._why_ended = str(fault)
        finally:
            self._stream.close()

    def _resume(self) -> bool:
        if "session" not in self.opened:
            raise Disconnected("the connection was lost.")
        deadline = time.monotonic() + RESUME_SECONDS
        while not self._stream.closed.wait(RECONNECT_SECONDS):
            try:
                self._relay = self._connect(self.run)
                self._open({"wish": "resume", "session": self.opened["session"]})
                return True
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
        return False
