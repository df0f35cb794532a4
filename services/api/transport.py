"""The HTTP server below the application: Uvicorn, and the checks that come before any route."""

import asyncio
import socket
import ssl
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tenure.schemas.http.exec_stream import MAX_FRAME_BYTES
from tenure.schemas.http.protocol import MAX_BODY_BYTES, Problem
from tenure.services.api.errors import TOO_LARGE
from tenure.services.api.limits import READ_TIME_BUCKET
from tenure.services.api.monitoring.metrics import Metrics

KEEP_ALIVE_SECONDS = 75
MAX_HEADER_BYTES = 128 * 1024
HEADER_TIMEOUT_SECONDS = 75


App = Callable[[Any, Any, Any], Coroutine[Any, Any, None]]


@asynccontextmanager
async def serving(app: App, sock: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    """Serve `app` on the socket while the block runs.

    Uvicorn's own main loop is not used, since it takes over signals and wakes ten times a second.
    """
    server = uvicorn.Server(config := _config(app, tls))
    server.lifespan = config.lifespan_class(config)
    # Connections inherit this option. Without it, a body waits 40 ms behind its headers.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    await server.startup([sock.dup()])
    try:
        yield
    finally:
        for listener in server.servers:
            listener.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()  # The client retries, at another API if there is one.
        await asyncio.sleep(0)  # Let requests see the disconnect, so that they end quietly.
        for request in server.server_state.tasks:
            request.cancel()
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


def _config(app: App, tls: ssl.SSLContext | None) -> uvicorn.Config:
    async def cancellable(scope: Any, receive: Any, send: Any) -> None:
        with suppress(asyncio.CancelledError):  # Uvicorn would log each one as an error.
            await app(scope, receive, send)

    config = uvicorn.Config(
        cancellable,
        http=HeaderLimitedProtocol,
        ws="websockets-sansio",
        ws_per_message_deflate=False,
        ws_max_size=MAX_FRAME_BYTES,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    config.load()
    config.ssl = tls
    return config


class HeaderLimitedProtocol(HttpToolsProtocol):
    """Limits the size of a request's line and headers, and the time that they take to arrive.

    Uvicorn limits neither, and both arrive before any token can be checked.
    """

    _header_bytes: int | None = 0  # None from the end of the headers to the end of the body.
    _header_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if not self._header_bytes:
            return
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response(f"the headers are over {MAX_HEADER_BYTES:,} bytes. Send less.")
        elif self._header_deadline is None:
            self._set_deadline()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._clear_deadline()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def _set_deadline(self) -> None:
        self._header_deadline = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self.transport.abort)

    def _clear_deadline(self) -> None:
        if self._header_deadline is not None:
            self._header_deadline.cancel()
            self._header_deadline = None


def metered(app: App, metrics: Metrics) -> App:
    """Wrap `app` to refuse oversized bodies, record metrics, and charge for the time of reads."""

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
        elif _content_length(scope) > MAX_BODY_BYTES:
            await _refuse_large_body(counting)
        elif scope["method"] == "GET":
            await _charging_time(app(scope, receive, counting), scope)
        else:
            await app(scope, receive, counting)

    return serve


def _content_length(scope: Any) -> int:
    """A chunked body announces no size. Litestar cuts it off as it is read."""
    return next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)


async def _refuse_large_body(send: Callable[[Any], Awaitable[None]]) -> None:
    body = msgspec.json.encode(Problem(TOO_LARGE))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send({"type": "http.response.body", "body": body})


@types.coroutine
def _charging_time(work: Coroutine[Any, Any, None], scope: Any) -> Generator[Any, None, None]:
    """Like `await work`, but charge the caller for the time that it runs between its awaits."""
    error: BaseException | None = None
    while True:
        # Wall time, not CPU time: on a busy machine, other requests wait for all of it.
        began = time.monotonic()
        try:
            awaited = work.send(None) if error is None else work.throw(error)
        except StopIteration:
            return
        finally:
            if bucket := scope["state"].get(READ_TIME_BUCKET):
                now = time.monotonic()
                bucket.spend(now - began, now)
        try:
            error = yield awaited
        except BaseException as thrown:  # `work` handles its own cancellation.
            error = thrown
