"""The OpenAPI document, drawn from the routes' own types and docstrings."""

from importlib.metadata import version
from typing import Any

from litestar import Litestar
from litestar.openapi import OpenAPIConfig, spec

from tenure.services.api.call import Call

_PROBLEM = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_ERROR = {
    "description": "An error, with its cause and its remedy.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


def describe(routes: list[Any]) -> dict[str, Any]:
    bearer = spec.SecurityScheme(type="http", scheme="bearer")
    config = OpenAPIConfig(
        title="Tenure",
        version=version("tenure"),
        description="Times and durations are in seconds, but for milliseconds under /v1/agent.",
        use_handler_docstrings=True,
        operation_id_creator=lambda route, method, path: route.handler_name,
        components=spec.Components(security_schemes={"token": bearer}),
    )
    app = Litestar(routes, request_class=Call, openapi_config=config, logging_config=None)
    document = app.openapi_schema.to_schema()
    document["components"]["schemas"]["Problem"] = _PROBLEM
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("400", None)  # Litestar's form, which is never sent
            operation["responses"]["default"] = _ERROR
    return document
