"""How a call is described with no I/O, so that the plain and the async client share it.

A dialogue is a generator. It yields requests, is sent each one's reply, and returns the result.
A feed is a dialogue that also yields items for the caller. What may be retried, and for how
long, is decided here.
"""

import math
import time
from collections.abc import Generator
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.protocol import MAX_WAIT_SECONDS, STEP_HEADER, Problem
from tenure.services.client.endpoint import HOW_TO_START, Address
from tenure.services.client.errors import Conflict, Denied, NotFound

T = TypeVar("T")

CONNECT_SECONDS = 5.0
REPLY_SECONDS = 15.0  # beyond a long poll's own wait
PATIENCE_SECONDS = 2.0  # how long an ordinary call retries
FOR_EVER = math.inf
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
THROTTLED_PATIENCE_SECONDS = 60.0

_ERRORS: dict[int, type[TenureError]] = {401: Denied, 403: Denied, 404: NotFound, 409: Conflict}
_WORTH_RETRYING = frozenset({429, 502, 503, 504})


class Request(Frozen, frozen=True):
    """One HTTP request, to be sent after `pause` seconds and answered within `timeout`.

    `notice` is for the caller's user, when an outage has begun to last. The answer must be as of
    `step` or later.
    """

    method: str
    path: str
    body: bytes | None
    timeout: float
    pause: float = 0
    notice: str | None = None
    step: int = 0

    def headers(self) -> dict[str, str]:
        return {STEP_HEADER: str(self.step)} if self.step else {}


class Response(Frozen, frozen=True):
    status: int
    body: bytes
    step: int | None = None
    retry_after: str | None = None


class Outage(Frozen, frozen=True):
    """There was no response. If the request was `sent`, it may have taken effect even so."""

    message: str
    sent: bool


Reply = Response | Outage
Dialogue = Generator[Request, Reply, T]
Feed = Generator[Request | T, Reply, None]


def request(method: str, path: str, body: object = None, **query: str | float | None) -> Request:
    given = {name: value for name, value in query.items() if value is not None}
    encode([path, given])  # refuses what cannot be sent
    target = f"/v1/{quote(path, safe='/%')}"  # A name in the path may hold a line break.
    target += f"?{urlencode(given)}" if given else ""
    timeout = REPLY_SECONDS + float(given.get("wait", 0))
    return Request(method, target, None if body is None else encode(body), timeout)


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError as error:
        raise BadInput(f"{error.object[:80]!r} is not UTF-8 text. Write it in UTF-8.") from error
    except TypeError as error:
        raise BadInput(f"an argument cannot be sent: {error}. Use plain Python values.") from error


def ask(
    question: Request, answer: type[T], *, patience: float = PATIENCE_SECONDS, once: bool = False
) -> Dialogue[T]:
    """Send a request until it is answered. One that may act only `once` is never sent twice."""
    began, pause, told = time.monotonic(), FIRST_PAUSE_SECONDS, False
    reply = yield from _in_turn(question)
    while outage := _outage_in(reply):
        spent = time.monotonic() + pause - began
        if spent > patience or (once and outage.sent):
            raise Unavailable(outage.message)
        tell = spent > PATIENCE_SECONDS and not told
        notice = f"{outage.message} Still trying." if tell else None
        reply = yield from _in_turn(msgspec.structs.replace(question, pause=pause, notice=notice))
        pause, told = min(2 * pause, LONGEST_PAUSE_SECONDS), told or tell
    assert isinstance(reply, Response)
    return _read(reply, answer)


def read_page(path: str, page: type[T], follow: bool, **query: str | int | None) -> Dialogue[T]:
    """The next page of a feed. To `follow` is to wait for one, through any outage."""
    wait, patience = (MAX_WAIT_SECONDS, FOR_EVER) if follow else (None, PATIENCE_SECONDS)
    return ask(request("GET", path, None, **query, wait=wait), page, patience=patience)


def log_notice(notice: str) -> None:
    import logging

    logging.getLogger("tenure").warning("%s", notice)


def unreachable(address: Address, error: Exception) -> Outage:
    """What it means that no connection could be made. Waiting does not mend a certificate."""
    if address.secure:
        import ssl

        if isinstance(error, ssl.SSLCertVerificationError):
            raise BadInput(
                f"the certificate of {address} is not trusted: {error.verify_message.rstrip('.')}. "
                "Set TENURE_CA_FILE to the cluster's certificate, and use a name that is in it."
            ) from error
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            raise BadInput(f"{address} does not speak TLS. Check TENURE_URL.") from error
    return Outage(f"no cluster answers at {address}: {_cause(error)}. {HOW_TO_START}", sent=False)


def unanswered(address: Address, error: Exception) -> Outage:
    return Outage(f"the cluster at {address} did not answer: {_cause(error)}.", sent=True)


def _in_turn(question: Request) -> Dialogue[Reply]:
    """Wait as long as a 429 asks. Its request did nothing, so any may be sent again."""
    reply, waited = (yield question), 0.0
    while (pause := _pause_asked(reply)) and (
        waited := waited + pause
    ) <= THROTTLED_PATIENCE_SECONDS:
        reply = yield msgspec.structs.replace(question, pause=pause, notice=None)
    return reply


def _pause_asked(reply: Reply) -> float:
    asked = reply.retry_after if isinstance(reply, Response) and reply.status == 429 else None
    return float(asked) if asked and asked.isdecimal() else 0


def _outage_in(reply: Reply) -> Outage | None:
    if isinstance(reply, Outage):
        return reply
    return Outage(_problem(reply), sent=True) if reply.status in _WORTH_RETRYING else None


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return (isinstance(error, OSError) and error.strerror) or "the connection was closed"


def _read(response: Response, answer: type[T]) -> T:
    if response.status >= 500:
        raise Unavailable(_problem(response))
    if response.status >= 300:
        raise _ERRORS.get(response.status, BadInput)(_problem(response))
    try:
        return msgspec.json.decode(response.body, type=answer)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TenureError(
            f"the server's answer cannot be read ({error}). "
            "Check that TENURE_URL is a Tenure cluster of this version."
        ) from error


def _problem(response: Response) -> str:
    try:
        return msgspec.json.decode(response.body, type=Problem).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        return (
            f"the server answered HTTP {response.status} with no reason. "
            "Check that TENURE_URL is a Tenure cluster, and that it is running."
        )
