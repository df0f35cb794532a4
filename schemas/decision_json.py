"""A published decision as one JSON object, with times in seconds and parts from 0 to 1."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

import msgspec

from tenure.schemas.config.values import DURATION_FIELDS
from tenure.schemas.decisions import Amend, Decision, Published
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import snake_case
from tenure.schemas.options.declarations import OPTIONS
from tenure.schemas.options.kinds import Seconds
from tenure.schemas.units import SECOND, amount_of, parts_of, seconds
from tenure.schemas.wording import did_you_mean

# Every field of type Millis that a decision or an event holds, at any depth.
TIMED_FIELDS = DURATION_FIELDS | {
    *("time", "start", "start_by", "since", "until", "empty_by", "begin", "at", "expires"),
    *("lease_term", "notice", "fence_delay", "duration", "waited", "late_by", "reserved_for"),
    *("work_lost", "spared_for", "silent_for", "longest_pause", "asked_min_runtime"),
    *(o.path.split(".")[-1] for o in OPTIONS.values() if o.path and isinstance(o.kind, Seconds)),
}

Converters = Mapping[str, Callable[[Any], float]]

_OUTWARD: Converters = {**dict.fromkeys(TIMED_FIELDS, seconds), "gpu_part": amount_of}
INWARD: Converters = {
    **dict.fromkeys(TIMED_FIELDS, lambda time: round(time * SECOND)),
    "gpu_part": parts_of,
}


def decision_types(names: Iterable[str]) -> list[str]:
    """The `type` that each name stands for. `end_run` may also be written `EndRun` or `end-run`."""
    tags = sorted(snake_case(kind.__name__) for kind in get_args(Decision))
    by_letters, found = {tag.replace("_", ""): tag for tag in tags}, set()
    for name in names:
        if not (tag := by_letters.get(name.lower().replace("_", "").replace("-", ""))):
            raise BadInput(
                f"{name[:40]!r} is not a type of decision. {did_you_mean(name[:40], tags)}"
                f"The types are {', '.join(tags)}."
            )
        found.add(tag)
    return sorted(found)


def as_json(published: Published) -> dict[str, Any]:
    fields = msgspec.to_builtins(decision := published.decision) | {"reason": decision.reason}
    if isinstance(decision, Amend):
        fields["terms"]["reason"] = decision.terms.reason
    place = {"step": published.step, "index": published.index, "time": published.time}
    return in_json_units({"type": fields["type"], **place, **fields})


def in_json_units(fields: dict[str, Any]) -> dict[str, Any]:
    return _converted(fields, _OUTWARD)


def from_json(flat: dict[str, Any]) -> Published:
    fields = _converted(flat, INWARD)
    try:
        decision: Decision = msgspec.convert(fields, Decision)
    except msgspec.ValidationError:  # Another release may have causes that this one lacks.
        decision = msgspec.convert(_with_cause_as_text(fields), Decision)
    return Published(fields["step"], fields["index"], fields["time"], decision)


def _with_cause_as_text(fields: dict[str, Any]) -> dict[str, Any]:
    terms = {"terms": _with_cause_as_text(fields["terms"])} if "terms" in fields else {}
    return fields | terms | {"why": {"type": "text", "text": fields["reason"]}}


def _converted(fields: dict[str, Any], converters: Converters) -> dict[str, Any]:
    result = dict(fields)
    for name, value in fields.items():
        if (kind := type(value)) is dict:
            result[name] = _converted(value, converters)
        elif (kind is tuple or kind is list) and value and type(value[0]) is dict:
            result[name] = [_converted(each, converters) for each in value]
        elif name in converters and value is not None:
            result[name] = converters[name](value)
    return result
