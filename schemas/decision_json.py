"""A published decision as one JSON object, with its times and durations in seconds."""

from collections.abc import Callable
from typing import Any

import msgspec

from tenure.schemas.config import DURATION_FIELDS
from tenure.schemas.decisions import Decision, Published
from tenure.schemas.units import SECOND, seconds

# Every field of type Millis that a decision or an event holds, at any depth.
TIMED_FIELDS = DURATION_FIELDS | {
    *("time", "start", "start_by", "since", "until", "empty_by"),
    *("min_runtime", "grace", "time_limit", "lease_term", "warn_before", "notice"),
}


def as_json(published: Published) -> dict[str, Any]:
    fields = msgspec.to_builtins(published.decision)
    place = {"step": published.step, "index": published.index, "time": published.time}
    return in_seconds({"type": fields["type"], **place, **fields})


def in_seconds(fields: dict[str, Any]) -> dict[str, Any]:
    return _converted(fields, seconds)


def from_json(flat: dict[str, Any]) -> Published:
    fields = _converted(flat, lambda time: round(time * SECOND))
    decision: Decision = msgspec.convert(fields, Decision)
    return Published(fields["step"], fields["index"], fields["time"], decision)


def _converted(fields: dict[str, Any], convert: Callable[[Any], float]) -> dict[str, Any]:
    result = dict(fields)
    for name, value in fields.items():
        if isinstance(value, dict):
            result[name] = _converted(value, convert)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], dict):
            result[name] = [_converted(each, convert) for each in value]
        elif name in TIMED_FIELDS and value is not None:
            result[name] = convert(value)
    return result
