"""The routes put together as one ASGI application, with its OpenAPI document."""

from functools import cache
from typing import Any

from litestar import Litestar, Router, get
from litestar.datastructures import State
from litestar.types import Message, Scope

from tenure.schemas.api import MAX_BODY_BYTES, STEP_HEADER
from tenure.services.api.backend import Backend
from tenure.services.api.call import Call, guard
from tenure.services.api.errors import problem_response
from tenure.services.api.in_flight import InFlight
from tenure.services.api.openapi import describe
from tenure.services.api.pages import entrance, routing
from tenure.services.api.routes import (
    agents,
    cluster,
    controls,
    delegation,
    history,
    jobs,
    monitoring,
    output,
    people,
    relay,
    report,
    shells,
    tokens,
)
from tenure.services.api.write_quota import WriteQuotas
from tenure.services.web.assets import CONTENT_SECURITY_POLICY

_FOR_BROWSERS = (
    (b"content-security-policy", CONTENT_SECURITY_POLICY.encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
)


def _routes() -> list[Any]:
    parts = (
        jobs,
        controls,
        output,
        cluster,
        delegation,
        people,
        report,
        monitoring,
        history,
        tokens,
        agents,
        relay,
        shells,
    )
    v1 = Router(
        "/v1",
        route_handlers=[each.router for each in parts],
        guards=[guard],
        security=[{"token": []}],
    )
    return [v1, monitoring.health, monitoring.metrics, openapi]


def build_app(backend: Backend) -> Litestar:
    return Litestar(
        [*_routes(), entrance.router, routing.router],
        state=State({"backend": backend, "write_quotas": WriteQuotas()}),
        request_class=Call,
        middleware=[InFlight().middleware, backend.open_requests.middleware],
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: problem_response},
        before_send=[_add_headers],
        logging_config=None,  # Logging is the program's to set up.
        debug=False,
        openapi_config=None,
    )


@get("/openapi.json", include_in_schema=False)
async def openapi() -> dict[str, Any]:
    return _document()


@cache
def _document() -> dict[str, Any]:
    return describe(_routes())


async def _add_headers(message: Message, scope: Scope) -> None:
    if message["type"] == "http.response.start":
        step = Litestar.from_scope(scope).state.backend.follower.step
        own = list(message["headers"])
        is_asset = any(name == b"cache-control" for name, _ in own)
        fresh = [] if is_asset else [(b"cache-control", b"no-store")]
        message["headers"] = [*own, *fresh, (STEP_HEADER.encode(), b"%d" % step), *_FOR_BROWSERS]
