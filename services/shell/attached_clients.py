"""The clients that are attached to a shell. All of them see it, and all may type."""

import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tenure.schemas.http.exec_stream import FrameKind
from tenure.services.agent.exec import terminals
from tenure.services.agent.exec.session import SHELL, ExecSession, HandoverSocket
from tenure.services.shell.screen import Screen


class AttachedClients:
    """It is true while any client is attached."""

    def __init__(self, run: int, tag: str, screen: Screen) -> None:
        self.workspace: Future[Path] = Future()  # It is set once the files have been restored.
        self._run = run
        self._screen = screen
        self._handover = HandoverSocket(tag, SHELL)
        self._targets: set[TerminalTarget] = set()

    def __bool__(self) -> bool:
        return bool(self._targets)

    def accept(self) -> None:
        for connection, request in self._handover.connections():
            if request["wish"] == "workspace":
                serve = partial(self._name_workspace, connection)
            else:
                serve = partial(self._serve, connection, request)
            threading.Thread(target=serve, daemon=True).start()

    def _name_workspace(self, connection: socket.socket) -> None:
        """The exec helper asks this before it starts a process in the shell's run."""
        with connection, suppress(OSError):
            connection.sendall(bytes(self.workspace.result()))

    def _serve(self, connection: socket.socket, request: dict[str, Any]) -> None:
        replay, offset = self._replay_for(request.get("seen"))
        target = TerminalTarget(self._screen, replay, offset)
        rows, columns = request["terminal"]
        target.resize(rows + 1, columns)  # A change makes a full-screen program redraw.
        target.resize(rows, columns)
        self._targets.add(target)
        try:
            ExecSession(target, {"offset": offset - len(replay)}).run(connection)
        finally:
            self._targets.discard(target)

    def _replay_for(self, seen: tuple[int, int] | None) -> tuple[bytes, int]:
        """Returns what to show first, and the offset to go on from.

        A client that reconnects sends the run and the offset up to which it has `seen` the screen.
        """
        screen = self._screen
        with screen.changed:
            if seen is None:
                return screen.scrollback(), screen.end
            run, offset = seen
            offset = min(offset, screen.end) if run == self._run else 0
            return b"", max(offset, screen.start)


class TerminalTarget:
    """One client's view of the screen, as the `Target` of its exec session."""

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
        pass  # The terminal itself turns keys such as Ctrl-C into signals.

    def resize(self, rows: int, columns: int) -> None:
        terminals.resize(self._screen.terminal, rows, columns)

    def hang_up(self) -> None:
        with self._screen.changed:
            self._gone.set()
            self._screen.changed.notify_all()
