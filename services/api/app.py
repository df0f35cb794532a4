"""Assembles the routes into one ASGI application, and describes them in an OpenAPI document."""

from functools import cache
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Router, get
from litestar.datastructures import State
from litestar.handlers import HTTPRouteHandler, WebsocketRouteHandler
from litestar.openapi import OpenAPIConfig, spec
from litestar.types import Message, Scope

from tenure.schemas.http.protocol import MAX_BODY_BYTES, STEP_HEADER
from tenure.schemas.http.tokens import ROTATE_HEADER
from tenure.services.api.backend import Backend
from tenure.services.api.budgets import routes as budgets
from tenure.services.api.errors import problem_response
from tenure.services.api.exec import relay, shells
from tenure.services.api.hosts import agents, joining
from tenure.services.api.hosts import files as run_files
from tenure.services.api.hosts import routes as hosts
from tenure.services.api.jobs import (
    controls,
    endpoints,
    failures,
    files,
    listing,
    output,
    reruns,
    submissions,
)
from tenure.services.api.monitoring import journal, reports
from tenure.services.api.monitoring import routes as monitoring
from tenure.services.api.notifications import routes as notifications
from tenure.services.api.pages import public
from tenure.services.api.pages import routes as pages
from tenure.services.api.request import ApiRequest, guard
from tenure.services.api.secrets import routes as secrets
from tenure.services.api.sign_in import routes as sign_in
from tenure.services.api.sign_in.directory import Directory
from tenure.services.api.users import people, tokens
from tenure.services.web.assets import CONTENT_SECURITY_POLICY

# Every route that these modules define is served under /v1.
_MODULES_BY_TAG = {
    "jobs": (submissions, reruns, listing, controls, output, failures, endpoints),
    "files": (files,),
    "budgets": (budgets,),
    "hosts": (hosts,),
    "agents": (agents, run_files),
    "exec": (relay,),
    "shells": (shells,),
    "people": (people,),
    "tokens": (tokens, joining),
    "secrets": (secrets,),
    "notifications": (notifications,),
    "monitoring": (monitoring, reports, journal),
}
_Handler = HTTPRouteHandler | WebsocketRouteHandler

_SECURITY_HEADERS = (
    (b"content-security-policy", CONTENT_SECURITY_POLICY.encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
)
_PROBLEM = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_ERROR = {
    "description": "An error, with its cause and its remedy.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


def build_app(backend: Backend, monitors: monitoring.Monitoring, directory: Directory) -> Litestar:
    state = {"backend": backend, "monitoring": monitors, "directory": directory}
    return Litestar(
        [*_routes(), public.router, pages.router],
        state=State(state | {"relay": relay.Relay()}),
        request_class=ApiRequest,
        middleware=[backend.in_flight.middleware, backend.open_requests.middleware],
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: problem_response},
        before_send=[_add_headers],
        logging_config=None,  # The program sets up logging itself.
        debug=False,
        openapi_config=None,
    )


def _routes() -> list[Any]:
    """The routes that programs call. The dashboard's are not among them."""
    beside_v1 = [monitoring.health, monitoring.metrics, openapi]
    routers = []
    for tag, modules in _MODULES_BY_TAG.items():
        found = (each for module in modules for each in vars(module).values())
        handlers = [h for h in found if isinstance(h, _Handler) and h not in beside_v1]
        routers.append(Router("/", route_handlers=handlers, tags=[tag]))
    v1 = Router("/v1", route_handlers=routers, guards=[guard], security=[{"token": []}])
    return [v1, sign_in.router, *beside_v1]


async def _add_headers(message: Message, scope: Scope) -> None:
    """Give every response the step that it reflects, and the headers that protect browsers."""
    if message["type"] == "http.response.start":
        step = Litestar.from_scope(scope).state.backend.follower.step
        headers = list(message["headers"])
        if not any(name == b"cache-control" for name, _ in headers):  # Only assets set their own.
            headers.append((b"cache-control", b"no-store"))
        if getattr(scope.get("user"), "rotation_asked", None) is not None:
            headers.append((ROTATE_HEADER.encode(), b"1"))
        message["headers"] = [*headers, (STEP_HEADER.encode(), b"%d" % step), *_SECURITY_HEADERS]


@get("/openapi.json", include_in_schema=False)
async def openapi() -> dict[str, Any]:
    return _document()


@cache
def _document() -> dict[str, Any]:
    """Built on first use from the routes' types and docstrings, which keeps start-up fast."""
    bearer = spec.SecurityScheme(type="http", scheme="bearer")
    config = OpenAPIConfig(
        title="Tenure",
        version=version("tenure"),
        description="Times and durations are in seconds, except under /v1/agent, where they are in "
        "milliseconds.",
        use_handler_docstrings=True,
        operation_id_creator=lambda route, method, path: route.handler_name,
        components=spec.Components(security_schemes={"token": bearer}),
    )
    app = Litestar(_routes(), request_class=ApiRequest, openapi_config=config, logging_config=None)
    document = app.openapi_schema.to_schema()
    document["components"]["schemas"]["Problem"] = _PROBLEM
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("400", None)  # Litestar's own error format is never sent.
            operation["responses"]["default"] = _ERROR
    return document
