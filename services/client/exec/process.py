"""One WebSocket to the API's relay, as a stream of bytes."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, Self

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.http.exec import Ticket
from tenure.schemas.http.exec_stream import RESUME_SECONDS, Frame, Kind, Line, frames
from tenure.services.client.endpoint import Endpoint
from tenure.services.client.transport import open_socket

CLOSE_SECONDS = 1.0


class RelaySocket:
    def __init__(self, endpoint: Endpoint, ticket: Ticket) -> None:
        self.ticket = ticket
        self._unread = BytesIO()
        address = endpoint.address
        try:
            # With a socket of its own, the token follows no redirect and passes no proxy.
            self._socket = connect(
                f"ws{str(address).removeprefix('http')}/v1/relay/lines/{ticket.secret}",
                sock=_blocking_socket_to(endpoint),
                ssl=endpoint.tls() if address.secure else None,
                additional_headers=endpoint.headers(),
                compression=None,
                max_queue=None,  # The line bounds it, and pings must be read.
                close_timeout=CLOSE_SECONDS,
            ).__enter__()
        except (OSError, WebSocketException) as error:
            raise Unavailable(
                f"cannot open a WebSocket to {address}: {error}. A proxy in front of the API must "
                "let WebSockets through, and send all of /v1/relay/ to one API."
            ) from error

    def ask(self, frame: Frame) -> Frame | None:
        with suppress(OSError):  # A refusal may have come first.
            self.write(frame.encode())
        return next(frames(self.read), None)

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


def _blocking_socket_to(endpoint: Endpoint) -> socket.socket:
    made = open_socket(endpoint)
    made.settimeout(None)
    return made


# MERGED: The caller's end of a process, a terminal or a connection inside a run.

STDOUT, STDERR = 1, 2
REDIAL_SECONDS = 0.5


class Disconnected(Unavailable):
    """The line ended with no exit code: the run is over, or the host is out of reach."""


class RemoteProcess:
    """Any thread may write, signal or close, but no signal handler. One thread reads the output."""

    def __init__(self, dial: Callable[[int | None], RelaySocket], wish: dict[str, Any]) -> None:
        self._dial = dial
        self._line = Line()
        self._connection = dial(None)
        self._fault = "it was closed"
        self.host, self.run = self._connection.ticket.host, self._connection.ticket.run
        self.exit_code: int | None = None
        self.opened: dict[str, Any] = self._open(wish)
        threading.Thread(target=self._listen, daemon=True).start()

    def write(self, data: bytes) -> None:
        """Send input. It blocks while the process is far behind, and drops it after the end."""
        if data:
            self._line.send(Kind.INPUT, data)

    def end_input(self) -> None:
        self._line.send(Kind.INPUT, b"")

    def signal(self, number: int) -> None:
        """Signal the process's group, ahead of any unread input."""
        self._line.tell(Frame.of(Kind.SIGNAL, int(number)))

    def resize(self, rows: int, columns: int) -> None:
        self._line.tell(Frame.of(Kind.RESIZE, (rows, columns)))

    def output(self) -> Iterator[tuple[int, bytes]]:
        """`STDOUT` or `STDERR` with some bytes, until the exit. Unread, it holds the process up.

        Raises `Disconnected` if there is no exit, as when the run ends first.
        """
        for frame in self._line.receive():
            if frame.kind is Kind.EXIT:
                self.exit_code = int(frame.data)
                self.close()
            else:
                yield (STDERR if frame.kind is Kind.ERRORS else STDOUT), frame.data
        if self.exit_code is None:
            raise Disconnected(f"the line to {self.host} has ended: {self._fault}")

    def wait(self) -> int:
        """The exit code, or 128 plus the signal that killed it. Unread output is dropped."""
        for _ in self.output():
            pass
        assert self.exit_code is not None
        return self.exit_code

    def close(self) -> None:
        """Hang up. A process that still runs gets SIGHUP, and soon after SIGKILL."""
        if not self._line.closed.is_set():
            self._line.close()
            self._line.tell(Frame(Kind.HANG_UP))
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, wish: dict[str, Any]) -> dict[str, Any]:
        answer = self._connection.ask(Frame.of(Kind.OPEN, wish))
        if answer is None or answer.kind is not Kind.OPENED:
            self._connection.close()
            if answer is None:
                raise Disconnected(
                    f"{self.host} did not answer. The run may have ended: see `tenure job`."
                )
            raise BadInput(f"on {self.host}, {answer.data.decode(errors='replace')}")
        self._line.connect(self._connection.write)
        opened: dict[str, Any] = json.loads(answer.data)
        return opened

    def _listen(self) -> None:
        try:
            while True:
                for _ in self._line.sort(frames(self._connection.read)):
                    pass
                self._connection.close()
                if not self._resume():
                    return
        except TenureError as fault:
            self._fault = str(fault)
        finally:
            self._line.close()

    def _resume(self) -> bool:
        if "session" not in self.opened:
            raise Disconnected("the connection was lost.")
        deadline = time.monotonic() + RESUME_SECONDS
        while not self._line.closed.wait(REDIAL_SECONDS):
            try:
                self._connection = self._dial(self.run)
                self._open({"wish": "resume", "session": self.opened["session"]})
                return True
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
        return False
