"""Reads a job event from JSON, for a launcher that has no Avro library.

The fields are those of the Avro schema, in the units of a decision's JSON: times are in seconds,
and `gpu_part` is from 0 to 1. A field that the schema lacks is refused, since a misspelt `gpus`
would otherwise run the job with none. Faults are published, so they name fields and never quote
a command.
"""

import codecs
from collections.abc import Callable
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import inspect as types

from tenure.schemas.avro.codec import Undecodable
from tenure.schemas.decision_json import INWARD
from tenure.schemas.errors import BadInput
from tenure.schemas.events import JobEvent, JobSubmitted
from tenure.schemas.frozen import snake_case
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.wording import did_you_mean

LARGEST_NUMBER = 2**53
MAX_FAULT_LENGTH = 500


class BadJsonEvent(Undecodable):
    """It has the submission's `user` and `key`, by which a launcher knows its answer."""

    def __init__(self, fault: str, request: object) -> None:
        super().__init__(fault[:MAX_FAULT_LENGTH])
        given = request if isinstance(request, dict) else {}
        self.user, self.key = _short_text(given.get("user")), _short_text(given.get("key"))


def job_event_from(value: bytes, check: Callable[[JobEvent], object]) -> JobEvent:
    """`check` may refuse the event by raising `BadInput`."""
    try:
        fields = msgspec.json.decode(value.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fault = (
            error if isinstance(error, msgspec.DecodeError) else "not UTF-8, or nested too deeply"
        )
        raise Undecodable(
            f"it does not start with C3 01, as Avro does, and is not one JSON object ({fault}). "
            "Send each event as one record, which for kcat is one line."
        ) from None
    try:
        kind = _events().get(str(fields.pop("type", "")))
        if kind is None:
            raise BadInput(f"its `type` must be one of {', '.join(_events())}.")
        event: JobEvent = msgspec.convert(_in_stored_units(fields, kind, "$"), kind.cls)
        if isinstance(event, JobSubmitted) and event.request.command is None:
            raise BadInput("`$.request` has no `command`. Give one, with `argv` and `folder`.")
        check(event)
    except (BadInput, msgspec.ValidationError) as error:
        raise BadJsonEvent(str(error), fields.get("request")) from None
    return event


@cache
def _events() -> dict[str, Any]:
    return {snake_case(kind.__name__): types.type_info(kind) for kind in get_args(JobEvent)}


def _in_stored_units(value: Any, kind: types.Type, path: str) -> Any:
    """A value of the wrong type is passed on, for msgspec to name."""
    if isinstance(kind, types.UnionType):  # In a job event, the other branch is always null.
        kind = next(each for each in kind.types if not isinstance(each, types.NoneType))
    if isinstance(kind, types.VarTupleType) and isinstance(value, list):
        items = enumerate(value)
        return [_in_stored_units(each, kind.item_type, f"{path}[{at}]") for at, each in items]
    if not (isinstance(kind, types.StructType) and isinstance(value, dict)):
        return value
    known, stored = {field.name: field.type for field in kind.fields}, {}
    for name, each in value.items():
        if name not in known:
            raise BadInput(
                f"`{path}` has no field {name[:40]!r}. {did_you_mean(name[:40], known)}"
                f"Its fields are {', '.join(known)}."
            )
        if name not in INWARD or each is None:
            stored[name] = _in_stored_units(each, known[name], f"{path}.{name}")
        elif type(each) in (int, float) and 0 <= each <= LARGEST_NUMBER:
            stored[name] = INWARD[name](each)
        else:
            wanted = "from 0 to 1" if name == "gpu_part" else "of seconds, from 0 up"
            raise BadInput(f"`{path}.{name}` must be a number {wanted}.")
    return stored


def _short_text(value: object) -> str | None:
    return value if isinstance(value, str) and len(value) <= MAX_TEXT_LENGTH else None
