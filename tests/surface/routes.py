"""The routes, with their parameters and the fields of their JSON, from the OpenAPI document."""

import json

from litestar import Litestar

from tenure.services.api import app
from tenure.services.api.request import Call


def describe():
    document = app._document()
    schemas, sent = document["components"]["schemas"], set()
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            yield from _operation(f"{method.upper()} {path}", operation)
            sent.update(_named_in(operation.get("requestBody"), schemas))
    served = Litestar(app._routes(), request_class=Call, logging_config=None, openapi_config=None)
    for route in served.routes:
        if route.path_format not in document["paths"]:
            yield f"{'GET' if route.methods else 'WebSocket'} {route.path_format}"
    for name, schema in sorted(schemas.items()):
        yield from _fields(name, schema, name in sent)


def _operation(route, operation):
    parameters = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
    needed = [each["name"] for each in parameters if each.get("required")]
    needed += [_body(operation["requestBody"])] if "requestBody" in operation else []
    yield f"{route} needs {', '.join(needed)}" if needed else route
    for each in parameters:
        yield f"{route} takes {each['name']}: {_with_default(each['schema'])}"
    for status, response in operation["responses"].items():
        if status != "default":
            yield f"{route} gives {status} {_body(response)}".strip()


def _fields(name, schema, is_sent):
    yield from (f"{name} may be {value}" for value in schema.get("enum", ()))
    if is_sent and "properties" in schema:
        yield f"{name} needs {', '.join(schema.get('required', ())) or 'nothing'}"
    for field, kind in schema.get("properties", {}).items():
        yield f"{name}.{field}: {_with_default(kind)}"


def _named_in(part, schemas):
    if isinstance(part, dict) and "$ref" in part:
        yield _spelled(part)
        part = schemas[_spelled(part)]
    for each in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _named_in(each, schemas)


def _body(message):
    return "".join(_spelled(each["schema"]) for each in message.get("content", {}).values())


def _with_default(schema):
    default = schema.get("default")
    is_plain = default is not None and not isinstance(default, dict | list)
    return _spelled(schema) + (f" = {json.dumps(default)}" if is_plain else "")


def _spelled(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "const" in schema:
        return json.dumps(schema["const"])
    if choices := schema.get("oneOf") or schema.get("allOf"):
        return " | ".join(sorted(map(_spelled, choices), key=lambda name: (name == "null", name)))
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(_spelled, schema['prefixItems']))}]"
    if "items" in schema:
        return f"[{_spelled(schema['items'])}]"
    if "additionalProperties" in schema:
        return f"{{{_spelled(schema['additionalProperties'])}}}"
    return schema.get("type", "any")
