"""The API's errors, and how each error becomes an HTTP status with a `Problem` as its body."""

import logging
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.formats import PROTOCOL_MISMATCH_STATUS
from tenure.schemas.http.protocol import MAX_BODY_BYTES, Conflict, NotFound, Problem

TOO_LARGE = f"the body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less."

logger = logging.getLogger(__name__)


class Unauthenticated(TenureError):
    """The request has no valid token."""


class Forbidden(TenureError):
    """The token is valid, but may not do this."""


class ProtocolMismatch(TenureError):
    """The agent speaks a protocol that this API does not serve. Nothing was done."""


class Throttled(TenureError):
    """The caller is over a limit. Nothing was done."""

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


_STATUSES = {
    Unauthenticated: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    BadInput: 400,  # After its subclasses, since the first match is used.
    ProtocolMismatch: PROTOCOL_MISMATCH_STATUS,
    Throttled: 429,
    Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem_response(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    status, message = _status_and_message(request, error)
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS.get(status)
    if isinstance(error, Throttled):
        headers = {"Retry-After": str(error.retry_after)}
    return Response(Problem(message), status_code=status, headers=headers)


def _status_and_message(request: Request[Any, Any, Any], error: Exception) -> tuple[int, str]:
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        # `ApiRequest.json` checks any body that is not empty.
        if any(each.get("key") == "data" for each in error.extra):
            return 400, "the body is empty. Send JSON, as /openapi.json says."
        problems = "; ".join(f"`{each.get('key')}`: {each['message']}" for each in error.extra)
        return 400, f"{problems}. See /openapi.json."
    route = f"{request.method} {request.scope['path'][:200]!r}"
    if isinstance(error, HTTPException):
        if error.status_code == 413:
            return 413, TOO_LARGE
        return error.status_code, f"{route}: {error.detail}. See /openapi.json."
    logger.error("%s failed", route, exc_info=error)
    return 500, f"{route} failed inside the API. The API's log has the details."
