"""One WebSocket to the API's relay, as a stream of bytes."""

import socket
from contextlib import suppress
from io import BytesIO

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tenure.schemas.errors import Unavailable
from tenure.schemas.http.exec import Ticket
from tenure.schemas.http.exec_stream import Frame, frames
from tenure.services.client.connections import socket_to
from tenure.services.client.endpoint import Endpoint

CLOSE_SECONDS = 1.0


class Connection:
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
    made = socket_to(endpoint)
    made.settimeout(None)
    return made
