"""Wraps every HTTP request: refuses a body that is too large, times it, and bills its work."""

import asyncio
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tenure.schemas.http.jobs import MAX_BODY_BYTES, Problem
from tenure.services.api.errors import TOO_LARGE
from tenure.services.api.monitoring.metrics import Metrics

PAYER = "tenure.payer"  # in a request's state: the allowance that its work is taken from

App = Callable[[Any, Any, Any], Coroutine[Any, Any, None]]


def metered(app: App, metrics: Metrics) -> App:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        began = time.monotonic()

        def counting(message: Any) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                seconds = None if b"wait=" in scope["query_string"] else time.monotonic() - began
                metrics.count_request(scope.get("path_template", ""), message["status"], seconds)
            sending: Awaitable[None] = send(message)
            return sending

        if scope["type"] != "http":
            await app(scope, receive, send)
        elif _announced_size(scope) > MAX_BODY_BYTES:
            await _refuse(counting)
        elif scope["method"] == "GET":
            await _billed(app(scope, receive, counting), scope)
        else:
            await app(scope, receive, counting)

    return serve


def _announced_size(scope: Any) -> int:
    """A body that comes in chunks announces none, and is cut off as it is read."""
    return next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)


async def _refuse(send: Callable[[Any], Awaitable[None]]) -> None:
    body = msgspec.json.encode(Problem(TOO_LARGE))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send({"type": "http.response.body", "body": body})


@types.coroutine
def _billed(work: Coroutine[Any, Any, None], scope: Any) -> Generator[Any, None, None]:
    """Like `await work`, but each stretch between two waits is billed, and the waits are not."""
    error: BaseException | None = None
    while True:
        began = time.monotonic()  # not CPU time: on a busy machine others wait for all of it
        try:
            awaited = work.send(None) if error is None else work.throw(error)
        except StopIteration:
            return
        finally:
            if payer := scope["state"].get(PAYER):
                now = time.monotonic()
                payer.spend(now - began, now)
        try:
            error = yield awaited
        except BaseException as thrown:  # A cancellation is the work's to handle.
            error = thrown


# MERGED: Limits the size of a request's line and headers, and the time that they take to come.
# MERGED:
# MERGED: Uvicorn limits neither, and both come before any token can be checked.

MAX_HEAD_BYTES = 128 * 1024
HEAD_SECONDS = 75


class BoundedHeads(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None once the head is whole, and until its body is too
    _head_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if not self._head_bytes:
            return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"the headers are over {MAX_HEAD_BYTES:,} bytes. Send less.")
        elif self._head_deadline is None:
            self._set_deadline()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._clear_deadline()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _set_deadline(self) -> None:
        self._head_deadline = self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def _clear_deadline(self) -> None:
        if self._head_deadline is not None:
            self._head_deadline.cancel()
            self._head_deadline = None
