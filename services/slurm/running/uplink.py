"""A runner's end of the link to its step's `srun`."""

import queue
import socket
import threading
from collections.abc import Callable

from tenure.services.slurm.running.link import (
    Abort,
    Fence,
    Fetch,
    Fetched,
    Hello,
    Link,
    LinkAddress,
    LinkMessage,
    RankState,
)

CONNECT_SECONDS = 30
CLOSE_SECONDS = 2


class Uplink:
    """No call waits for the network. Only MPI needs the link, so other tasks run without it."""

    def __init__(self, address: LinkAddress, node: int, fail: Callable[[str], None]) -> None:
        self.address, self._node, self._fail = address, node, fail
        self._outbox: queue.SimpleQueue[LinkMessage | None] = queue.SimpleQueue()
        self._waiting: dict[str, Callable[[bytes], None]] = {}
        self._fetches: queue.SimpleQueue[Fetch] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def send(self, message: LinkMessage) -> None:
        self._outbox.put(message)

    def ask(self, message: Fence | Fetch, on_answer: Callable[[bytes], None]) -> None:
        self._waiting[message.key] = on_answer
        self.send(message)

    def serve_fetches(self, serve: Callable[[Fetch], None]) -> None:
        """Those that came before this host's server had started are served too."""

        def serve_all() -> None:
            while True:
                serve(self._fetches.get())

        threading.Thread(target=serve_all, daemon=True).start()

    def close(self) -> None:
        self._outbox.put(None)
        self._sender.join(CLOSE_SECONDS)

    def _send_all(self) -> None:
        address, messages = self.address, iter(self._outbox.get, None)
        try:
            connection = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
            connection.sendall(address.secret.encode())
        except OSError as error:
            if any(isinstance(message, RankState | Abort) for message in messages):
                self._fail(
                    f"MPI's ranks cannot reach srun at {address.host}, port {address.port}: "
                    f"{error.strerror or error}. Open the firewall between the hosts."
                )
            return
        link = Link(connection)
        link.send(Hello(self._node))
        threading.Thread(target=self._receive, args=(link,), daemon=True).start()
        for message in messages:
            link.send(message)

    def _receive(self, link: Link) -> None:
        for message in link:
            if isinstance(message, Fetch):
                self._fetches.put(message)
            elif isinstance(message, Fence | Fetched):
                self._waiting.pop(message.key)(message.data)
