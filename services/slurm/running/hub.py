"""`srun`'s end of the links to a step's runners. It joins their fences, and passes on the rest."""

import hmac
import os
import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from tenure.services.slurm.running.link import (
    Fence,
    Fetch,
    Fetched,
    Hello,
    Link,
    LinkAddress,
    LinkMessage,
    serve_in_threads,
)

SECRET_BYTES = 16
SECRET_SECONDS = 10  # for a new connection to send it


class Hub:
    """It serves only those who send its secret, which the step's runners alone are given."""

    def __init__(self, host: str, notify: Callable[[LinkMessage], None]) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server(
                (host, 0), family=family, backlog=socket.SOMAXCONN
            )
        except OSError:  # The others reach this host through a translated address.
            self._listener = socket.create_server(("", 0), family=family, backlog=socket.SOMAXCONN)
        self.address = LinkAddress(
            host, self._listener.getsockname()[1], os.urandom(SECRET_BYTES).hex()
        )
        self._notify, self._changed = notify, threading.Condition()
        self._links: dict[int, Link] = {}
        self._fences: dict[str, dict[int, bytes]] = defaultdict(dict)
        serve_in_threads(self._listener, self._serve)

    def _serve(self, connection: socket.socket) -> None:
        if not self._knows_secret(connection):
            return connection.close()
        link = Link(connection)
        messages = iter(link)
        if not isinstance(hello := next(messages, None), Hello):
            return None
        with self._changed:
            self._links[hello.node] = link
            self._changed.notify_all()
        for message in messages:
            if isinstance(message, Fence):
                self._join(hello.node, message)
            elif isinstance(message, Fetch | Fetched):
                self._link_to(message.to).send(message)
            else:
                self._notify(message)
        return None

    def _knows_secret(self, connection: socket.socket) -> bool:
        secret = self.address.secret.encode()
        connection.settimeout(SECRET_SECONDS)
        with suppress(OSError):  # It was sent in one small write, so it arrives whole.
            return hmac.compare_digest(connection.recv(len(secret)), secret)
        return False

    def _link_to(self, node: int) -> Link:
        with self._changed:
            self._changed.wait_for(lambda: node in self._links)
            return self._links[node]

    def _join(self, node: int, fence: Fence) -> None:
        with self._changed:
            self._fences[fence.key][node] = fence.data
            if len(self._fences[fence.key]) < len(fence.nodes):
                return
            parts = self._fences.pop(fence.key)
        joined = Fence(fence.key, (), b"".join(parts.values()))
        for each in parts:
            self._links[each].send(joined)
