"""What every call shares: building a request, retrying it, and reading the response."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.http.protocol import (
    MAX_WAIT_SECONDS,
    STEP_HEADER,
    Conflict,
    NotFound,
    Problem,
    step_in,
)
from tenure.schemas.system.retry import backoff
from tenure.services.client.blocking import Blocking
from tenure.services.client.endpoint import Endpoint, EndpointFinder
from tenure.services.client.errors import Denied
from tenure.services.client.transport import (
    REPLY_SECONDS,
    BlockingTransport,
    Outage,
    Request,
    Response,
    Transport,
    Untrusted,
)

T = TypeVar("T")

RETRY_SECONDS = 2.0  # how long an ordinary call retries
FOR_EVER = math.inf
LONGEST_PAUSE_SECONDS = 1.0
MAX_THROTTLED_SECONDS = 60.0
SLOW_REPLY_SECONDS = 300.0  # for a call that may cover 50,000 tasks, or a year of history

_ERRORS: dict[int, type[TenureError]] = {401: Denied, 403: Denied, 404: NotFound, 409: Conflict}
_ERRORS |= dict.fromkeys((429, 502, 503, 504), Outage)


def request(
    method: str, path: str, body: object = None, slow: bool = False, **query: str | float | None
) -> Request:
    """A request to a path under /v1. A parameter that is None is left out."""
    given = {name: value for name, value in query.items() if value is not None}
    encode([path, given])  # This raises for what cannot be sent.
    target = f"/v1/{quote(path, safe='/%')}"  # A name in the path may hold a line break.
    target += f"?{urlencode(given)}" if given else ""
    timeout = SLOW_REPLY_SECONDS if slow else REPLY_SECONDS + float(given.get("wait", 0))
    return Request(method, target, None if body is None else encode(body), timeout)


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError as error:
        raise BadInput(f"{error.object[:80]!r} is not UTF-8 text. Write it in UTF-8.") from error
    except TypeError as error:
        raise BadInput(f"an argument cannot be sent: {error}. Use plain Python values.") from error


def log_warning(message: str) -> None:
    import logging  # `tenure submit` starts faster without it.

    logging.getLogger("tenure").warning("%s", message)


class BaseClient(ABC):
    """A subclass supplies the transport, and the classes in `calls/` add the calls."""

    _transport: Transport

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | Path | None = None,
        on_outage: Callable[[str], None] = log_warning,
    ) -> None:
        self._finder = EndpointFinder(url, token, ca_file)
        self._on_outage = on_outage
        self._step = 0  # The latest step seen. Sending it lets any API show this client's writes.
        self._renews_token = False
        self._open_transport()

    @abstractmethod
    def _open_transport(self) -> None:
        """Set up whatever sends this client's requests."""

    async def _ask(
        self, asked: Request, result: type[T], *, retry_for: float | None = None, once: bool = False
    ) -> T:
        """Send a request, and retry through an outage of up to `retry_for` seconds.

        A request that is not safe to repeat is marked `once`, and retried only if it was not sent.
        """
        began, has_warned = time.monotonic(), False
        retry_for = RETRY_SECONDS if retry_for is None else retry_for
        pauses = backoff(longest=LONGEST_PAUSE_SECONDS, jitter=0)
        while True:
            try:
                used = self._finder.endpoint() if asked.has_token else None
                response = await self._send_unthrottled(asked)
                if response.status == 401 and used and await self._finds_token_after(used):
                    response = await self._send_unthrottled(asked)
                return _decode(response, result)
            except Outage as outage:
                spent = time.monotonic() - began + (pause := next(pauses))
                if spent > retry_for or (once and outage.was_sent):
                    raise Unavailable(str(outage)) from None
                if spent > RETRY_SECONDS and not has_warned:
                    self._on_outage(f"{outage} Still trying.")
                    has_warned = True
            await self._transport.sleep(pause)
            self._finder.invalidate()

    async def _finds_token_after(self, used: Endpoint) -> bool:
        """A renewal ends open requests a moment before its caller has the new token."""
        may_be_renewing = self._renews_token or (self._step and self._finder.takes_token_from_home)
        for pause in backoff(jitter=0, timeout=RETRY_SECONDS if may_be_renewing else 0):
            if self._finder.has_token_after(used):
                return True
            await self._transport.sleep(pause)
        return self._finder.has_token_after(used)

    async def _page(self, path: str, page: type[T], follow: bool, **query: str | float | None) -> T:
        """The next page of output or decisions. With `follow`, wait for it through any outage."""
        wait, retry_for = (MAX_WAIT_SECONDS, FOR_EVER) if follow else (None, None)
        asked = request("GET", path, None, False, **query, wait=wait)
        return await self._ask(asked, page, retry_for=retry_for)

    async def _send_unthrottled(self, asked: Request) -> Response:
        """Wait as long as a 429 asks. It means that nothing was done, so any request may repeat."""
        waited = 0
        while (response := await self._send(asked)).status == 429:
            retry_after = response.header("Retry-After") or ""
            pause = int(retry_after) if retry_after.isdecimal() else 0
            if not pause or (waited := waited + pause) > MAX_THROTTLED_SECONDS:
                break
            await self._transport.sleep(pause)
        return response

    async def _send(self, asked: Request) -> Response:
        asked = asked._replace(step=self._step)
        find = self._finder.endpoint if asked.has_token else self._finder.without_token
        try:
            response = await self._transport.send(find(), asked)
        except Untrusted:  # The authority's file may have been renewed since it was read.
            response = await self._transport.send(find(), asked)
        if response.status < 300 and (step := step_in(response.header(STEP_HEADER))) is not None:
            # An API answers as of an earlier step only if the journal was restored to one.
            self._step = step if step < asked.step else max(self._step, step)
        return response


class BlockingClient(Blocking, BaseClient):
    _transport: BlockingTransport

    def _open_transport(self) -> None:
        self._transport = BlockingTransport()

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _decode(response: Response, result: type[T]) -> T:
    if response.status >= 300:
        default = Unavailable if response.status >= 500 else BadInput
        raise _ERRORS.get(response.status, default)(_error_message(response))
    try:
        return msgspec.json.decode(response.body, type=result)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TenureError(
            f"the server's answer cannot be read ({error}). "
            "Check that TENURE_URL is a Tenure cluster of this version."
        ) from error


def _error_message(response: Response) -> str:
    try:
        return msgspec.json.decode(response.body, type=Problem).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        return (
            f"the server answered HTTP {response.status} with no reason. "
            "Check that TENURE_URL is a Tenure cluster, and that it is running."
        )
