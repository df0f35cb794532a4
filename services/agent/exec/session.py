"""An exec session: joins a target inside the run to its client, across broken connections.

Every connection gets a new helper. If it resumes a session, or attaches to a shell, the helper
passes the socket to the process that holds that session or shell, through a `HandoverSocket`.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from tenure.schemas.http.exec_stream import (
    RESUME_SECONDS,
    ExecStream,
    Frame,
    FrameKind,
    read_frames,
)
from tenure.schemas.system.accounts import is_own_account
from tenure.services.agent.exec.targets import Target

SHELL = "shell"  # the name of a shell server's handover socket; a session's is its id
MAX_REQUEST_BYTES = 4096


class HandoverSocket:
    """Receives clients' connections from other processes of the same run and account.

    It is an abstract Unix socket, so it has no file, and vanishes with its process.
    """

    def __init__(self, tag: str, name: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(_address(tag, name))
        self._socket.listen()

    def connections(self) -> Iterator[tuple[socket.socket, Any]]:
        """Each comes with the request that its client opened it with."""
        while True:
            with self._socket.accept()[0] as sender, suppress(OSError, ValueError):
                _check_account(sender)
                request, files, _, _ = socket.recv_fds(sender, MAX_REQUEST_BYTES, 1)
                for file in files:
                    os.set_inheritable(file, False)
                    yield socket.socket(fileno=file), json.loads(request)


def hand_over(connection: socket.socket, request: Any, tag: str, name: str) -> None:
    """Raises ConnectionRefusedError if the run has no `HandoverSocket` of that name."""
    with socket.socket(socket.AF_UNIX) as receiver:
        receiver.connect(_address(tag, name))
        _check_account(receiver)
        socket.send_fds(receiver, [json.dumps(request).encode()], [connection.fileno()])


def _check_account(connection: socket.socket) -> None:
    if not is_own_account(connection):
        raise PermissionError("another account is at the other end")


def _address(tag: str, name: str) -> str:
    return f"\0tenure/{tag}/{name}"


class ExecSession:
    """The client is sent `opened` on each connection. With a `handover`, it can reconnect."""

    def __init__(
        self, target: Target, opened: dict[str, Any], handover: HandoverSocket | None = None
    ) -> None:
        self._target = target
        self._opened = Frame.of(FrameKind.OPENED, opened)
        self._handover = handover
        self._stream = ExecStream()
        self._reconnections: SimpleQueue[socket.socket] = SimpleQueue()

    def run(self, connection: socket.socket) -> None:
        """Return once the client has hung up, or has been gone for too long."""
        for copy in (self._copy_output, self._copy_input):
            Thread(target=copy, daemon=True).start()
        if handover := self._handover:
            Thread(target=self._accept, args=(handover, connection), daemon=True).start()
        with suppress(Empty):
            while not self._serve(connection):
                connection = self._reconnections.get(timeout=RESUME_SECONDS if handover else 0)
        self._stream.close()
        self._target.hang_up()

    def _serve(self, connection: socket.socket) -> bool:
        """Returns True if the client hung up, and False if the connection broke."""
        with connection, suppress(OSError):
            connection.sendall(self._opened.encode())
            self._stream.connect(connection.sendall)
            for frame in self._stream.demultiplex(read_frames(connection.recv)):
                match frame.kind:
                    case FrameKind.SIGNAL:
                        self._target.signal(frame.value)
                    case FrameKind.RESIZE:
                        self._target.resize(*frame.value)
                    case FrameKind.HANG_UP:
                        return True
        return False

    def _copy_output(self) -> None:
        for kind, data in self._target.output():
            self._stream.send(kind, data)

    def _copy_input(self) -> None:
        for frame in self._stream.receive():
            self._target.write(frame.data)

    def _accept(self, handover: HandoverSocket, last: socket.socket) -> None:
        for connection, _ in handover.connections():
            with suppress(OSError):  # The client may notice a break before this host does.
                last.shutdown(socket.SHUT_RDWR)
            self._reconnections.put(last := connection)
