"""The topics, and every record, field and symbol of their Avro schemas."""

import json
from typing import get_args

from tenure.schemas.avro.codec import CODECS
from tenure.schemas.decision_json import TIMED_FIELDS
from tenure.schemas.decisions import Decision
from tenure.schemas.events import Event, Unreadable
from tenure.streams.events import topic_of
from tenure.streams.topics import DECISIONS_JSON, Topic


def describe():
    yield from (f"topic {topic}" for topic in (*Topic, DECISIONS_JSON))
    for kind in get_args(Event):
        if kind is not Unreadable:
            blank = kind(*[None] * len(kind.__struct_fields__))
            yield f"topic {topic_of(blank)} takes {kind.__name__}"
    for kind in get_args(Decision):
        yield f"in JSON, {kind.__name__} has the type {kind.__struct_config__.tag}"
    yield from (f"in JSON, {field} is in seconds" for field in sorted(TIMED_FIELDS))
    for codec in CODECS:
        yield from _typed(f"{codec.name}.avsc", codec.schema, "")


def _typed(name, schema, default):
    """A wide union has a line for each branch, since more may come."""
    branches = schema["items"] if isinstance(schema, dict) and "items" in schema else schema
    if isinstance(branches, list) and "null" not in branches:
        yield from (f"{name} may hold {_spelled(each)}" for each in branches)
    else:
        yield f"{name}: {_spelled(schema)}{default}"
    yield from _definitions(schema)


def _definitions(schema):
    if isinstance(schema, list):
        for each in schema:
            yield from _definitions(each)
    elif isinstance(schema, dict):
        yield from _definitions(schema.get("items"))
        yield from (f"{schema['name']} may be {each}" for each in schema.get("symbols", ()))
        for field in schema.get("fields", ()):
            yield from _typed(f"{schema['name']}.{field['name']}", field["type"], _default(field))


def _default(field):
    if "default" not in field:
        return ""
    text = json.dumps(field["default"])
    return " = ..." if "{" in text else f" = {text}"  # A record's are listed with its own fields.


def _spelled(schema):
    if isinstance(schema, list):
        return " | ".join(map(_spelled, schema))
    if isinstance(schema, dict):
        return f"[{_spelled(schema['items'])}]" if "items" in schema else schema["name"]
    return schema
