"""Passes a client's connection to another process of the same run and account."""

import json
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

SHELL = "shell"
WISH_BYTES = 4096
_CREDENTIALS = struct.Struct("iII")


class Counter:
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
