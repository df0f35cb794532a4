"""What a client can be connected to inside a run: a new process, or a local TCP port."""

import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn, Protocol

from tenure.schemas.http.exec_stream import CHUNK_BYTES, FrameKind
from tenure.schemas.system.loopback import server_uid
from tenure.services.agent.exec import terminals
from tenure.services.agent.supervisor.linux import MAX_PIPE_BYTES, shell_exit_code
from tenure.services.agent.supervisor.start_errors import CANNOT_RUN

HANG_UP_SECONDS = 5.0
END_OF_FILE = b"\x04"  # Ctrl-D


class Target(Protocol):
    def output(self) -> Iterator[tuple[FrameKind, bytes]]:
        """What to send to the client. The last item is the exit code."""

    def write(self, data: bytes) -> None:
        """Take input from the client. Empty data means that the input has ended."""

    def signal(self, number: int) -> None: ...

    def resize(self, rows: int, columns: int) -> None: ...

    def hang_up(self) -> None: ...


def fork_on(files: tuple[int, int, int], execute: Callable[[], NoReturn]) -> int:
    """Call `execute` in a child with these as its standard streams, and close them here."""
    if pid := os.fork():
        for file in set(files):
            os.close(file)
        return pid
    try:
        os.setsid()
        for number, file in enumerate(files):
            os.dup2(file, number)
        if os.isatty(0):
            terminals.take_terminal()
        execute()
    finally:
        os._exit(CANNOT_RUN)


def exit_code_of(child: int) -> int:
    """Wait for it to exit."""
    return shell_exit_code(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


class ProcessTarget:
    """Forks a child that calls `execute`, so make it before any thread.

    A `size` gives it a pty. `on_socket` gives it one socket for input and output, and its input
    then never ends. Otherwise it has pipes.
    """

    def __init__(
        self,
        execute: Callable[[], NoReturn],
        size: tuple[int, int] | None = None,
        *,
        on_socket: bool = False,
    ) -> None:
        self._has_terminal = size is not None
        if size is not None:
            self._input, its = terminals.open_terminal(*size)
            self._outputs, files = {self._input: FrameKind.OUTPUT}, (its, its, its)
        else:
            if on_socket:
                its_input, self._input = (end.detach() for end in socket.socketpair())
                output = os.dup(self._input), its_input
            else:
                (its_input, self._input), output = os.pipe(), os.pipe()
            errors = os.pipe()
            self._outputs = {output[0]: FrameKind.OUTPUT, errors[0]: FrameKind.ERRORS}
            files = its_input, output[1], errors[1]
        self._pid = fork_on(files, execute)
        self._code = 0
        self._exited, self._exit_writer = os.pipe()
        self._waiter = threading.Thread(target=self._wait, daemon=True)
        self._waiter.start()

    def output(self) -> Iterator[tuple[FrameKind, bytes]]:
        """This ends when the process does, even if a background child keeps its pipes open."""
        poll = select.poll()
        for file in (*self._outputs, self._exited):
            os.set_blocking(file, False)
            poll.register(file, select.POLLIN)
        while self._exited not in (ready := dict(poll.poll())):
            for file in ready:
                if data := terminals.read_some(file):
                    yield self._outputs[file], data
                elif data is not None:
                    poll.unregister(file)
        for file, kind in self._outputs.items():
            left = MAX_PIPE_BYTES
            while left > 0 and (data := terminals.read_some(file)):
                left -= len(data)
                yield kind, data
        yield FrameKind.EXIT, b"%d" % self._code

    def write(self, data: bytes) -> None:
        if data or self._has_terminal:
            terminals.write_all(self._input, data or END_OF_FILE)
        else:
            # This closes the pipe, but keeps its descriptor from being reused for another file.
            os.dup2(self._exited, self._input)

    def signal(self, number: int) -> None:
        with suppress(OSError, OverflowError):
            if self._waiter.is_alive():
                send = os.killpg if os.getpgid(self._pid) == self._pid else os.kill
                send(self._pid, number)

    def resize(self, rows: int, columns: int) -> None:
        terminals.resize(self._input, rows, columns)

    def hang_up(self) -> None:
        self.signal(signal.SIGHUP)
        self._waiter.join(HANG_UP_SECONDS)
        self.signal(signal.SIGKILL)

    def _wait(self) -> None:
        self._code = exit_code_of(self._pid)
        os.write(self._exit_writer, b".")


class PortTarget:
    """Raises PermissionError if another account listens there, as it would get the data."""

    def __init__(self, port: int) -> None:
        self._socket = socket.socket()
        if self._socket.connect_ex(("127.0.0.1", port)):  # The server may listen only on IPv6.
            self._socket = socket.socket(socket.AF_INET6)
            self._socket.connect(("::1", port))
        if server_uid(self._socket) != os.geteuid():
            self._socket.close()
            raise PermissionError
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def output(self) -> Iterator[tuple[FrameKind, bytes]]:
        with suppress(OSError):
            while data := self._socket.recv(CHUNK_BYTES):
                yield FrameKind.OUTPUT, data
        yield FrameKind.EXIT, b"0"

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            if data:
                self._socket.sendall(data)
            else:
                self._socket.shutdown(socket.SHUT_WR)

    def signal(self, number: int) -> None:
        pass

    def resize(self, rows: int, columns: int) -> None:
        pass

    def hang_up(self) -> None:
        self._socket.close()
