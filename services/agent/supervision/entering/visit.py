"""Joins a guest to its client, over one connection after another, until the client hangs up."""

import socket
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from tenure.schemas.line import RESUME_SECONDS, Frame, Kind, Line, frames
from tenure.services.agent.supervision.entering.guests import Guest
from tenure.services.agent.supervision.entering.handover import Counter


class Visit:
    """`opened` is what the client is told. A connection that resumes comes by the `counter`."""

    def __init__(self, guest: Guest, opened: dict[str, Any], counter: Counter | None) -> None:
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

    def _await_others(self, counter: Counter, last: socket.socket) -> None:
        for connection, _ in counter.connections():
            with suppress(OSError):  # The client may learn of a break before this host does.
                last.shutdown(socket.SHUT_RDWR)
            self._next.put(last := connection)
