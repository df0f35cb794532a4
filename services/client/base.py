"""Does the I/O of dialogues, for plain code. A subclass says which calls there are."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from tenure.services.client.bookmark import Bookmark
from tenure.services.client.dialogue import Dialogue, Feed, Reply, Request, log_notice
from tenure.services.client.endpoint import EndpointFinder
from tenure.services.client.transport import BlockingTransport

T = TypeVar("T")


class BlockingClient:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | Path | None = None,
        on_outage: Callable[[str], None] = log_notice,
    ) -> None:
        self._locator = EndpointFinder(url, token, ca_file)
        self._connections = BlockingTransport()
        self._bookmark = Bookmark()
        self._on_outage = on_outage

    def close(self) -> None:
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _finish(self, dialogue: Dialogue[T]) -> T:
        try:
            request = next(dialogue)
            while True:
                request = dialogue.send(self._exchange(request))
        except StopIteration as end:
            result: T = end.value
        return result

    def _stream(self, feed: Feed[T]) -> Iterator[T]:
        reply: Any = None
        while True:
            try:
                step = feed.send(reply)
            except StopIteration:
                return
            if isinstance(step, Request):
                reply = self._exchange(step)
            else:
                reply = yield step

    def _exchange(self, request: Request) -> Reply:
        if request.notice:
            self._on_outage(request.notice)
        if request.pause:
            time.sleep(request.pause)
            self._locator.doubt()
        request = self._bookmark.stamped(request)
        reply = self._connections.exchange(self._locator.endpoint(), request)
        self._bookmark.note(request, reply)
        return reply
