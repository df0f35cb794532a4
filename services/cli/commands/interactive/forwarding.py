"""Forwards ports on this machine's loopback to ports on a run's host, for this account only."""

import os
import re
import socket
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.schemas.system.loopback import LOOPBACK, is_from_own_account
from tenure.schemas.wording import printable
from tenure.services.cli.output.terminal import note
from tenure.services.client.exec.process import RemoteProcess

METAVAR = "[LOCAL:]PORT"


class PortPair(NamedTuple):
    local: int
    remote: int


def add_forwarding(parser: ArgumentParser) -> None:
    meaning = "forward this port of the job's host to localhost, as for Jupyter; may be repeated"
    parser.add_argument(
        "-L", type=ports, action="append", dest="ports", metavar=METAVAR, help=meaning
    )


def ports(text: str) -> PortPair:
    """ssh's form, LOCAL:localhost:PORT, is accepted too. A local port of 0 means any free one."""
    found = re.fullmatch(r"(?:(\d{1,5}):(?:localhost:|127\.0\.0\.1:)?)?(\d{1,5})", text, re.ASCII)
    pair = PortPair(int(found[1] or found[2]), int(found[2])) if found else PortPair(0, 0)
    if not pair.remote or max(pair) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a port. Use one such as 8888, or 9000:8888.")
    return pair


class Forwarder:
    """It binds its port at once, so that a clash is reported before any job is submitted."""

    def __init__(self, pair: PortPair) -> None:
        self._remote = pair.remote
        self._last_fault = ""
        try:
            self._listener = socket.create_server((LOOPBACK, pair.local))
        except OSError as error:
            raise BadInput(
                f"cannot listen on port {pair.local} here: {os.strerror(error.errno or 0)}. "
                f"Write LOCAL:{pair.remote} for another, or 0:{pair.remote} for any that is free."
            ) from error

    def start(self, connect: Callable[[int], RemoteProcess]) -> None:
        local = self._listener.getsockname()[1]
        note(f"forwarding {LOOPBACK}:{local} to port {self._remote} of the job's host")
        Thread(target=self._accept, args=(connect,), daemon=True).start()

    def _accept(self, connect: Callable[[int], RemoteProcess]) -> None:
        while True:
            with suppress(ConnectionError):
                connection, _ = self._listener.accept()
                Thread(target=self._serve, args=(connection, connect), daemon=True).start()

    def _serve(self, connection: socket.socket, connect: Callable[[int], RemoteProcess]) -> None:
        with connection, suppress(OSError):
            if not is_from_own_account(connection):
                self._report("a connection from another account was refused.")
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                with connect(self._remote) as session:
                    self._last_fault = ""
                    Thread(target=_forward_input, args=(connection, session), daemon=True).start()
                    for _, data in session.output():
                        connection.sendall(data)
            except TenureError as fault:
                self._report(str(fault))
            connection.shutdown(socket.SHUT_RDWR)

    def _report(self, fault: str) -> None:
        """Report a fault once, since a browser keeps retrying. The terminal may be in raw mode."""
        if fault != self._last_fault:
            self._last_fault = fault
            sys.stderr.write(f"cannot forward port {self._remote}: {printable(fault)}\r\n")


def _forward_input(connection: socket.socket, session: RemoteProcess) -> None:
    with suppress(OSError):
        while data := connection.recv(CHUNK_BYTES):
            session.write(data)
    session.end_input()
