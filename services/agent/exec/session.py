"""Passes a client's connection to another process of the same run and account."""

import json
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from tenure.schemas.http.exec_stream import RESUME_SECONDS, Frame, Kind, Line, frames
from tenure.services.agent.exec.targets import Target

SHELL = "shell"
WISH_BYTES = 4096
_CREDENTIALS = struct.Struct("iII")


class HandoverSocket:
    """Where connections are handed in. It has no file, and is gone with its process."""

    def __init__(self, tag: str, name: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(_address(tag, name))
        self._socket.listen()

    def connections(self) -> Iterator[tuple[socket.socket, Any]]:
        """Each with its client's wish."""
        while True:
            with self._socket.accept()[0] as giver, suppress(OSError, ValueError):
                _check_account(giver)
                wish, files, _, _ = socket.recv_fds(giver, WISH_BYTES, 1)
                for file in files:
                    os.set_inheritable(file, False)
                    yield socket.socket(fileno=file), json.loads(wish)


def hand_over(connection: socket.socket, wish: Any, tag: str, name: str) -> None:
    """Raises ConnectionRefusedError if there is no such counter."""
    with socket.socket(socket.AF_UNIX) as taker:
        taker.connect(_address(tag, name))
        _check_account(taker)
        socket.send_fds(taker, [json.dumps(wish).encode()], [connection.fileno()])


def _address(tag: str, name: str) -> str:
    return f"\0tenure/{tag}/{name}"


def _check_account(peer: socket.socket) -> None:
    found = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(found)[1] != os.getuid():
        raise PermissionError("another account is at the other end")


# MERGED: Joins a guest to its client, over one connection after another, until the client hangs up.


class ExecSession:
    """`opened` is what the client is told. A connection that resumes comes by the `counter`."""

    def __init__(
        self, guest: Target, opened: dict[str, Any], counter: HandoverSocket | None
    ) -> None:
        self._guest = guest
        self._opened = Frame.of(Kind.OPENED, opened)
        self._counter = counter
        self._line = Line()
        self._next: SimpleQueue[socket.socket] = SimpleQueue()

    def run(self, connection: socket.socket) -> None:
        for errand in (self._pass_output, self._pass_input):
            Thread(target=errand, daemon=True).start()
        if self._counter:
            Thread(target=self._await_others, args=(self._counter, connection), daemon=True).start()
        with suppress(Empty):
            while not self._hangs_up(connection):
                connection = self._next.get(timeout=RESUME_SECONDS if self._counter else 0)
        self._line.close()
        self._guest.hang_up()

    def _hangs_up(self, connection: socket.socket) -> bool:
        """Serve a connection to its end. False if it merely broke."""
        with connection, suppress(OSError):
            connection.sendall(self._opened.encode())
            self._line.connect(connection.sendall)
            for frame in self._line.sort(frames(connection.recv)):
                match frame.kind:
                    case Kind.SIGNAL:
                        self._guest.signal(frame.value)
                    case Kind.RESIZE:
                        self._guest.resize(*frame.value)
                    case Kind.HANG_UP:
                        return True
        return False

    def _pass_output(self) -> None:
        for kind, data in self._guest.output():
            self._line.send(kind, data)

    def _pass_input(self) -> None:
        for frame in self._line.receive():
            self._guest.write(frame.data)

    def _await_others(self, counter: HandoverSocket, last: socket.socket) -> None:
        for connection, _ in counter.connections():
            with suppress(OSError):  # The client may learn of a break before this host does.
                last.shutdown(socket.SHUT_RDWR)
            self._next.put(last := connection)
