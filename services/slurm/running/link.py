"""The link between a step's `srun` and its tasks' runner on each host: a line of JSON a message.

Output, input and signals go another way, through `remote_task`. This link carries what MPI's ranks
must tell one another, and which tasks have ended. It is a direct connection, as MPI's own are.
"""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from tenure.schemas.frozen import Frozen
from tenure.services.slurm.step_records import Use


class LinkAddress(Frozen, frozen=True):
    """A runner sends the secret first. Anyone can connect, and only the step's runners know it."""

    host: str
    port: int
    secret: str


class Hello(Frozen, frozen=True, tag=True):
    node: int


class Fence(Frozen, frozen=True, tag=True):
    """Each of `nodes` sends one with the same key, and gets it back with the data of all."""

    key: str
    nodes: tuple[int, ...]
    data: bytes


class Fetch(Frozen, frozen=True, tag=True):
    """Asks another node for what one of its ranks has published."""

    to: int
    sender: int
    key: str
    rank: int


class Fetched(Frozen, frozen=True, tag=True):
    to: int
    key: str
    data: bytes


class RankState(Frozen, frozen=True, tag=True):
    """The rank has called MPI_Init, or MPI_Finalize."""

    rank: int
    finalized: bool


class Abort(Frozen, frozen=True, tag=True):
    reason: str
    code: int


class TaskEnded(Frozen, frozen=True, tag=True):
    rank: int
    code: int
    use: Use | None = None


LinkMessage = Hello | Fence | Fetch | Fetched | RankState | Abort | TaskEnded


class Link:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._sending = connection, threading.Lock()

    def send(self, message: LinkMessage) -> None:
        with self._sending, suppress(OSError):  # Whoever reads this link will see that it closed.
            self._connection.sendall(msgspec.json.encode(message) + b"\n")

    def __iter__(self) -> Iterator[LinkMessage]:
        with suppress(OSError), self._connection, self._connection.makefile("rb") as lines:
            whole = (line for line in lines if line.endswith(b"\n"))
            yield from (msgspec.json.decode(line, type=LinkMessage) for line in whole)


def serve_in_threads(listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    """Returns at once. From then on, each connection is served in a thread of its own."""

    def accept() -> None:
        while True:
            with suppress(OSError):
                connection, _ = listener.accept()
                threading.Thread(target=serve, args=(connection,), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
