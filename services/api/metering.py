"""Wraps every HTTP request: refuses a body that is too large, times it, and bills its work."""

import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

import msgspec

from tenure.schemas.api import MAX_BODY_BYTES, Problem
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
