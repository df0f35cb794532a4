"""The clients that are attached to a shell. All of them see it, and all may type."""

import socket
import threading
from collections.abc import Iterator
from typing import Any

from tenure.schemas.http.exec_stream import FrameKind
from tenure.services.agent.exec import terminals
from tenure.services.agent.exec.session import SHELL, ExecSession, HandoverSocket
from tenure.services.shell.screen import SCROLLBACK_BYTES, Screen
from tenure.services.shell.server import ShellSettings


class AttachedClients:
    def __init__(self, terms: ShellSettings, screen: Screen) -> None:
        self._run = terms.run
        self._screen = screen
        self._counter = HandoverSocket(terms.tag, SHELL)
        self._viewers: set[TerminalTarget] = set()

    def __bool__(self) -> bool:
        return bool(self._viewers)

    def admit(self) -> None:
        for arrival in self._counter.connections():
            threading.Thread(target=self._serve, args=arrival, daemon=True).start()

    def _serve(self, connection: socket.socket, wish: dict[str, Any]) -> None:
        replay, offset = self._missed(wish.get("seen"))
        viewer = TerminalTarget(self._screen, replay, offset)
        rows, columns = wish["terminal"]
        viewer.resize(rows + 1, columns)  # A change makes a full-screen program draw itself anew.
        viewer.resize(rows, columns)
        self._viewers.add(viewer)
        try:
            ExecSession(viewer, {"offset": offset - len(replay)}, None).run(connection)
        finally:
            self._viewers.discard(viewer)

    def _missed(self, seen: tuple[int, int] | None) -> tuple[bytes, int]:
        """What to show first, and the offset to go on from."""
        screen = self._screen
        with screen.changed:
            if seen is None:
                return screen.scrollback(), screen.end
            run, offset = seen
            offset = min(offset, screen.end) if run == self._run else 0
            return b"", max(offset, screen.end - SCROLLBACK_BYTES, 0)


class TerminalTarget:
    def __init__(self, screen: Screen, replay: bytes, offset: int) -> None:
        self._screen = screen
        self._replay = replay
        self._offset = offset
        self._gone = threading.Event()

    def output(self) -> Iterator[tuple[FrameKind, bytes]]:
        yield FrameKind.OUTPUT, self._replay
        for data in self._screen.follow(self._offset, self._gone):
            yield FrameKind.OUTPUT, data
        yield FrameKind.EXIT, b"%d" % (self._screen.exit_code or 0)

    def write(self, data: bytes) -> None:
        terminals.write_all(self._screen.terminal, data)

    def signal(self, number: int) -> None:
        pass  # The terminal makes signals of keys.

    def resize(self, rows: int, columns: int) -> None:
        terminals.resize(self._screen.terminal, rows, columns)

    def hang_up(self) -> None:
        with self._screen.changed:
            self._gone.set()
            self._screen.changed.notify_all()
