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
from tenure.schemas.system.loopback import LOOPBACK, client_uid
from tenure.schemas.wording import printable
from tenure.services.cli.output.terminal import note
from tenure.services.client.exec.process import RemoteProcess

METAVAR = "[LOCAL:]PORT"


class Ports(NamedTuple):
    local: int
    remote: int


def add_forwarding(parser: ArgumentParser) -> None:
    meaning = "reach this port of the host at localhost, as for Jupyter; may be repeated"
    parser.add_argument(
        "-L", type=ports, action="append", dest="ports", metavar=METAVAR, help=meaning
    )


def ports(text: str) -> Ports:
    """As ssh writes it too. A local port of 0 is any that is free."""
    found = re.fullmatch(r"(?:(\d{1,5}):(?:localhost:|127\.0\.0\.1:)?)?(\d{1,5})", text, re.ASCII)
    pair = Ports(int(found[1] or found[2]), int(found[2])) if found else Ports(0, 0)
    if not pair.remote or max(pair) > 65535:
        raise ArgumentTypeError(f"{text!r} is no port. Use one such as 8888, or 9000:8888.")
    return pair


class Forwarder:
    """It takes its port when it is made, so that a clash shows before any job is submitted."""

    def __init__(self, pair: Ports) -> None:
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
                caller, _ = self._listener.accept()
                Thread(target=self._serve, args=(caller, connect), daemon=True).start()

    def _serve(self, caller: socket.socket, connect: Callable[[int], RemoteProcess]) -> None:
        with caller, suppress(OSError):
            if client_uid(caller) != os.geteuid():
                self._tell_of(
                    "a caller was turned away, since it is not a process of your account."
                )
                return
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                with connect(self._remote) as entered:
                    self._last_fault = ""
                    Thread(target=_pass_input, args=(caller, entered), daemon=True).start()
                    for _, data in entered.output():
                        caller.sendall(data)
            except TenureError as fault:
                self._tell_of(str(fault))
            caller.shutdown(socket.SHUT_RDWR)

    def _tell_of(self, fault: str) -> None:
        """Once, since a browser tries again and again. The terminal may be raw."""
        if fault != self._last_fault:
            self._last_fault = fault
            sys.stderr.write(f"cannot forward port {self._remote}: {printable(fault)}\r\n")


def _pass_input(caller: socket.socket, entered: RemoteProcess) -> None:
    with suppress(OSError):
        while data := caller.recv(CHUNK_BYTES):
            entered.write(data)
    entered.end_input()
